"""From one JSON value, in any known format, to the requests that it holds."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from kvdoctor.model.units import is_in_range
from kvdoctor.products.lmcache import request_records as lmcache
from kvdoctor.products.sglang import request_log as sglang
from kvdoctor.traffic.messages import chat_messages, parsed, tool_definitions
from kvdoctor.traffic.request import Request, UnusableRecordError

Record = dict[str, Any]

_LISTS = {"data", "requests", "observations", "logs", "resourceSpans", "scopeSpans", "spans", "batches"}
_BODIES = ("body", "request", "request_body", "proxy_server_request")
_TIMES = ("startTime", "start_time", "timestamp", "time", "created_at", "created")
_SESSIONS = ("session_id", "sessionId", "conversation_id")
_CACHED = ("cached_tokens", "cache_read_input_tokens", "input_cached_tokens")
_NUMBERED_MESSAGE = re.compile(r"(?:gen_ai\.prompt|llm\.input_messages)\.(\d+)\.(?:message\.)?(role|content)")
NO_PROMPT = "with no prompt"
_CUT_SHORT = "whose prompt the logger cut short or redacted"
_CUT_MARKS = ("litellm_truncated", "redacted-by-litellm")
_TRACE_BLOCK_SIZES = (512, 16, 256, 64, 128, 32, 1024, 2048, 4096, 8, 4, 2, 1)
"""Mooncake's first, then Qwen's."""


def records_in(value: Any) -> Iterator[Any]:
    """Exports wrap their records in lists and pages."""
    if isinstance(value, dict) and not _LISTS.isdisjoint(value):
        value = next((each for name, each in value.items() if name in _LISTS and isinstance(each, list)), value)
    if isinstance(value, list):
        for each in value:
            yield from records_in(each)
    else:
        yield value


def requests_in(record: Any) -> list[Request]:
    """Empty for a record that is about something else. Raises UnusableRecordError."""
    if not isinstance(record, dict):
        raise UnusableRecordError(NO_PROMPT)
    if "hash_ids" in record:
        return [_trace(record)]
    if lookup := lmcache.lookup(record):
        return [_checked(Request(format="LMCache lookups", time=_time(record), **lookup))]
    if sglang.is_event(record):
        return _sglang(record)
    if "attributes" in record:
        return _span(record)
    is_observation = "traceId" in record or "trace_id" in record or str(record.get("type")).upper() == "GENERATION"
    if is_observation and "messages" not in record and ("input" in record or "type" in record):
        return _langfuse(record)
    return _logged_call(record)


def from_body(body: Record, format_name: str) -> list[Request]:
    """The body of a chat, completions, Responses or Messages call. A list of prompts is a request for each."""
    extra = _table(body, "extra_body")
    common: dict[str, Any] = {
        "format": format_name,
        "model": _string(body, "model"),
        "salt": _string(body, "cache_salt") or _string(extra, "cache_salt"),
        "session": _string(body, *_SESSIONS),
        "output_tokens": (_count(body, "max_tokens") or 0) if body.get("ignore_eos") else 0,
    }
    prompt = parsed(body.get("messages")) or _first(body, "prompt", "prompt_token_ids", "input_ids", "input", "text")
    system = _first(body, "system", "instructions")
    if isinstance(prompt, str) and system:
        prompt = [{"role": "user", "content": prompt}]
    if not prompt or not isinstance(prompt, str | list):
        raise UnusableRecordError(NO_PROMPT)
    if isinstance(prompt[0], dict):
        messages = chat_messages(list(prompt), system)
        _refuse_cut(*(message["content"] for message in messages))
        tools = tool_definitions(_first(body, "tools", "functions"))
        options = _table(body, "chat_template_kwargs") or None
        return [Request(messages=messages, tools=tools, template_options=options, **common)]
    prompts = [prompt] if isinstance(prompt, str) or isinstance(prompt[0], int) else prompt
    _refuse_cut(*(each for each in prompts if isinstance(each, str)))
    return [
        Request(text=each, **common) if isinstance(each, str) else _checked(Request(token_ids=each, **common))
        for each in prompts
    ]


def _logged_call(record: Record) -> list[Request]:
    """A bare body, a line of a batch file, or a gateway's record of a call, with or without its response."""
    is_litellm = any(name in record for name in ("api_base", "call_type", "proxy_server_request", "model_parameters"))
    if "embedding" in _string(record, "url", "call_type") or (is_litellm and str(record.get("cache_hit")) == "True"):
        return []  # LiteLLM answered from its own cache of responses.
    inner = next((table for name in _BODIES if (table := _table(record, name))), {})
    body = {**_table(record, "model_parameters"), **record, **(_table(inner, "body") or inner)}
    requests = from_body(body, "LiteLLM" if is_litellm else "OpenAI batch" if "custom_id" in record else "OpenAI")
    response = _table(record, "response")
    response = _table(response, "body") or response
    usage = _table(response, "usage") or _table(record, "usage") or _table(_table(record, "metadata"), "usage_object")
    for request in requests:
        request.time, request.replica = _time(record), _string(record, "api_base", "replica")
    if len(requests) == 1:
        _add_usage(requests[0], usage or record)
        choices = response.get("choices")
        if isinstance(choices, list) and len(choices) == 1 and isinstance(choices[0], dict):
            requests[0].output_ids = choices[0].get("token_ids")
    return [_checked(request) for request in requests]


def _add_usage(request: Request, usage: Record) -> None:
    details = _table(usage, "prompt_tokens_details") or _table(usage, "input_tokens_details")
    request.prompt_tokens = _count(usage, "prompt_tokens", "input_tokens")
    request.cached_tokens = _count({**usage, **details}, *_CACHED)
    request.output_tokens = _count(usage, "completion_tokens", "output_tokens") or request.output_tokens
    if "cache_read_input_tokens" in usage and "prompt_tokens" not in usage and request.prompt_tokens is not None:
        # The Messages API counts only the rest as input.
        request.prompt_tokens += (request.cached_tokens or 0) + (_count(usage, "cache_creation_input_tokens") or 0)


def _langfuse(record: Record) -> list[Request]:
    if "GENERATION" not in str(record.get("type", "GENERATION")).upper():
        return []
    given = parsed(record.get("input"))
    body = given if isinstance(given, dict) else {"prompt": given}
    parameters = _table(record, "modelParameters") or _table(record, "model_parameters")
    requests = from_body({**parameters, "model": _first(record, "model", "providedModelName"), **body}, "Langfuse")
    usage = _table(record, "usageDetails") or _table(record, "usage_details")
    for request in requests:
        request.time, request.session = _time(record), _string(record, *_SESSIONS)
        request.cached_tokens, request.output_tokens = _count(usage, *_CACHED), _count(usage, "output") or 0
        if (rest := _count(usage, "input")) is not None:
            # Its kinds of usage do not overlap.
            request.prompt_tokens = rest + (request.cached_tokens or 0)
    return requests


def _span(span: Record) -> list[Request]:
    attributes = _attributes(span["attributes"])
    started = _number(span.get("startTimeUnixNano"))
    time = started / 1e9 if started else _time(span)
    if traced := lmcache.traced_lookup(attributes):
        return [_checked(Request(format="LMCache token trace", time=time, **traced))]
    numbered: dict[int, Record] = {}
    for name, value in attributes.items():
        if match := _NUMBERED_MESSAGE.fullmatch(name):
            numbered.setdefault(int(match[1]), {})[match[2]] = value
    prompt = parsed(_first(attributes, "gen_ai.input.messages", "gen_ai.prompt"))
    prompt = prompt or [numbered[number] for number in sorted(numbered)]
    # An agent's span repeats the messages of the calls inside it.
    if attributes.get("gen_ai.operation.name") in ("invoke_agent", "execute_tool", "embeddings"):
        return []
    if not prompt and "gen_ai.request.model" not in attributes:
        return []
    body = {
        "model": attributes.get("gen_ai.request.model"),
        "prompt": prompt,
        "system": parsed(attributes.get("gen_ai.system_instructions")),
        "tools": attributes.get("gen_ai.tool.definitions"),
        "session_id": _first(attributes, "gen_ai.conversation.id", "session.id"),
    }
    usage = {name.removeprefix("gen_ai.usage."): value for name, value in attributes.items()}
    requests = from_body(body, "OpenTelemetry")
    for request in requests:
        request.time = time
        request.prompt_tokens = _count(usage, "input_tokens", "prompt_tokens")
        request.cached_tokens = _count(usage, "cache_read.input_tokens", "cache_read_input_tokens")
        request.output_tokens = _count(usage, "output_tokens", "completion_tokens") or 0
    return requests


def _attributes(attributes: Any) -> Record:
    """OTLP lists them with typed values, and the console exporter writes a plain table."""
    if isinstance(attributes, dict):
        return attributes
    return {each["key"]: _attribute_value(each.get("value")) for each in attributes}


def _attribute_value(typed: Any) -> Any:
    for kind, value in (typed or {}).items():
        if kind == "arrayValue":
            return [_attribute_value(each) for each in value.get("values", [])]
        if kind == "kvlistValue":
            return _attributes(value.get("values", []))
        return int(value) if kind == "intValue" else value
    return None


def _sglang(record: Record) -> list[Request]:
    if not (fields := sglang.request_fields(record)):
        return []
    if sglang.is_cut_short(fields):
        raise UnusableRecordError(f"{_CUT_SHORT} (use --log-requests-level 3)")
    requests = from_body(fields, sglang.FORMAT)
    for number, request in enumerate(requests):
        request.id = f"{fields['id']} {number}" if fields["id"] else ""
        request.time, request.adapter = _time(record), _string(fields, "adapter")
    if len(requests) == 1:
        _add_usage(requests[0], _table(fields, "usage"))
        requests[0].text = fields["text"] if isinstance(fields["text"], str) else None
        requests[0].output_ids = fields["output_ids"]
    return [_checked(request) for request in requests]


def _trace(record: Record) -> Request:
    ids, length = record["hash_ids"], _count(record, "input_length")
    if not isinstance(ids, list) or not length:
        raise UnusableRecordError("without a list of hash_ids and an input_length")
    return Request(
        format="block trace",
        time=_number(record.get("timestamp")),
        block_ids=ids,
        block_size=_count(record, "block_size") or 0,
        prompt_tokens=length,
        output_tokens=_count(record, "output_length") or 0,
    )


def trace_block_size(requests: list[Request], preferred: int | None) -> int | None:
    """Traces rarely say. It is the size at which most of these have one id for each block, the last perhaps partial."""

    def fitting(size: int) -> int:
        lengths = ((each.prompt_tokens or 0, len(each.block_ids or ())) for each in requests)
        return sum(tokens // size <= ids <= -(-tokens // size) for tokens, ids in lengths)

    best = max(filter(None, (preferred, *_TRACE_BLOCK_SIZES)), key=fitting)
    return best if 2 * fitting(best) > len(requests) else None


def _checked(request: Request) -> Request:
    for ids in (request.token_ids, request.output_ids):
        if ids is not None and not (isinstance(ids, list) and set(map(type, ids)) <= {int}):
            raise UnusableRecordError("with token ids that are not whole numbers")
    return request


def _refuse_cut(*texts: str) -> None:
    if any(mark in text for text in texts for mark in _CUT_MARKS):
        raise UnusableRecordError(_CUT_SHORT)


def _first(record: Record, *names: str) -> Any:
    return next((record[name] for name in names if record.get(name)), None)


def _string(record: Record, *names: str) -> str:
    return str(_first(record, *names) or "")


def _table(record: Record, name: str) -> Record:
    value = parsed(record.get(name))
    return value if isinstance(value, dict) else {}


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if is_in_range(number) else None


def _count(record: Record, *names: str) -> int | None:
    for name in names:
        if (value := record.get(name)) is not None and (number := _number(value)) is not None and number >= 0:
            return int(number)
    return None


def _time(record: Record) -> float | None:
    """It only orders the requests, so its unit and zone do not matter."""
    value = _first(record, *_TIMES)
    if value is None or (number := _number(value)) is not None:
        return None if value is None else number
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
