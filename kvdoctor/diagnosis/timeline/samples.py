"""A target's series, at each time of a recording."""

from collections.abc import Container

from kvdoctor.model.recording import Points, Target
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import series_names


def name_of(target: Target, meaning: Meaning) -> str:
    return next((name for name in series_names(meaning) if name in target.series), "")


def rises(points: Points, times: list[float], watched: Points, restarts: Container[int] = ()) -> list[float]:
    """By how much a counter rose since the time before. One that appears while its process is `watched` began at 0."""
    found: list[float] = []
    previous: float | None = None
    for index, time in enumerate(times):
        previous = 0.0 if index in restarts else previous
        value = points.get(time)
        found.append(0 if value is None or previous is None else value - previous if value >= previous else value)
        if value is not None or (previous is None and watched.get(time)):
            previous = value or 0
    return found


def scrape_time(target: Target, time: float) -> float:
    return target.scraped.get(time, time)
