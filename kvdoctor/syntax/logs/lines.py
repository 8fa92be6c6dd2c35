"""What one line of a log says: its time, its level and its message."""

import re
from functools import lru_cache
from typing import NamedTuple

_ANSI = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033|#033|\^\[|\u241b)\[[0-9;]*[A-Za-z]")
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)?)(?: (?:std(?:out|err) [FP](?: |$))?|$)")
_RECORD_START = re.compile(
    r"\([\w:. ]+ pid=\d|\[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:|\[rank\d+\]|[IWEF]\d{4,8} \d\d:"
    r"|(?:\[|[A-Z]\w+ )?(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)(?:[:\]]| +\d\d-| \[)|\d+:[MSC] \d\d "
)
_LEVEL = re.compile(
    r"(?:^|[\s\[\]\"])(?P<level>ERROR|CRITICAL|FATAL|WARNING|WARN)\b[\]:\"]?(?: +[\d:., -]+ \[?[\w./]+:\d+\])? ?"
    r"(?P<message>.*)|(?:^|\s)W\d{4,8} [\d:.]{8,18} +\d+ [\w./]+:\d+\] (?P<glog>.*)"
)
_BEFORE_EXCEPTION = r"(?:^|[\])]:? |^ERROR: +)(?P<message>"
_EXCEPTION = re.compile(_BEFORE_EXCEPTION + r"(?:\w+\.)*+(?:\w*(?:Error|Exception): \S.*|AssertionError$))")
_CLASS_NAME = re.compile(
    _BEFORE_EXCEPTION + r"(?:(?:\w+\.)*+_?[A-Z]\w*[a-z]\w*|\w+\.(?:\w*error|timeout))(?::(?: .*)?)?$)"
)
_LEVEL_OR_EXCEPTION = re.compile(r"\b(?P<lesser>DEBUG|INFO|WARNING)\b|ERROR|Error|Exception")
_TRACEBACK_PART = re.compile(r"\s{2}|\s*$|\s*Traceback \(|During handling|The above exception")
_SOURCE_SUFFIX = re.compile(r" \(\w+\.py:\d+:[\w.]+\)$")
_SOURCE_CODE = re.compile(r"(?:^|[\])] ) {4,}(?:raise \w|File \")")
_ANSWER = re.compile(r'"(POST|GET) (/[^ ?]*)\S* HTTP/[\d.]+" ([1-5]\d\d)\b')
_VARYING = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|[\w./:=-]*\d[\w./:-]*|(?<!\w)/[\w./-]+|\b[\w-]*[a-z][A-Z]+[a-z]?[A-Z][\w-]*"""
)

ANSWER_FRAGMENTS = ('"POST /', '"GET /health', '"GET /ping')
ERROR_FRAGMENTS = ("ERROR", "CRITICAL", "FATAL", "WARN", "Error: ", "Exception: ", "AssertionError")


class Complaint(NamedTuple):
    message: str
    is_warning: bool


class Answer(NamedTuple):
    """A line of an access log."""

    status: int
    is_probe: bool


def without_colours(text: str) -> str:
    coloured = any(map(text.__contains__, ("\x1b", "\\u001b", "\\x1b", "033[", "^[", "\u241b")))
    return _ANSI.sub("", text) if coloured else text


def clean(raw: bytes) -> tuple[str, str]:
    """The time that a collector gave the line, if any, and the line itself."""
    line = _ANSI.sub("", raw.decode(errors="replace")).rstrip()
    if line.endswith(")"):
        line = _SOURCE_SUFFIX.sub("", line)
    stamp = _STAMP.match(line)
    return (stamp[1], line[stamp.end() :]) if stamp else ("", line)


def begins_record(line: str) -> bool:
    return bool(_RECORD_START.match(line))


def is_source_code(line: str) -> bool:
    """A traceback quotes the statement that raised, message and all, but without its numbers."""
    return "    " in line and bool(_SOURCE_CODE.search(line))


def is_handled(line: str) -> bool:
    """An error that is logged as a warning or less was dealt with."""
    first = _LEVEL_OR_EXCEPTION.search(line)
    return bool(first and first["lesser"])


def exception_in(line: str) -> str | None:
    found = _EXCEPTION.search(line) if "Error" in line or "Exception" in line else None
    return found["message"] if found and not is_handled(line) else None


def class_name_in(line: str) -> str | None:
    """Below a traceback's frames, this is an exception too, such as `queue.Empty`."""
    found = None if is_handled(line) else _CLASS_NAME.search(line)
    return found["message"] if found else None


def complaint_in(line: str) -> Complaint | None:
    """None for the lines of lesser levels, and for a traceback's frames."""
    found = _LEVEL.search(line)
    if not found or re.search(r"\b(?:DEBUG|INFO)\b", line[: found.start()]):
        return None
    message = found["glog"] or found["message"] or ""
    if line.startswith(("ERROR:    ", "WARNING:  ")):  # uvicorn aligns its messages.
        message = message.lstrip()
    is_warning = not found["level"] or found["level"].startswith("WARN")
    return None if _TRACEBACK_PART.match(message) else Complaint(message.strip(), is_warning)


def answer_in(line: str) -> Answer | None:
    found = _ANSWER.search(line)
    if not found or (found[1] == "GET" and not found[2].startswith(("/health", "/ping"))):
        return None
    return Answer(int(found[3]), found[1] == "GET")


@lru_cache(maxsize=64)
def template(message: str) -> str:
    """Equal for two occurrences of one message, whatever their numbers, ids, paths and quoted values."""
    return _VARYING.sub("#", message[:200])[:120]
