"""A cache of one size under vLLM's rules, for requests that run one at a time."""

from collections import OrderedDict

from kvdoctor.products.vllm.prefix_cache import RESERVED_BLOCKS
from kvdoctor.traffic.blocks import Keys, shared_length


class _Run:
    """Consecutive blocks that were freed together."""

    __slots__ = ("keys",)

    def __init__(self, keys: Keys) -> None:
        self.keys = keys


class Pool:
    """Blocks are freed tail first and reused oldest first, after any that hold nothing."""

    def __init__(self, blocks: int) -> None:
        self._usable = max(0, blocks - RESERVED_BLOCKS)
        self._held = 0
        self._queue: OrderedDict[_Run, None] = OrderedDict()
        self._runs: dict[int, _Run] = {}
        """By their first key."""
        self._copies: dict[int, list[_Run]] = {}
        """Blocks that were computed again while they were cached, oldest first. A lookup takes the oldest copy."""

    def use(self, keys: Keys, most: int, has_partial_block: bool) -> int:
        """Runs a request whose first `most` blocks may hit. Returns how many did."""
        hits = self._take(keys, most)
        kept = max(0, min(len(keys), self._usable - has_partial_block))
        self._held -= hits
        self._evict(self._held + kept + has_partial_block - self._usable)
        self._held += kept
        hits_kept = min(hits, kept)
        known = self._cached_until(keys, hits_kept, kept)
        if known == hits_kept:
            self._free(keys[:kept])
            return hits
        self._free(keys[known:kept])
        for position in reversed(range(hits_kept, known)):
            copy = _Run(keys[position : position + 1])
            self._copies.setdefault(keys[position], []).append(copy)
            self._queue[copy] = None
        self._free(keys[:hits_kept])
        return hits

    def _take(self, keys: Keys, most: int) -> int:
        found = 0
        while found < most and (run := self._runs.pop(keys[found], None) or self._take_copy(keys[found])):
            length = shared_length(run.keys, keys, found, most)
            if length < len(run.keys):
                run.keys = run.keys[length:]
                self._runs[run.keys[0]] = run
            else:
                del self._queue[run]
            found += length
        return found

    def _take_copy(self, key: int, copy: _Run | None = None) -> _Run | None:
        if not (copies := self._copies.get(key)):
            return None
        copy = copy or copies[0]
        copies.remove(copy)
        if not copies:
            del self._copies[key]
        return copy

    def _cached_until(self, keys: Keys, position: int, stop: int) -> int:
        while position < stop:
            if run := self._runs.get(keys[position]):
                position += shared_length(run.keys, keys, position, stop)
            elif keys[position] in self._copies:
                position += 1
            else:
                break
        return position

    def _evict(self, count: int) -> None:
        while count > 0 and self._queue:
            run = next(iter(self._queue))
            length = min(count, len(run.keys))
            if length < len(run.keys):
                del run.keys[-length:]
            else:
                del self._queue[run]
                if self._runs.get(run.keys[0]) is run:
                    del self._runs[run.keys[0]]
                else:
                    self._take_copy(run.keys[0], run)
            self._held -= length
            count -= length

    def _free(self, keys: Keys) -> None:
        if keys:
            run = self._runs[keys[0]] = _Run(keys)
            self._queue[run] = None
