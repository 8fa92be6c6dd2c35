"""What a signature file must satisfy beyond its types."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from kvdoctor.errors import KvdoctorError
from kvdoctor.products.signatures import (
    Signature,
    SignatureFile,
    known_signatures,
    placeholders,
    read_signature_file,
)


def validate_site_files(site_files: tuple[str, ...], built_in_checks: Collection[str]) -> None:
    """Raise KvdoctorError for the first mistake, naming the file and the entry."""
    everything = known_signatures(site_files)
    for path in site_files:
        file = read_signature_file(Path(path))
        for entry in file.checks:
            if entry.id in built_in_checks:
                raise KvdoctorError(f"{path}: check {entry.id!r} is built in; raise it without declaring it")
        for mistake in mistakes(file, everything, built_in_checks):
            raise KvdoctorError(f"{path}: {mistake}")


def mistakes(file: SignatureFile, everything: SignatureFile, other_checks: Collection[str]) -> Iterator[str]:
    signatures = {signature.id: signature for signature in everything.lines}
    line_ids = Counter(signature.id for signature in everything.lines)
    check_ids = Counter(entry.id for entry in everything.checks)
    checks = {*other_checks, *check_ids}
    for entry in file.checks:
        if check_ids[entry.id] > 1:
            yield f"check {entry.id!r} is declared twice"
        for name in (*entry.caused_by, *entry.explains):
            if name not in checks:
                yield f"check {entry.id!r} names the unknown check {name!r}"
    for signature in file.lines:
        if line_ids[signature.id] > 1:
            yield f"line {signature.id!r}: that id is already in use"
        if signature.check and signature.check not in checks:
            yield f"line {signature.id!r}: unknown check {signature.check!r}; declare it in a [[check]] table"
        yield from (f"line {signature.id!r}: {mistake}" for mistake in _line_mistakes(signature, signatures))


def _line_mistakes(signature: Signature, signatures: dict[str, Signature]) -> Iterator[str]:
    for name in filter(None, (signature.after, signature.before, *signature.overrides, *signature.cleared_by)):
        if name not in signatures:
            yield f"there is no line {name!r}"
    if signature.check and not (signature.summary and signature.fix):
        yield "a line that raises a check needs a summary and a fix"
    if (signature.summary or signature.fix) and not signature.check:
        yield "it has a summary or a fix, but raises no check"
    if signature.check and signature.harmless:
        yield "a harmless line cannot raise a check"
    try:
        fields = _fields(signature) | (_fields(signatures[signature.after]) if signature.after in signatures else set())
    except (re.error, RecursionError, OverflowError) as error:
        yield f"not a regular expression: {error}"
        return
    for name in sorted(_fields_used(signature) - fields):
        yield f"no pattern captures {name!r}; add a group (?P<{name}>...)"
    lines = [line for line in signature.example.splitlines() if any(text in line for text in signature.find)]
    if not lines:
        yield "its example holds none of the fragments in `find`"
    elif not any(re.search(signature.pattern, line) for line in lines):
        yield "its example does not match its pattern"


def _fields(signature: Signature) -> set[str]:
    return {*re.compile(signature.pattern).groupindex, *re.compile(signature.traceback).groupindex}


def _fields_used(signature: Signature) -> set[str]:
    said = (*signature.versions.values(), *signature.flags.values(), *signature.config.values())
    used = set(placeholders(signature.summary, signature.fix)) - {"count"}
    used |= {*placeholders(signature.key, *said), *signature.totals, *signature.tracks}
    return used | {"literal"} if signature.literal else used
