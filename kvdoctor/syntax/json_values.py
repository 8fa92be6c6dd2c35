"""JSON held in a flag or a variable, parts of which may be unknown."""

import json
import re
from typing import Any

from kvdoctor.model import UNKNOWN

_STRING_OR_BARE_UNKNOWN = re.compile(rf'"(?:[^"\\]|\\.)*"|[\w.]*{UNKNOWN}[\w.{UNKNOWN}]*')
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


def parse_json(text: str) -> Any:
    """Raises ValueError. A bare unknown, as in `{"port": $PORT}`, is read as an unknown string."""
    if UNKNOWN in text:
        text = _STRING_OR_BARE_UNKNOWN.sub(lambda match: match[0] if match[0][0] == '"' else f'"{UNKNOWN}"', text)
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def parse_object(text: str) -> dict[str, Any] | None:
    try:
        value = parse_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def as_text(value: Any) -> str:
    """How a parsed value is kept in a setting."""
    return value if isinstance(value, str) else _ENCODER.encode(value)
