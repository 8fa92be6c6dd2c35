"""Replicas under one way of routing."""

from kvdoctor.model.traffic import Routing
from kvdoctor.traffic.blocks import Keys
from kvdoctor.traffic.pool import Pool
from kvdoctor.traffic.stack import Stack

_MOST_IMBALANCE = 1.25
"""Routing by prefix passes over a replica that has had this much more than its share of the requests."""
_SLACK_REQUESTS = 4


class Replica:
    def __init__(self, capacities: list[int]) -> None:
        self.history = Stack()
        self.pools = [Pool(blocks) for blocks in capacities]
        self.requests = 0


class Fleet:
    """Capacities, for each replica, and hits are in blocks."""

    def __init__(self, routing: Routing, replicas: int, capacities: list[int]) -> None:
        self.routing = routing
        self.sharing = replicas if routing is Routing.SHARED else 1
        """How many replicas use each cache."""
        self._capacities = [blocks * self.sharing for blocks in capacities]
        caches = 0 if routing is Routing.RECORDED else replicas // self.sharing
        self.replicas = [Replica(self._capacities) for _ in range(caches)]
        self._named: dict[str, Replica] = {}
        self._requests = 0
        self.unbounded_hits = 0
        self.pool_hits = [0] * len(capacities)

    @property
    def hits(self) -> int:
        """At the first capacity."""
        return self.pool_hits[0] if self.pool_hits else self.unbounded_hits

    @property
    def busiest_share(self) -> float:
        return max(each.requests for each in self.replicas) / self._requests / self.sharing

    def serve(self, keys: Keys, most: int, has_partial_block: bool, session: int, recorded: str) -> int:
        """Returns the hits at the first capacity."""
        before = self.hits
        replica = self._choose(keys, most, session, recorded)
        replica.requests += 1
        self._requests += 1
        self.unbounded_hits += replica.history.use(keys, most)
        for number, pool in enumerate(replica.pools):
            self.pool_hits[number] += pool.use(keys, most, has_partial_block)
        return self.hits - before

    def _choose(self, keys: Keys, most: int, session: int, recorded: str) -> Replica:
        replicas = self.replicas
        if self.routing is Routing.RECORDED:
            if recorded not in self._named:
                self._named[recorded] = Replica(self._capacities)
                replicas.append(self._named[recorded])
            return self._named[recorded]
        if self.routing is Routing.PREFIX and len(replicas) > 1:
            full = _MOST_IMBALANCE * self._requests / len(replicas) + _SLACK_REQUESTS
            free = (each for each in replicas if each.requests <= full)
            return max(free, key=lambda each: (each.history.match(keys, most)[0], -each.requests))
        return replicas[(session if self.routing is Routing.SESSION else self._requests) % len(replicas)]
