"""Chat messages as the various APIs and exporters write them, brought to OpenAI's shape."""

import hashlib
import json
from typing import Any

from kvdoctor.traffic.request import UnusableRecordError

_ROLES = {"human": "user", "ai": "assistant", "gpt": "assistant", "model": "assistant", "function": "tool"}
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool")
_KEPT = ("name", "tool_calls", "tool_call_id", "reasoning_content", "reasoning")
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri")
MEDIA_MARK = "<media "


def parsed(value: Any) -> Any:
    """Exporters keep JSON in strings."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(value)
        except ValueError:
            pass
    return value


def as_json(value: Any) -> str:
    """As a chat template's `tojson` writes it: keys stay in the order given."""
    return json.dumps(value, ensure_ascii=False)


def chat_messages(messages: list[Any], system: Any = None) -> list[dict[str, Any]]:
    first = [{"role": "system", "content": _text(system)}] if system else []
    return first + [_message(each) for each in messages]


def tool_definitions(tools: Any) -> list[Any] | None:
    """Servers parse a tool's outer fields and write them in their own order. Only its schema keeps the client's."""
    tools = parsed(tools)
    if not isinstance(tools, list) or not tools:
        return None
    functions = [tool.get("function", tool) if isinstance(tool, dict) else None for tool in tools]
    return [
        {
            "type": "function",
            "function": {
                "name": function["name"],
                "description": function.get("description"),
                "parameters": function.get("parameters", function.get("input_schema")),
            },
        }
        if isinstance(function, dict) and "name" in function
        else tool
        for tool, function in zip(tools, functions, strict=True)
    ]


def _message(message: Any) -> dict[str, Any]:
    if not isinstance(message, dict):
        raise UnusableRecordError("with a message that is not an object")
    role = str(message.get("role") or message.get("type") or "user").lower()
    role = _ROLES.get(role, role)
    if "role" not in message and role.startswith("function_call"):
        is_output = role.endswith("output")
        return {"role": "tool" if is_output else "assistant", "content": _text(message.get("output", message))}
    content = _text(message["content"] if "content" in message else message.get("parts"))
    kept = {name: message[name] for name in _KEPT if message.get(name)}
    # Roles are shown in findings, so one that is free text is not kept.
    return {"role": role if role in _KNOWN_ROLES else "user", "content": content, **kept}


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return str(content)
    kind = str(content.get("type", "text"))
    if kind.endswith("text") and isinstance(text := content.get("text", content.get("content")), str):
        return text
    if any(word in kind for word in _MEDIA):
        return f"{MEDIA_MARK}{hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]}>"
    return as_json({name: value for name, value in content.items() if name != "cache_control"})
