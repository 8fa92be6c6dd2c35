"""One recorded request, whatever format it came in."""

from typing import Any

from msgspec import Struct


class Request(Struct, kw_only=True, gc=False):
    """The prompt is known as token ids, else messages, else text, else block ids."""

    format: str
    source: str = ""
    line: int | None = None
    id: str = ""
    """Set only where a format writes one request more than once."""
    time: float | None = None
    model: str = ""
    salt: str = ""
    adapter: str = ""
    session: str = ""
    replica: str = ""

    token_ids: list[int] | None = None
    messages: list[dict[str, Any]] | None = None
    """In OpenAI's shape, with each content as one string."""
    tools: list[Any] | None = None
    template_options: dict[str, Any] | None = None
    text: str | None = None
    block_ids: list[Any] | None = None
    block_size: int = 0
    """Of `block_ids`."""

    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int = 0
    output_ids: list[int] | None = None


class UnusableRecordError(Exception):
    """The message completes "N lines ...", and never quotes the record."""
