"""A file in a directory. It has no name there, so nothing stays even if the probe is killed."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.units import format_bytes
from kvdoctor.probes.recorder import Unproven
from kvdoctor.probes.stores.slot import Slot


class FileSlot(Slot):
    def __init__(self, directory: str) -> None:
        if not os.path.isdir(directory):  # noqa: PTH112 - Path("") is the working directory
            raise KvdoctorError(f"{directory}: no such directory. A server's address starts with redis:// or lm://")
        self.name = str(Path(directory).absolute())
        self._file: IO[bytes] | None = None

    def connect(self) -> None:
        with self._access():
            self._file = tempfile.TemporaryFile(prefix="kvdoctor-probe-", dir=self.name)  # noqa: SIM115

    def write(self, value: bytes | memoryview) -> None:
        assert self._file
        with self._access():
            self._file.seek(0)
            self._file.truncate()
            self._check_room(len(value))
            self._file.write(value)
            self._file.flush()
            os.fsync(self._file.fileno())

    def read(self) -> bytes:
        assert self._file
        with self._access():
            if hasattr(os, "posix_fadvise"):
                # Otherwise the page cache answers, and the disk is never read.
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._file.seek(0)
            return self._file.read()

    def delete(self) -> str:
        assert self._file
        with self._access():
            self._file.close()
        return ""

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _check_room(self, size: int) -> None:
        """An engine that finds /dev/shm full dies of SIGBUS, so the probe never takes the last of the space."""
        usage = shutil.disk_usage(self.name)
        detail = f"{format_bytes(usage.free)} is free, for a value of {format_bytes(size)}"
        if usage.total and usage.free < size:
            raise self.fault(f"{self.name} has no room for a chunk.", detail, "Free space there, or enlarge it.")
        if usage.total and usage.free < 2 * size:
            raise Unproven(f"{detail}, and the probe takes at most half; pass a smaller --size")

    @contextmanager
    def _access(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise Unproven("this user may not write there; run the probe as the engine's user") from None
        except OSError as error:
            fix = "Check the mount and its free space, and look for disk errors in `dmesg`."
            raise self.fault(f"{self.name} cannot hold a file.", error.strerror or str(error), fix) from None
