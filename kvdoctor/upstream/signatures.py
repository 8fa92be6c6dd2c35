"""Known log lines, as data. The files in log_lines/ describe them; docs/extending.md gives the format."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Certainty, Role, Severity

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Signature(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    find: tuple[str, ...]
    """Literal fragments. A line that holds any of them is a candidate."""
    pattern: str = ""
    """What a candidate must also match. Its named groups become the event's fields."""
    example: str
    """A line that it matches, which the tests run."""
    role: Role | None = None
    """The only kind of process that logs it."""
    program: str = ""
    fallback: bool = False
    """Counts only when no other signature matches the line."""

    check: str = ""
    """The check that it raises, with `summary` and `fix`. Without one the line is harmless, or a check reads it."""
    summary: str = ""
    fix: str = ""
    severity: Severity | None = None
    certainty: Certainty = Certainty.OBSERVED
    min_count: int = 1
    key: str = ""
    """Keeps apart the occurrences that differ in these fields, such as `{salt}`."""
    cleared_by: tuple[str, ...] = ()
    totals: tuple[str, ...] = ()
    """The fields to add up over all occurrences."""

    marks: Literal["", "start", "ready"] = ""
    """Once a process has started again and become ready, the faults of its earlier runs are over."""
    versions: dict[str, str] = {}
    flags: dict[str, str] = {}
    config: dict[str, str] = {}
    """What the line says of the process: values may name fields, as in `{size}`."""
    literal: Literal["", "flags", "config"] = ""
    """The field `literal` is a Python dict that holds all of the process's flags, or its LMCache config."""


class CheckEntry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    title: str
    severity: Severity
    needs: str = "A log."
    why: str
    remedy: str
    caused_by: tuple[str, ...] = ()
    explains: tuple[str, ...] = ()

    def arguments(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class SignatureFile(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    lines: list[Signature] = msgspec.field(name="line", default_factory=list)
    checks: list[CheckEntry] = msgspec.field(name="check", default_factory=list)


def read_signature_file(path: Path) -> SignatureFile:
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), SignatureFile)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise KvdoctorError(f"{path}: {error}") from None


@cache
def built_in_signatures() -> SignatureFile:
    files = [read_signature_file(path) for path in sorted(Path(__file__).with_name("log_lines").glob("*.toml"))]
    return SignatureFile(
        1, [line for file in files for line in file.lines], [entry for file in files for entry in file.checks]
    )


@cache
def signatures_by_id() -> dict[str, Signature]:
    return {signature.id: signature for signature in built_in_signatures().lines}


def fill(template: str, fields: dict[str, str]) -> str:
    """Put captured fields in place of `{name}`. Other braces, as in JSON, stay."""
    return _PLACEHOLDER.sub(lambda match: fields.get(match[1], match[0]), template)
