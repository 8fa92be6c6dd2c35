"""Watching the store that follows a fresh prompt. Stores finish in the background, after the reply."""

import time

from kvdoctor.checks.lifecycle.round_trips import CACHE_FAILED
from kvdoctor.model.metrics import Window
from kvdoctor.model.units import format_duration, plural
from kvdoctor.probes.cache.servers import POLL_SECONDS, Coordinator, EngineServer, MpServer
from kvdoctor.probes.recorder import Fault, Recorder, Unproven
from kvdoctor.products.lmcache.series import L1_WRITTEN, L2_COMPLETED, L2_SUBMITTED, MP_LOOKED_UP_TOKENS, STORED_TOKENS

_BLIND_SHARE = 0.2
"""Of the wait, spent where no counter can tell when the store is done."""


class StoreWatch:
    """Make it before the prompt is sent."""

    def __init__(self, engine: EngineServer, server: MpServer | None, wait: float) -> None:
        self._engine = engine
        self._server = server
        self._wait = wait
        self._before = (server or engine).metrics()

    def prove(self, chunks: int, prompt_tokens: int, recorder: Recorder) -> bool:
        """Whether the counters showed the store. Raises Fault when they show that there was none."""
        if self._server and self._before.series:
            self._prove_on_server(self._server, chunks, prompt_tokens, recorder)
            return True
        if STORED_TOKENS in self._before.series:
            counters = self._engine.watch(self._before, lambda window: window.increase(STORED_TOKENS) > 0, self._wait)
            if not counters.increase(STORED_TOKENS):
                raise self._not_stored("LMCache", counters, STORED_TOKENS)
        time.sleep(_BLIND_SHARE * self._wait)
        return False

    def why_unproven(self) -> str:
        if self._server:
            return f"{self._server.name} serves no metrics, so only a hit can prove the store"
        if STORED_TOKENS in self._before.series:
            return (
                f"{STORED_TOKENS} rose, but it also does when the remote store is dead; only a hit can prove the store"
            )
        return "nothing shows it from outside; in MP mode, name the server's HTTP address with --mp-server"

    def _prove_on_server(self, server: MpServer, chunks: int, prompt_tokens: int, recorder: Recorder) -> None:
        counters = server.watch(self._before, lambda window: window.increase(L1_WRITTEN) >= chunks, self._wait)
        if not (written := counters.increase(L1_WRITTEN)):
            raise self._not_stored(server.name, counters, L1_WRITTEN)
        detail = f"{plural(written, 'chunk')} written to {server.name}"
        if counters.increase(MP_LOOKED_UP_TOKENS) > prompt_tokens:
            detail += ", other requests' among them"
        recorder.passed(detail, proves="store")
        if L2_SUBMITTED in counters.last.series:
            with recorder.trip():
                recorder.begin("store in L2")
                self._prove_in_l2(server, recorder)

    def _prove_in_l2(self, server: MpServer, recorder: Recorder) -> None:
        counters = server.watch(self._before, lambda window: window.increase(L2_COMPLETED) > 0, self._wait)
        completed, submitted = counters.increase(L2_COMPLETED), counters.increase(L2_SUBMITTED)
        if not completed and not submitted:
            raise Unproven("the MP server's store policy sent nothing to L2")
        if not completed:
            raise Fault(
                CACHE_FAILED,
                "The prompt reached the MP server's memory, but not its L2 store.",
                f"{plural(submitted, 'chunk')} submitted and none completed in {format_duration(self._wait)}",
                "Run `kvdoctor probe store` on the L2 store. If that was restarted, restart the MP server too.",
                server.name,
            )
        recorder.passed(f"{plural(completed, 'chunk')} completed", proves="store in L2")

    def _not_stored(self, where: str, counters: Window, counter: str) -> Fault:
        return Fault(
            CACHE_FAILED,
            f"{self._engine.name} answered a fresh prompt, but {where} stored nothing of it.",
            counters.evidence(counter).text,
            "Run `kvdoctor check` on the engine's log: it may be in degraded mode, or use another cache.",
        )


def prove_in_directory(tokens: list[int], server: MpServer, coordinator: Coordinator, wait: float) -> None:
    """The one proof of the store that is about this very prompt. Raises Unproven when there is none."""
    engines, deadline = server.status().registrations, time.monotonic() + wait
    while not any(coordinator.lists(tokens, engine) for engine in engines):
        if time.monotonic() > deadline:
            raise Unproven(
                "the coordinator does not list the prompt; it needs --coordinator-event-reporting on the MP server"
            )
        time.sleep(2 * POLL_SECONDS)
