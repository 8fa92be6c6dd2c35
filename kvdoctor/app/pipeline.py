"""The whole way from options to a report, in one call."""

import time

from msgspec.structs import replace

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.diagnosis import diagnose
from kvdoctor.diagnosis.coverage import overruled_versions
from kvdoctor.model import Report, Snapshot
from kvdoctor.model.options import Rules
from kvdoctor.model.versions import Version


def take_snapshot(options: Options, window: float = 0) -> Snapshot:
    with Observer(open_sources(options), options) as observer:
        snapshot = observer.observe_over(window)
    overruled = overruled_versions(snapshot.components, options.assumptions.versions)
    return replace(snapshot, gaps=[*overruled, *snapshot.gaps])


def check(options: Options, window: float = 0) -> Report:
    return report_on(take_snapshot(options, window), options.rules)


def report_on(snapshot: Snapshot, rules: Rules) -> Report:
    report = diagnose(snapshot, rules)
    return replace(report, time=report.time or time.time())


def upgrade(options: Options, targets: dict[str, Version]) -> Report:
    from kvdoctor.diagnosis.upgrade import diagnose_upgrade

    return diagnose_upgrade(take_snapshot(options), targets, options.rules)
