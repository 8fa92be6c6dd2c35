"""Undoing what terminals and log collectors put around a line."""

import json
import re

_ANSI = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033|#033|\^\[|\u241b)\[[0-9;]*[A-Za-z]")
_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)"
_PREFIX = re.compile(
    r"(?:(?P<compose>[\w.-]+) +\| ?"
    r"|\[pod/(?P<pod>[\w.-]+)/[\w.-]+\] "
    rf"|(?:[A-Z][a-z]{{2}} [ \d]\d [\d:.]{{8,15}}|{_TIME}) [\w.-]+ (?P<unit>[\w.@-]+)(?:\[\d+\])?: )?"
    rf"(?:{_TIME} (?:std(?:out|err) [FP] )?)?"
)
_ERROR_LEVEL = re.compile(
    r"(?:^|[\s\[\]\"])(?:ERROR|CRITICAL|FATAL)\b[\]:\"]?(?: +[\d:. -]+ \[[\w./]+:\d+\])? ?(?P<message>.*)"
)
_EXCEPTION = re.compile(r"(?:^|[\])] )(?P<message>(?:\w+\.)*+(?:\w*(?:Error|Exception): \S.*|AssertionError$))")
_LEVEL_OR_EXCEPTION = re.compile(r"\b(?P<lesser>DEBUG|INFO|WARNING)\b|ERROR|Error|Exception")
_TRACEBACK_PART = re.compile(r"\s{2}|\s*$|\s*Traceback \(|During handling|The above exception")
_SOURCE_SUFFIX = re.compile(r" \(\w+\.py:\d+:[\w.]+\)$")
_SOURCE_CODE = re.compile(r"(?:^|[\])] ) {4,}(?:raise \w|File \")")
_VARYING = re.compile(r"\b\w*\d\w*\b")


def clean(raw: bytes) -> tuple[str, str]:
    """The name of the process or pod that a collector gave the line, if any, and the line itself."""
    line = raw.decode(errors="replace")
    if line.startswith('{"log":'):
        try:
            line = str(json.loads(line)["log"])
        except ValueError:
            line = line.removeprefix('{"log":')
    line = _ANSI.sub("", line).rstrip()
    prefix = _PREFIX.match(line)
    assert prefix, "every part of the pattern is optional"
    stream = prefix["compose"] or prefix["pod"] or prefix["unit"] or ""
    return stream, _SOURCE_SUFFIX.sub("", line[prefix.end() :])


def is_source_code(line: str) -> bool:
    """A traceback quotes the statement that raised, message and all, but without its numbers."""
    return "    " in line and bool(_SOURCE_CODE.search(line))


def is_handled(line: str) -> bool:
    """An error that is logged as a warning or less was dealt with."""
    first = _LEVEL_OR_EXCEPTION.search(line)
    return bool(first and first["lesser"])


def error_message(line: str) -> tuple[str, bool] | None:
    """What an error line says, and whether it is an exception. None for other lines and for a traceback's frames."""
    if exception := _EXCEPTION.search(line):
        return None if is_handled(line) else (exception["message"], True)
    error = _ERROR_LEVEL.search(line)
    if not error or is_handled(line) or _TRACEBACK_PART.match(error["message"]):
        return None
    return error["message"].strip(), False


def shape(message: str) -> str:
    """Equal for two occurrences of one error."""
    return _VARYING.sub("#", message[:120])
