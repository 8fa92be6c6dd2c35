"""Reading a component's numbers: gauges as they are now, counters over a window."""

from msgspec import Struct

from kvdoctor.model import Component, Evidence, Origin, Sample, Scrape
from kvdoctor.model.units import format_duration

START_TOLERANCE = 2
"""Seconds by which two readings of one process may differ on when it started."""


def matching(scrape: Scrape, name: str, labels: dict[str, str]) -> list[Sample]:
    samples = scrape.series.get(name, [])
    return [sample for sample in samples if labels.items() <= sample.labels.items()] if labels else samples


def total(scrape: Scrape, name: str, **labels: str) -> float:
    samples = matching(scrape, name, labels) if labels else scrape.series.get(name, ())
    return samples[0].value if len(samples) == 1 else sum([sample.value for sample in samples])


def same_process(earlier: Scrape, later: Scrape) -> bool:
    """Whether `later` continues `earlier`: the same start time, and no counter fell."""
    if earlier.started and later.started and abs(earlier.started - later.started) > START_TOLERANCE:
        return False
    counters = (name for name in earlier.series if name.endswith("_total") and name in later.series)
    return all(total(later, name) >= total(earlier, name) for name in counters)


def sample_evidence(origin: Origin, name: str, sample: Sample, *labels: str) -> Evidence:
    shown = ",".join(f'{label}="{sample.labels[label]}"' for label in labels if label in sample.labels)
    return Evidence(origin.source, sample.line, f"{name}{f'{{{shown}}}' if shown else ''} {sample.value:.12g}")


class Window(Struct, frozen=True):
    """The counters of one page between two readings, or since the process started."""

    first: Scrape | None
    last: Scrape

    def increase(self, name: str, **labels: str) -> float:
        """Zero for an absent counter, since some appear only at their first event."""
        return total(self.last, name, **labels) - (total(self.first, name, **labels) if self.first else 0)

    @property
    def seconds(self) -> float | None:
        if self.first and self.first.time and self.last.time:
            return self.last.time - self.first.time
        return None

    @property
    def period(self) -> str:
        if not self.first:
            return "since start"
        return f"in the last {format_duration(self.seconds)}" if self.seconds else "between the samples"

    def evidence(self, name: str, **labels: str) -> Evidence:
        samples = matching(self.last, name, labels)
        text = f"{name} rose by {self.increase(name, **labels):.12g} {self.period}"
        return Evidence(self.last.origin.source, samples[0].line if samples else None, text)


class Metrics:
    """A series is read from the first page that has it, since vLLM's page repeats those of LMCache's workers."""

    def __init__(self, component: Component) -> None:
        self._pages = [scrapes for scrapes in component.pages.values() if scrapes]

    def history(self, name: str) -> list[Scrape]:
        """The readings, oldest first, of the page that has this series now."""
        for scrapes in self._pages:  # Checks ask this a hundred times for each component, so no generator.
            if name in scrapes[-1].series:
                return scrapes
        return []

    def has(self, name: str) -> bool:
        return bool(self.history(name))

    def value(self, name: str, **labels: str) -> float | None:
        """The latest sum over the matching samples, or None when there are none."""
        history = self.history(name)
        samples = matching(history[-1], name, labels) if history else []
        return sum(sample.value for sample in samples) if samples else None

    def samples(self, name: str, **labels: str) -> list[tuple[Origin, Sample]]:
        """The latest samples on every page."""
        return [(page[-1].origin, sample) for page in self._pages for sample in matching(page[-1], name, labels)]

    def evidence(self, name: str, **labels: str) -> list[Evidence]:
        return [sample_evidence(origin, name, sample, *labels) for origin, sample in self.samples(name, **labels)[:1]]

    def window(self, counter: str, at_least: float = 1, **labels: str) -> Window | None:
        """The shortest recent window in which a counter rose by `at_least`; else since start; else None."""
        history = self.history(counter)
        if not history:
            return None
        now = total(history[-1], counter, **labels)
        for first in reversed(history[:-1]):
            if now - total(first, counter, **labels) >= at_least:
                return Window(first, history[-1])
        return Window(None, history[-1]) if now >= at_least else None

    def still(self, name: str, **labels: str) -> bool:
        """Whether there are several readings, and the counter is the same in all: what it counted is over."""
        history = self.history(name)
        return len(history) > 1 and not Window(history[0], history[-1]).increase(name, **labels)

    def recent(self, name: str) -> Window | None:
        """The last two readings of the page that has this series."""
        history = self.history(name)
        return Window(history[-2], history[-1]) if len(history) > 1 else None
