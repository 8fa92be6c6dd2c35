"""The whole way from options to a report, in one call."""

from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Report, Snapshot
from kvdoctor.observer import Observer
from kvdoctor.options import Options
from kvdoctor.sources import open_sources


def take_snapshot(options: Options, window: float = 0) -> Snapshot:
    with Observer(open_sources(options), options) as observer:
        return observer.observe_over(window)


def check(options: Options, window: float = 0) -> Report:
    return diagnose(take_snapshot(options, window), options)
