"""Errors that are shown to the user as a message, never as a traceback."""


class KvdoctorError(Exception):
    """Something the user can correct. The message names the cause."""


class InputError(KvdoctorError):
    """One input cannot be read. The others are still examined."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {reason}" if line else reason)
        self.reason = reason
        self.line = line
