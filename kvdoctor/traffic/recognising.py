"""Whether a file holds requests, told from its start. Every file is asked, so this imports little."""

import re
from enum import Enum, auto

_GLANCE_BYTES = 256 * 1024
_FIRST_LINES = 20
_TITLE_LINES = 6
_REQUEST_FIELD = re.compile(
    rb'"(?:messages"\s*:\s*(?:\[\s*\{|"\[)|(?:hash_ids|chunk_hashes|input_ids|prompt_token_ids)"\s*:\s*\['
    rb'|proxy_server_request"|GENERATION"|request\.(?:received|finished)"|lmcache\.input_ids"'
    rb"|gen_ai\.(?:input\.messages|prompt|request\.model)|llm\.input_messages)"
)
_PROMPT_FIELD = re.compile(rb'"(?:prompt|input)"\s*:\s*["\[]')
_CALL_FIELD = re.compile(rb'"(?:model|max_tokens)"\s*:')
_OTHER_DOCUMENT = re.compile(rb'"(?:apiVersion|kvdoctor_bundle)"\s*:')
_LOG_FIELD = re.compile(rb'"(?:log|msg|message|MESSAGE|textPayload)"\s*:\s*"')
_JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_TABLE_HEADER = re.compile(rb'(?:[\w ."]*+[,;\t]){2,}+[\w ."]*+\r?')
_PROMPT_COLUMNS = {"messages", "input", "prompt", "proxyserverrequest"}
_LOG_MARKS = (
    b"Received request ",
    b" details: prompt: ",
    b" JSON body: {",
    b'"event": "request.',
    b'"event":"request.',
)


class Layout(Enum):
    LINES = auto()
    DOCUMENT = auto()
    TABLE = auto()
    LOG = auto()
    """An engine's log, which has other lines too."""


def record_layout(start: bytes) -> Layout | None:
    """For a file that seems to hold requests and nothing else."""
    start = start[:_GLANCE_BYTES]
    lines = [line for line in start.split(b"\n", _FIRST_LINES)[:_FIRST_LINES] if line.strip()]
    if any(map(is_table_header, lines[:_TITLE_LINES])):
        return Layout.TABLE
    whole = sum(line.startswith((b'{"', b'{ "', b"[{")) for line in lines)
    if not (_JSON_START.match(start) or 2 * whole > len(lines)) or _OTHER_DOCUMENT.search(start[:4096]):
        return None
    if 2 * sum(bool(_LOG_FIELD.search(line)) and not _REQUEST_FIELD.search(line) for line in lines) > len(lines):
        return None
    if _REQUEST_FIELD.search(start) or (_PROMPT_FIELD.search(start) and (whole > 1 or _CALL_FIELD.search(start))):
        return Layout.LINES if 2 * whole > len(lines) or len(lines) == 1 else Layout.DOCUMENT
    return None


def is_table_header(line: bytes) -> bool:
    if not _TABLE_HEADER.fullmatch(line):
        return False
    columns = {plain_name(name) for name in re.split("[,;\t]", line.decode())}
    return bool(columns & _PROMPT_COLUMNS and columns & {"model", "traceid"})


def plain_name(column: str) -> str:
    """`Trace Id`, `trace_id` and `traceId` are one column."""
    return re.sub('[ _"\r]', "", column).lower()


def logs_requests(block: bytes) -> bool:
    return any(mark in block for mark in _LOG_MARKS)


def is_pickle(start: bytes) -> bool:
    return start[:1] == b"\x80" and start[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")
