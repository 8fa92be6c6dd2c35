"""Known log lines, as data. Each product has its own, and log_lines/ the rest; docs/signatures.md gives the format."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli  # Compiled, and several times as fast as tomllib on the built-in files.
from msgspec import Meta, Struct

from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Certainty, Effect, Role, Severity
from kvdoctor.syntax.decoding import decode

_PLACEHOLDER = re.compile(r"\{(\w+)\}")

Name = Annotated[str, Meta(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")]
Fragment = Annotated[str, Meta(min_length=4, max_length=200, pattern=r"^[^\n]*$")]


class Signature(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: Name
    find: Annotated[tuple[Fragment, ...], Meta(min_length=1)]
    """Literal fragments. A line that holds any of them is a candidate."""
    pattern: str = ""
    """What a candidate must also match. Its named groups become the event's fields."""
    traceback: str = ""
    """What the frames above the line must match. Its named groups become fields too."""
    unhandled: bool = False
    """Does not count when it is logged as a warning or less, which shows that the process dealt with it."""
    after: str = ""
    """A signature that the same process must have logged before. Its fields are inherited."""
    before: str = ""
    """A signature that the same process must not have logged yet."""
    example: str
    """Lines that it matches, which the tests run."""
    written_by: str = ""
    """Who writes the line, when it is not in the Python of a recent LMCache, vLLM or SGLang wheel."""
    role: Role | None = None
    """The only kind of process that logs it."""
    program: str = ""

    harmless: bool = False
    """The line means nothing, whatever else it matches."""
    fallback: bool = False
    """Counts only when no other signature matches the line."""
    overrides: tuple[str, ...] = ()
    """More general signatures, which do not count for a line that this one matches."""

    check: str = ""
    """The check that it raises, with `summary` and `fix`. Without one the line is harmless, or a check reads it."""
    summary: str = ""
    fix: str = ""
    severity: Severity | None = None
    certainty: Certainty = Certainty.OBSERVED
    min_count: Annotated[int, Meta(ge=1)] = 1
    key: str = ""
    """Keeps apart the occurrences that differ in these fields, such as `{salt}`."""
    cleared_by: tuple[str, ...] = ()
    repeats: bool = False
    """Logged again and again while the fault lasts, so the fault is over once the process serves on without it."""
    totals: tuple[str, ...] = ()
    """The fields to add up over all occurrences."""
    tracks: tuple[str, ...] = ()
    """The fields whose latest values are kept in order."""

    marks: Literal["", "start", "starting", "ready", "serving", "stop", "exit", "gone", "crash", "kill"] = ""
    """What it shows of the run. `starting` begins one unless one has just begun, and `serving` is a piece of work.

    `stop` is a request to stop, after which a `crash` is part of the shutdown. `exit` is an orderly end whose cause is
    not known. `gone` is a crash unless the run had ended, and `kill`, by a scheduler, is one in any case.
    """
    until_ready: bool = False
    """Matters only while the process starts, and is forgotten once it is ready."""
    before_start: bool = False
    """Logged on import, so it belongs to the run whose start follows it."""
    versions: dict[str, str] = {}
    flags: dict[str, str] = {}
    config: dict[str, str] = {}
    """What the line says of the process: values may name fields, as in `{size}`."""
    literal: Literal["", "flags", "config"] = ""
    """The field `literal` is a Python dict that holds all of the process's flags, or its LMCache config."""

    @property
    def is_death(self) -> bool:
        return self.marks in ("crash", "kill")

    @property
    def fault_name(self) -> str:
        return self.check or ("crash" if self.is_death else self.id)


class CheckEntry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: Name
    title: str
    severity: Severity
    needs: str = "A log."
    why: str
    remedy: str
    reports: tuple[Effect, ...] = ()
    effects: tuple[Effect, ...] = ()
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
        return msgspec.convert(tomli.loads(decode(path.read_bytes())), SignatureFile)
    except OSError as error:
        raise KvdoctorError(f"{path}: cannot be read: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise KvdoctorError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise KvdoctorError(f"{path}: not valid TOML: {error}") from None


def _merged(files: list[SignatureFile]) -> SignatureFile:
    return SignatureFile(
        1, [line for file in files for line in file.lines], [entry for file in files for entry in file.checks]
    )


@cache
def built_in_signatures() -> SignatureFile:
    return _merged([read_signature_file(path) for path in sorted(Path(__file__).parent.rglob("*.toml"))])


@cache
def known_signatures(site_files: tuple[str, ...]) -> SignatureFile:
    """The built-in signatures and checks, then those of the site's own files."""
    return _merged([built_in_signatures(), *(read_signature_file(Path(path)) for path in site_files)])


@cache
def signatures_by_id(site_files: tuple[str, ...] = ()) -> dict[str, Signature]:
    return {signature.id: signature for signature in known_signatures(site_files).lines}


def placeholders(*templates: str) -> Iterator[str]:
    for template in templates:
        yield from _PLACEHOLDER.findall(template)


def fill(template: str, fields: dict[str, str]) -> str:
    """Put captured fields in place of `{name}`. Other braces, as in JSON, stay."""
    return _PLACEHOLDER.sub(lambda match: fields.get(match[1], match[0]), template) if template else ""
