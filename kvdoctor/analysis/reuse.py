"""The trends of a snapshot's components, and what they show of each engine's reuse."""

from functools import cache

from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.tallies import hit_rate, lookup_seconds, requests
from kvdoctor.analysis.trends import SLOW_LOOKUP_SECONDS, Fall, apparent_fall, decisive_fall, trend_of_pages
from kvdoctor.model import Component, Evidence, Role
from kvdoctor.model.trends import Tally, Trend, pooled, summed
from kvdoctor.products.meanings import Meaning

_REQUESTS_FOR_A_CAUSE = 60


class Trends:
    """Get it with `scene.once(Trends)`."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.of = cache(self._of)
        self.of_workload = cache(self._of_workload)
        self.fall_of_workload = cache(self._fall_of_workload)
        self.fall = cache(self._fall)
        self.served = cache(self._served)

    def over(self, components: list[Component], seconds: float) -> Tally:
        """What they did together in about so many latest seconds."""
        return pooled([summed(self.of(each).last(seconds)) for each in components])

    def servers(self, engine: Component) -> list[Component]:
        return self._scene.neighbours(engine, Role.MP_SERVER)

    def stores(self, engine: Component) -> list[Component]:
        clients = [engine, *{each.workload: each for each in self.servers(engine)}.values()]
        found = {store: None for client in clients for store in self._scene.neighbours(client, Role.STORE)}
        return [store for store in found if store.pages]

    def engines(self, server: Component) -> list[Component]:
        """One replica of each workload that uses a cache server or a store."""
        clients = [server, *{each.workload: each for each in self._scene.neighbours(server, Role.MP_SERVER)}.values()]
        found = {each.workload: each for client in clients for each in self._scene.neighbours(client, Role.ENGINE)}
        return list(found.values())

    def tells_rewrites(self, server: Component) -> bool:
        return self._scene.metrics(server).amount(Meaning.L2_FIRST_WRITES) is not None

    def evidence(self, component: Component, tally: Tally, when: str, *meanings: Meaning) -> list[Evidence]:
        metrics = self._scene.metrics(component)
        names = {meaning: metrics.name(meaning) for meaning in meanings}
        return [
            Evidence(origin.source, sample.line, f"{name} rose by {tally[meaning]:.12g} {when}")
            for meaning, name in names.items()
            for origin, sample in metrics.samples(name)[:1]
        ]

    def _of(self, component: Component) -> Trend:
        return component.trend or trend_of_pages([component], self._scene.thresholds) or Trend()

    def _of_workload(self, workload: str) -> Trend:
        replicas = self._scene.replicas[workload]
        if kept := next((each.workload_trend for each in replicas if each.workload_trend), None):
            return kept
        if len(replicas) == 1:
            return self.of(replicas[0])
        return trend_of_pages(replicas, self._scene.thresholds) or Trend()

    def _served(self, workload: str, seconds: int | None) -> Tally:
        """What its cache servers did lately, or with None since start."""
        servers = self.servers(self._scene.replicas[workload][0])
        return pooled([self.of(each).baseline for each in servers]) if seconds is None else self.over(servers, seconds)

    def _fall_of_workload(self, workload: str) -> Fall | None:
        return decisive_fall(self.of_workload(workload), self._scene.thresholds)

    def _fall(self, engine: Component) -> Fall | None:
        """That of its whole workload, or else its own."""
        replicas = len(self._scene.replicas[engine.workload])
        if (fall := self.fall_of_workload(engine.workload)) or replicas == 1:
            return fall
        return decisive_fall(self.of(engine), self._scene.thresholds, tests=replicas)


def undecided(scene: Scene, seconds_left: float) -> bool:
    """Whether an engine's cache seems to fail, and watching for so much longer could settle whether and why."""
    trends, thresholds = scene.once(Trends), scene.thresholds
    for workload, replicas in scene.replicas.items():
        trend = trends.of_workload(workload)
        seen = summed(trend.recent)
        if replicas[0].role is not Role.ENGINE or not seen.seconds:
            continue
        expected = requests(seen) * (1 + seconds_left / seen.seconds)
        if expected < thresholds.min_requests:
            continue
        if (fall := apparent_fall(trend, thresholds)) and fall.worth_watching:
            if trend.fallen_for is None or requests(summed(fall.settled)) < _REQUESTS_FOR_A_CAUSE:
                return True
        elif seen[Meaning.EXTERNAL_QUERIES] and hit_rate(seen) < thresholds.low_hit_rate:
            if requests(seen) < thresholds.min_trend_requests <= expected:
                return True
        elif (lookup_seconds(trend.recent[-1]) or 0) >= SLOW_LOOKUP_SECONDS and (
            len(trend.recent) < 2 or requests(seen) < thresholds.min_requests
        ):
            return True
    return False


def halves(intervals: list[Tally]) -> tuple[Tally, Tally]:
    """The earlier and the later half of the requests. One interval with traffic is both."""
    busy = [each for each in intervals if requests(each)]
    if len(busy) < 2:
        return summed(intervals), summed(intervals)
    half = requests(summed(busy)) / 2
    cut = min(range(1, len(busy)), key=lambda index: abs(sum(map(requests, busy[:index])) - half))
    return summed(busy[:cut]), summed(busy[cut:])


def rewrites(tally: Tally) -> float:
    """Writes to L2 of chunks that the server had written there before: they were lost, and computed again."""
    return max(0.0, tally[Meaning.L2_WRITES] - tally[Meaning.L2_FIRST_WRITES])
