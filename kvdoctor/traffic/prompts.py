"""A prompt as the bytes that a model would read, and which part of the request each stretch comes from."""

import re
from bisect import bisect_right
from itertools import accumulate

from kvdoctor.model.traffic import Place
from kvdoctor.traffic.blocks import TOKEN_BYTES
from kvdoctor.traffic.messages import as_json
from kvdoctor.traffic.request import Request

TOOLS, PLAIN, TOKENS = "tools", "prompt", "tokens"
_ROLES = {b"human": "user", b"model": "assistant", b"ipython": "tool"}
_ROLE = rb"(system|developer|user|assistant|tool|model|ipython|human)"
# How chat templates, and people who write their own, open a message.
_OPENING = re.compile(
    rb"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<\|start\|>|<\||<\xef\xbd\x9c|^(?:### )?(?=\w+:))"
    + _ROLE
    + rb"(?:<\|end_header_id\|>|<\|message\|>|\|>|\xef\xbd\x9c>|:|\n)\s*",
    re.IGNORECASE | re.MULTILINE,
)


class Prompt:
    """Its parts are the tool definitions, if any, and then the messages."""

    __slots__ = ("data", "line", "openings", "roles", "source", "starts")

    def __init__(self, request: Request, data: bytes, roles: list[str], starts: list[int], openings: list[int]) -> None:
        self.source, self.line = request.source, request.line
        self.data = data
        self.roles = roles
        self.starts = starts
        """Of each part, and last of what follows them: the marker that opens the answer."""
        self.openings = openings
        """The length of the marker that opens each part."""

    def part_at(self, position: int) -> int:
        return bisect_right(self.starts, position, hi=len(self.roles)) - 1

    def end(self, part: int) -> int:
        return self.starts[part + 1]

    def part(self, part: int) -> bytes:
        return self.data[self.starts[part] : self.end(part)]

    def place(self, position: int) -> Place:
        part = self.part_at(position)
        role = self.roles[part]
        if role == TOKENS:
            return Place(role, 0, position // TOKEN_BYTES)
        number = 0 if role in (TOOLS, PLAIN) else part + (self.roles[0] not in (TOOLS, PLAIN))
        before = self.data[self.starts[part] + self.openings[part] : position]
        return Place(role, number, len(before.decode(errors="ignore")))


def from_messages(request: Request) -> Prompt:
    """With markers about as long as a chat template's."""
    parts = [(TOOLS, "\n".join(map(as_json, request.tools)))] if request.tools else []
    for message in request.messages or ():
        calls = f"\n{as_json(message['tool_calls'])}" if "tool_calls" in message else ""
        parts.append((message["role"], message["content"] + calls))
    roles = [role for role, _ in parts]
    texts = [f"<|{role}|>\n{text}\n<|end|>\n".encode(errors="replace") for role, text in parts]
    starts = list(accumulate(map(len, texts), initial=0))
    return Prompt(request, b"".join(texts), roles, starts, [len(role) + 5 for role in roles])


def from_text(request: Request) -> Prompt:
    """An engine logs a chat after its template was applied, so the messages are found again by their markers."""
    data = (request.text or "").encode(errors="replace")
    openings = list(_OPENING.finditer(data))
    end = openings.pop().start() if openings and openings[-1].end() == len(data) else len(data)
    roles = [_ROLES.get(match[1].lower(), match[1].lower().decode()) for match in openings]
    starts, lengths = [match.start() for match in openings], [len(match[0]) for match in openings]
    if starts[:1] != [0]:
        roles, starts, lengths = [PLAIN, *roles], [0, *starts], [0, *lengths]
    return Prompt(request, data, roles, [*starts, end], lengths)


def from_tokens(request: Request, tokens: bytes) -> Prompt:
    return Prompt(request, tokens, [TOKENS], [0, len(tokens)], [0])
