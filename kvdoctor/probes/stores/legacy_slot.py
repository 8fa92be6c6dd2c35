"""A key on an `lm://` server. That has no delete and no expiry, so every probe reuses the same key."""

from collections.abc import Iterator
from contextlib import contextmanager

from kvdoctor.live.legacy_server import SUCCESS, Command, LegacyConnection, accepted_key
from kvdoctor.live.network import Unreachable, unreachable
from kvdoctor.model import Outcome
from kvdoctor.model.units import KIB, format_bytes
from kvdoctor.probes.payload import fresh_payload
from kvdoctor.probes.stores.slot import LARGEST_VALUE, Slot
from kvdoctor.products.addresses import Address

TINY = KIB


class LegacySlot(Slot):
    shared = True

    def __init__(self, address: Address, timeout: float, purpose: str) -> None:
        self.name = f"lm://{address}"
        self._address = address
        self._timeout = timeout
        self._model = f"kvdoctor-probe-{purpose}"
        self._key = ""
        self._size = 0
        self._connection: LegacyConnection | None = None

    def connect(self) -> None:
        with self._exchange():
            self._key = accepted_key(self._address, self._timeout).replace("kvdoctor", self._model)
            self._connection = LegacyConnection(self._address, self._timeout)

    def usual_size(self) -> int:
        return TINY

    def write(self, value: bytes | memoryview) -> None:
        assert self._connection
        with self._exchange():
            self._connection.send(Command.PUT, self._key, bytes(value))
            # A PUT has no reply, but the server takes one connection's commands in order.
            self._connection.send(Command.HEALTH, self._key)
            self._connection.reply()
        self._size = len(value)

    def read(self) -> bytes:
        assert self._connection
        with self._exchange():
            self._connection.send(Command.GET, self._key)
            code, length = self._connection.reply()
            if code != SUCCESS:
                raise self.lost("Look in the server's log, and restart it and then its engines.")
            if not 0 <= length <= LARGEST_VALUE:
                raise self.corrupted(f"it announces {length:,} bytes for a value of {self._size:,}")
            return self._connection.receive(length)

    def delete(self) -> str:
        if self._size > TINY:
            self.write(fresh_payload(TINY))
        return f"lm:// cannot delete: one key of {format_bytes(self._size)} stays, and the next probe reuses it"

    def close(self) -> None:
        if self._connection:
            self._connection.socket.close()

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        try:
            yield
        except Unreachable as failure:
            raise self.cut_off(failure) from None
        except EOFError:
            raise self.cut_off(Unreachable(Outcome.BROKEN, "it closed the connection")) from None
        except OSError as error:
            raise self.cut_off(unreachable(error)) from None
