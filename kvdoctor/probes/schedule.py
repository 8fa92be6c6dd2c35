"""Round trips on a schedule, for the agent. They run one at a time on a thread of their own, never in a cycle."""

import threading
import time
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.lifecycle.round_trips import CACHE_CHANGES_TEXT, CACHE_FAILED, STORE_FAILED
from kvdoctor.model import Component, Gap, Snapshot
from kvdoctor.model.options import Access, Rules
from kvdoctor.model.source import Source
from kvdoctor.probes.choosing import RoundTrip, own_round_trip
from kvdoctor.probes.result import ProbeResult

RETRY_SECONDS = 60.0
"""The longest that a failure stands before it is tried again."""
_MAY_BE_PASSING = {STORE_FAILED.id, CACHE_FAILED.id, CACHE_CHANGES_TEXT.id}


class _Latest(Struct, frozen=True):
    result: ProbeResult
    due: float


class ScheduledProbes(Source):
    """It probes what the agent shows it through `see`, and gives the latest results as its reading."""

    name = "probes"

    def __init__(
        self, probes: Collection[str], interval: float, urls: Sequence[str], access: Access, rules: Rules
    ) -> None:
        self._probes = probes
        self._interval = interval
        self._urls = urls
        self._access = access
        self._rules = rules
        self._lock = threading.Lock()
        self._latest: dict[str, _Latest] = {}
        self._snapshot = Snapshot()
        self._idle_probes: set[str] = set()
        self._woken = threading.Event()
        self._closed = False
        threading.Thread(target=self._work, name="probes", daemon=True).start()

    @property
    def results(self) -> list[ProbeResult]:
        with self._lock:
            return [latest.result for latest in self._latest.values()]

    def see(self, snapshot: Snapshot) -> None:
        """A pass does not outlive its target's silence, and a failure does not end with it."""
        up = {component.name: component.answered for component in snapshot.components}
        with self._lock:
            self._snapshot = snapshot
            self._latest = {
                name: latest
                for name, latest in self._latest.items()
                if name in up and (up[name] or latest.result.failed)
            }
        self._woken.set()

    def collect(self) -> Snapshot:
        results = self.results
        gaps = [gap for result in results for gap in result.gaps]
        gaps += [
            Gap(f"{probe} probe", "nothing that it can run on has answered") for probe in sorted(self._idle_probes)
        ]
        return Snapshot(findings=[replace(finding) for result in results for finding in result.findings], gaps=gaps)

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def _work(self) -> None:
        while self._woken.wait() and not self._closed:
            self._woken.clear()
            scene = Scene(self._snapshot, self._rules)
            for component in scene.snapshot.components:
                latest = self._latest.get(component.name)
                if not self._closed and (not latest or latest.due <= time.monotonic()):
                    self._probe(component, scene)
            self._idle_probes = set(self._probes) - {result.probe for result in self.results}

    def _probe(self, component: Component, scene: Scene) -> None:
        try:
            trip = own_round_trip(component, scene, self._urls, self._access)
            if not trip or trip.probe not in self._probes:
                return
            result = _confirmed(trip)
        except Exception as error:
            # One broken probe must not end the schedule.
            gap = Gap(f"probe of {component.name}", f"it raised {type(error).__name__}: {error}")
            result = ProbeResult(probe="", subject=component.name, gaps=[gap])
        for finding in result.findings:
            if finding.subject == result.subject:  # By these names a finding is linked to its cause.
                finding.workload, finding.components = component.workload, [component.name]
        pause = min(self._interval, RETRY_SECONDS) if result.failed else self._interval
        with self._lock:
            self._latest[component.name] = _Latest(result, time.monotonic() + pause)


def _confirmed(trip: RoundTrip) -> ProbeResult:
    """One dropped connection or nearly tied token must not page anyone. Changed bytes are believed at once."""
    result = trip.run()
    if result.failed and all(finding.check in _MAY_BE_PASSING for finding in result.findings):
        return trip.run()
    return result
