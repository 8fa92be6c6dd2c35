"""Telling others when a finding opens, changes or clears, without ever waiting for them."""

import queue
import threading
from collections.abc import Callable

from kvdoctor.app.tracking import Transition
from kvdoctor.redaction import Redactor
from kvdoctor_exporters.journal import Trouble

Listener = Callable[[Transition], None]
"""Called in order, from a thread of its own. It may block or raise."""

BACKLOG = 1000


class Mailbox:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._waiting: queue.Queue[Transition] = queue.Queue(BACKLOG)
        self._trouble = Trouble("listener")
        threading.Thread(target=self._deliver, name="listener", daemon=True).start()

    def post(self, transition: Transition) -> None:
        try:
            self._waiting.put_nowait(transition)
        except queue.Full:
            self._trouble.failed(f"{BACKLOG} transitions are waiting for it, so further ones are dropped")

    def _deliver(self) -> None:
        while True:
            try:
                self._listener(self._waiting.get())
            except Exception as error:
                self._trouble.raised(error, Redactor())
            else:
                self._trouble.worked()
