"""What all live addresses share: how a failure is named, and which addresses may be contacted."""

import ipaddress
import re
import socket
import ssl
from abc import abstractmethod

from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.joining.signals import merge
from kvdoctor.live.protocols import other_protocol
from kvdoctor.live.reported_usage import reported_usage
from kvdoctor.model import Basis, Component, Contact, Origin, Outcome, Role, Snapshot
from kvdoctor.model.options import Access
from kvdoctor.model.source import Source
from kvdoctor.products.addresses import THIS_MACHINE, Address

LIVE_SCOPE = "live"
WANTS_CERTIFICATE = "it wants a client certificate that it trusts"
_CERTIFICATE_REFUSED = re.compile(r"ALERT_(?:\w*CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE)")


class Unreachable(Exception):
    def __init__(self, outcome: Outcome, detail: str) -> None:
        super().__init__(detail)
        self.outcome = outcome
        self.detail = detail


def unreachable(error: BaseException) -> Unreachable:
    """Name a failure by the operating system's error, however deeply a client library has wrapped it."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Unreachable(
                Outcome.DENIED, f"its certificate is not trusted ({cause.verify_message}); pass --ca-file"
            )
        if isinstance(cause, ssl.SSLError) and _CERTIFICATE_REFUSED.search(str(cause)):
            return Unreachable(Outcome.DENIED, WANTS_CERTIFICATE)
        if isinstance(cause, socket.gaierror):
            return Unreachable(Outcome.UNRESOLVED, "its name does not resolve")
        if isinstance(cause, ConnectionRefusedError):
            return Unreachable(Outcome.REFUSED, "connection refused")
        if isinstance(cause, TimeoutError):
            return Unreachable(Outcome.TIMED_OUT, "timed out")
        cause = cause.__cause__ or cause.__context__
    return Unreachable(Outcome.BROKEN, str(error) or type(error).__name__)


def refuse_link_local(address: Address) -> None:
    """An address found in someone's settings must not lead kvdoctor to a cloud's metadata service."""
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Unreachable(Outcome.UNRESOLVED, "its name does not resolve") from None
    for *_, (host, *_) in found:
        resolved = ipaddress.ip_address(str(host).partition("%")[0])
        if (getattr(resolved, "ipv4_mapped", None) or resolved).is_link_local:
            raise KvdoctorError("a link-local address is never followed")


class Target(Source):
    """One live address. It always gives one component, which says how the attempt to reach it went."""

    role = Role.UNKNOWN

    def __init__(self, address: Address, access: Access, named_by: str = "") -> None:
        self.name = f"{address.scheme}://{address}"
        self.address = address
        self.access = access
        self.named_by = named_by
        self.follows = not named_by
        self._protocol_in_doubt = not named_by
        # A little later than the target's own time-outs, which give the better message.
        self.deadline = access.timeout + 1

    @abstractmethod
    def read(self, snapshot: Snapshot) -> list[Component]:
        """The parts of the component. Raises Unreachable. Gaps go to `snapshot`."""

    def collect(self) -> Snapshot:
        snapshot = Snapshot()
        try:
            if self.named_by:
                refuse_link_local(self.address)
            parts = self.read(snapshot)
        except Unreachable as failure:
            self._refuse_other_protocol(failure)
            return Snapshot(components=[self._component(failure.outcome, failure.detail)])
        self._protocol_in_doubt = False
        component = self._component(Outcome.ANSWERED)
        for part in parts:
            merge(component, part)
        component.usage += reported_usage(component)
        snapshot.components.append(component)
        return snapshot

    def overdue(self) -> Snapshot:
        return Snapshot(
            components=[self._component(Outcome.TIMED_OUT, f"no whole answer within {self.access.timeout:g} s")]
        )

    def _refuse_other_protocol(self, failure: Unreachable) -> None:
        """A port that the user named by the wrong scheme is not down. One that has answered before is not in doubt."""
        # Between a protocol of lines and a binary one, one side waits for the end of a line that never comes.
        if self._protocol_in_doubt and (failure.outcome is Outcome.BROKEN or failure.detail == "timed out"):
            if why := other_protocol(self.address):
                raise KvdoctorError(why)
            self._protocol_in_doubt = False

    def _component(self, outcome: Outcome, detail: str = "") -> Component:
        loopback = self.address.loopback
        return Component(
            name=self.name,
            role=self.role,
            basis=Basis.SIGNALS,
            origin=Origin(self.name),
            scope=LIVE_SCOPE,
            network=THIS_MACHINE if loopback else self.address.host,
            hostnames=[self.address.host],
            contact=Contact(str(self.address), outcome, detail, self.named_by),
        )
