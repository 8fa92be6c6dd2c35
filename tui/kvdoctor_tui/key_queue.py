"""Keys that arrive in one burst, as over slow SSH, act as if they had been typed slowly."""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from textual import events
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.drivers import linux_driver
from textual.message import Message

_LONE_ESCAPE = re.compile(r"\x1b(?=[^\[\]OP_\\])")
_ESCAPE_KEY = "\x1b[27u"
_PASSES = 2
"""One for the key to reach its binding, and one for the messages that its action sends."""
_PATIENCE = 2.0


class KeyQueue:
    """Textual sends each key to what has the focus on its arrival, although an earlier key may be about to move it."""

    def __init__(self, app: App[None], deliver: Callable[[events.Key], Awaitable[None]]) -> None:
        self._app = app
        self._deliver = deliver
        self._waiting: deque[events.Key] = deque()
        self._task: asyncio.Task[None] | None = None

    async def take(self, key: events.Key) -> None:
        if self._task and not self._task.done():
            self._waiting.append(key)
        else:
            await self._deliver(key)
            self._task = asyncio.create_task(self._deliver_the_rest())

    async def _deliver_the_rest(self) -> None:
        await self._settle()
        while self._waiting and self._app.screen_stack:
            await self._deliver(self._waiting.popleft())
            await self._settle()

    async def _settle(self) -> None:
        for _ in range(_PASSES):
            if not self._app.screen_stack:
                return
            for node in (self._app.focused or self._app.screen).ancestors_with_self:
                reached = asyncio.Event()
                if node.call_later(reached.set):
                    with suppress(TimeoutError):  # A screen that is closing drops its messages.
                        await asyncio.wait_for(reached.wait(), _PATIENCE)


class _Parser(XTermParser):
    def feed(self, data: str) -> Iterable[Message]:
        return super().feed(_LONE_ESCAPE.sub(_ESCAPE_KEY, data))


def keep_escapes_apart() -> None:
    """Textual reads `esc` and the next key as one key with Alt, which the screen has no use for."""
    linux_driver.XTermParser = _Parser  # type: ignore[attr-defined, misc, unused-ignore]
