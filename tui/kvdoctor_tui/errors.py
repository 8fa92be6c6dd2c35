"""What goes wrong in the background, in words that are safe to show."""

from kvdoctor.errors import KvdoctorError
from kvdoctor.redaction import Redactor


def describe(error: Exception) -> str:
    return Redactor().text(str(error) if isinstance(error, KvdoctorError) else f"{type(error).__name__}: {error}")
