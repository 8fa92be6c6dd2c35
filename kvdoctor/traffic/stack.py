"""An unbounded cache that also gives, in one pass, the hits of an LRU cache of every size."""

from collections import defaultdict
from collections.abc import Iterator

from kvdoctor.traffic.blocks import Keys, shared_length

_GROUP = 256
_SPARE_SLOTS = 4096


class _Run:
    """The blocks of one request that no later request has used. They are always the end of its chain."""

    __slots__ = ("keys", "prompt_blocks", "session", "slot")

    def __init__(self, keys: Keys, slot: int, prompt_blocks: int, session: int) -> None:
        self.keys = keys
        self.slot = slot
        self.prompt_blocks = prompt_blocks
        self.session = session


class Stack:
    """A block hits in a cache of N blocks if fewer than N others were used since it was. Tails count as older."""

    def __init__(self) -> None:
        self._runs: dict[int, _Run] = {}
        """By their first key."""
        self._sizes: list[int] = []
        """Of the runs, oldest first."""
        self._group_sizes: list[int] = []
        self.slopes: dict[int, int] = defaultdict(int)
        """At each capacity in blocks, the change in the hits that one more block brings."""

    def match(self, keys: Keys, most: int) -> tuple[int, int | None]:
        """The leading blocks that it holds, up to `most`, and the session of a prompt that this one extends."""
        found, session = 0, None
        while found < most and (run := self._runs.get(keys[found])):
            found += shared_length(run.keys, keys, found, most)
            session = run.session if found >= run.prompt_blocks else None
        return found, session

    def use(self, keys: Keys, most: int, session: int = 0) -> int:
        """Stores the blocks. Returns how many of the first `most` it held."""
        runs, sizes, groups, slopes = self._runs, self._sizes, self._group_sizes, self.slopes
        found, count = 0, len(keys)
        while found < count and (run := runs.pop(keys[found], None)):
            length = shared_length(run.keys, keys, found, count)
            slot, group = run.slot, run.slot // _GROUP
            if found < most:
                # The blocks found before these were newer, and have been taken out of the sizes.
                depth = found + sum(sizes[slot + 1 : (group + 1) * _GROUP]) + sum(groups[group + 1 :])
                slopes[depth] += 1
                slopes[depth + min(length, most - found)] -= 1
            sizes[slot] -= length
            groups[group] -= length
            if sizes[slot]:
                run.keys = run.keys[length:]
                runs[run.keys[0]] = run
            found += length
        if count:
            self._push(_Run(keys, 0, most, session))
            if len(sizes) > 2 * len(runs) + _SPARE_SLOTS:
                self._drop_empty_slots()
        return min(found, most)

    def _push(self, run: _Run) -> None:
        run.slot = len(self._sizes)
        if not run.slot % _GROUP:
            self._group_sizes.append(0)
        self._sizes.append(len(run.keys))
        self._group_sizes[-1] += len(run.keys)
        self._runs[run.keys[0]] = run

    def _drop_empty_slots(self) -> None:
        self._sizes, self._group_sizes = [], []
        for run in sorted(self._runs.values(), key=lambda run: run.slot):
            self._push(run)


class HitCurve:
    """The hits of several caches of equal size together. Capacities and hits are in blocks."""

    def __init__(self, stacks: list[Stack]) -> None:
        self._stacks = stacks
        self._corners = sorted(depth for stack in stacks for depth in stack.slopes)
        self.largest = self._corners[-1] if self._corners else 0
        """The capacity beyond which nothing is gained."""

    def hits(self, capacities: list[int]) -> list[int]:
        """`capacities` must ascend."""
        found: list[int] = []
        for start, end, hits, slope in self._pieces():
            while len(found) < len(capacities) and capacities[len(found)] <= end:
                found.append(hits + slope * (capacities[len(found)] - start))
            last = hits + slope * (end - start)
        return found + [last if self._corners else 0] * (len(capacities) - len(found))

    def capacity_for(self, wanted: int) -> int | None:
        for start, end, hits, slope in self._pieces():
            if slope and hits + slope * (end - start) >= wanted:
                return start + max(1, -((hits - wanted) // slope))
        return None

    def _pieces(self) -> Iterator[tuple[int, int, int, int]]:
        """The straight pieces of the curve: where each starts and ends, its hits at the start, and its slope."""
        start, hits, slope = -1, 0, 0
        for end in self._corners:
            if end != start:
                yield start, end, hits, slope
                hits += slope * (end - start)
                slope += sum([stack.slopes.get(end, 0) for stack in self._stacks])
                start = end
