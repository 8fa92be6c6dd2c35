"""What a component's counters did over time, in a few numbers for each interval."""

from collections.abc import Iterable

from msgspec import Struct, field


class Tally(Struct, frozen=True, omit_defaults=True):
    """By how much each counter rose, by its meaning."""

    counts: dict[str, float] = {}
    seconds: float = 0.0
    """0 where the time is unknown: between saved pages, or since the start."""

    def __getitem__(self, meaning: str) -> float:
        return self.counts.get(meaning, 0.0)

    def ratio(self, part: str, whole: str) -> float | None:
        count = self.counts.get(whole, 0.0)
        return self.counts.get(part, 0.0) / count if count > 0 else None

    def scaled(self, factor: float) -> "Tally":
        return Tally({meaning: count * factor for meaning, count in self.counts.items()}, self.seconds * factor)


def summed(tallies: Iterable[Tally]) -> Tally:
    """Of intervals that follow each other."""
    counts: dict[str, float] = {}
    seconds = 0.0
    for tally in tallies:
        seconds += tally.seconds
        for meaning, count in tally.counts.items():
            counts[meaning] = counts.get(meaning, 0.0) + count
    return Tally(counts, seconds)


def pooled(tallies: list[Tally]) -> Tally:
    """Of replicas over one interval."""
    return Tally(summed(tallies).counts, max((tally.seconds for tally in tallies), default=0.0))


class Noise(Struct, frozen=True):
    """How much a healthy hit rate varies, as multiples of the variance of one request that hits or misses."""

    per_request: float = 2.0
    """Above 1, since prompts differ in length and a session's requests hit or miss together."""
    per_interval: float = 0.0
    """What more requests in the same interval do not average out."""


class Trend(Struct, frozen=True, omit_defaults=True):
    baseline: Tally = field(default_factory=Tally)
    """What it did when it was well. At first, its totals since start."""
    recent: list[Tally] = []
    """The intervals since, oldest first. Older ones are merged, so there are few."""
    noise: Noise = field(default_factory=Noise)
    readings: int = 1
    suspect: bool = False
    """Whether the hit rate had fallen at the latest reading."""
    fallen_for: float | None = None
    """Seconds since a confirmed fall began. Meanwhile the baseline is frozen, and `recent` holds only the fall."""

    def last(self, seconds: float) -> list[Tally]:
        """The latest intervals that come nearest to so many seconds, or all of them for an unknown time."""
        covered = 0.0
        for index in reversed(range(len(self.recent) if seconds else 0)):
            if covered and covered + self.recent[index].seconds / 2 > seconds:
                return self.recent[index + 1 :]
            covered += self.recent[index].seconds
        return self.recent
