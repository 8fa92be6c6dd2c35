"""Choosing which pods or targets to read, where there are more than one reading can take."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

READINGS_PER_TURN = 3
"""Enough for a rate, and then for the two sightings that open a finding."""


class Candidate(Struct, frozen=True):
    name: str
    workload: str
    suspect: bool = False


class Rotation:
    """Suspects get up to half of the places. The rest go to those that have waited longest, so none is starved."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._readings = 0
        self._chosen: list[str] = []
        self._waiting_since: dict[str, int] = {}
        self._readings_for_all = 0

    def choose(self, candidates: Sequence[Candidate]) -> list[str]:
        """The names to read now. Call it once for each reading."""
        now, self._readings = self._readings, self._readings + 1
        # A newcomer joins the end of the queue, or a cluster with much churn would never read its old pods.
        self._waiting_since = {each.name: self._waiting_since.get(each.name, now - 1) for each in candidates}
        queue = self._queue(candidates)
        kept = [name for name in self._chosen if name in self._waiting_since] if now % READINGS_PER_TURN else []
        suspects = [each.name for each in queue if each.suspect][: self.most // 2]
        self._chosen = list(dict.fromkeys([*kept, *suspects, *(each.name for each in queue)]))[: self.most]
        self._waiting_since |= dict.fromkeys(self._chosen, now + 1)
        if self.most:
            self._readings_for_all = READINGS_PER_TURN * math.ceil(len(candidates) / (self.most - len(suspects)))
        return self._chosen

    def why_unread(self) -> str:
        if not self.most:
            return "only 0 are read"
        return (
            f"only {self.most} are read at a time, and `serve` and `tui` reach all in {self._readings_for_all} cycles"
        )

    def _queue(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Among equals workloads take turns, so that a large one does not crowd out a small one."""
        ahead: Counter[tuple[int, str]] = Counter()
        places = {}
        for each in sorted(candidates, key=lambda each: not each.suspect):
            since = self._waiting_since[each.name]
            places[each] = since, ahead[since, each.workload]
            ahead[since, each.workload] += 1
        return sorted(places, key=places.__getitem__)
