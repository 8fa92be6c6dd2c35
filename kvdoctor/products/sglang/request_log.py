"""The records that SGLang writes with --log-requests --log-requests-format json."""

import json
import re
from typing import Any

FORMAT = "SGLang log"
DEFAULT_PAGE_TOKENS = 1

_EVENT = re.compile(rb'"event": ?"request\.')
_EVENTS = ("request.received", "request.finished")
_KEPT_CHARACTERS = 2048
"""Below --log-requests-level 3, a longer value loses its middle."""


def event_in(line: bytes) -> Any:
    """The record in a line of the server's log, if it has one. Raises ValueError."""
    return json.loads(line[line.index(b"{") :]) if _EVENT.search(line) else None


def is_event(record: dict[str, Any]) -> bool:
    return "event" in record and ("obj" in record or "rid" in record)


def request_fields(record: dict[str, Any]) -> dict[str, Any] | None:
    """Under the names of an OpenAI body, where it has one for them."""
    if record["event"] not in _EVENTS:
        return None
    request, out = record["obj"], record.get("out")
    out = out if isinstance(out, dict) else {}
    output_ids = out.get("output_ids")
    return {
        "id": record.get("rid"),
        "input_ids": request.get("input_ids"),
        "text": request.get("text"),
        "cache_salt": "".join(str(request.get(name) or "") for name in ("cache_salt", "extra_key")),
        "adapter": request.get("lora_path") or request.get("lora_id"),
        "usage": out.get("meta_info"),
        "output_ids": output_ids if isinstance(output_ids, list) and "..." not in output_ids else None,
    }


def is_cut_short(fields: dict[str, Any]) -> bool:
    ids, text, half = fields["input_ids"], fields["text"], _KEPT_CHARACTERS // 2
    if ids:
        return isinstance(ids, str) or "..." in ids
    return isinstance(text, str) and len(text) <= _KEPT_CHARACTERS + 5 and "..." in text[half : half + 5]
