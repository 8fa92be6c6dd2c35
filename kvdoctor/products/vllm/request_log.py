"""The lines that vLLM writes with --enable-log-requests. Up to three of them are about one request."""

import ast
import json
import re
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

FORMAT = "vLLM log"
REQUEST_LINE = re.compile(rb"equest \S+(?: details: prompt: | JSON body: |: (?:prompt|params): )")

_HEAD = re.compile(r"(?:Received r|R)equest (\S+?)(?: details: (?=prompt: )| (JSON body): |: (?=prompt: |params: ))")
_PROMPT = re.compile(r"""prompt: ('(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|None)""")
_TOKEN_IDS = re.compile(r"prompt_token_ids: (\[[\d, ]*+\]|None)")
_ADAPTER = re.compile(r"lora_request: LoRARequest\(lora_name='([^']*)'")
_TIME = re.compile(r"(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d)")
_BODY_ID = re.compile(r"(?:chatcmpl-|cmpl-)?(.*?)(?:[-_]\d{1,4})?")


class Entry(Struct, kw_only=True):
    line: int
    time: float | None
    size: int
    body: dict[str, Any] | None = None
    text: str | None = None
    token_ids: list[int] | None = None
    adapter: str = ""


class RequestLog:
    """The prompt as the engine saw it is in one line, the salt in the body's, and the adapter in a third."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._unclaimed: dict[str, None] = {}
        """The bodies that no later line has referred to."""

    def add(self, line: str, number: int) -> None:
        """Raises ValueError or SyntaxError for a line that is cut short."""
        if line.startswith("{"):  # A container runtime or a JSON formatter wrapped it.
            line = next((text for text in json.loads(line).values() if _HEAD.search(str(text))), "")
        if not (head := _HEAD.search(line)):
            return
        name, rest = head[1], line[head.end() :]
        entry = Entry(line=number, time=_time(line[: head.start()]), size=len(line))
        if head[2]:
            entry.body = json.loads(rest)
            name = name if name not in self._entries else f"{name} {number}"
            self._entries[name], self._unclaimed[name] = entry, None
            return
        end = 0
        if prompt := _PROMPT.match(rest):
            end = prompt.end()
            if not (ids := _TOKEN_IDS.search(rest, end)):
                raise ValueError("no token ids")
            entry.text = ast.literal_eval(prompt[1])
            entry.token_ids = None if ids[1] == "None" else json.loads(ids[1])
        elif rest.startswith("prompt: "):
            raise ValueError("no end to the prompt")
        if name in self._entries and name not in self._unclaimed and not prompt:
            entry = self._entries[name]
        else:
            entry.body = self._claim_body(name)
            if name in self._entries:  # A client may give every request the same id.
                self._entries[f"{name} {number}"] = self._entries.pop(name)
            self._entries[name] = entry
        if adapter := _ADAPTER.search(rest, end):
            entry.adapter = adapter[1]

    def finished(self, still_open: int) -> Iterator[Entry]:
        """Takes out all but the latest few."""
        while len(self._entries) > still_open:
            name, entry = self._entries.popitem(last=False)
            self._unclaimed.pop(name, None)
            yield entry

    def _claim_body(self, name: str) -> dict[str, Any] | None:
        """A request id from a header replaces the body's, so the latest body stands in for one that is not named."""
        inner = _BODY_ID.fullmatch(name)
        names = (name, name.partition("-")[2], inner[1] if inner else "", *list(self._unclaimed)[-1:])
        for each in names:
            if each in self._unclaimed:
                del self._unclaimed[each]
                return self._entries.pop(each).body
        sibling = self._entries.get(f"{name.rpartition('-')[0]}-0")  # Another prompt of the same call.
        return sibling.body if sibling else None


def _time(prefix: str) -> float | None:
    """Only for putting lines in order: the log gives no year."""
    if not (match := _TIME.search(prefix)):
        return None
    month, day, hour, minute, second = map(int, match.groups())
    return (((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second
