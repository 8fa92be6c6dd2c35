"""From one cycle's snapshot and findings to series."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from kvdoctor.analysis.forecast import forecast_usage
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.vitals import vitals
from kvdoctor.analysis.workload_vitals import replica_vitals
from kvdoctor.app.tracking import Tracked
from kvdoctor.checks.memory.exhaustion import is_forecast_for
from kvdoctor.model import Component, Finding, Report, Role, Severity, Snapshot, Status
from kvdoctor.products.lmcache.tenants import tenants
from kvdoctor.redaction import Redactor
from kvdoctor_exporters import catalog
from kvdoctor_exporters.catalog import Metric, Page, Series

if TYPE_CHECKING:
    from kvdoctor.probes import ProbeResult

LONGEST_LABEL = 500


@runtime_checkable
class Probing(Protocol):
    """A source that makes round trips. The latest result of each is exported."""

    @property
    def results(self) -> Sequence["ProbeResult"]: ...

    def see(self, snapshot: Snapshot) -> None:
        """Take note of what there is to probe, and return at once."""


def finding_series(tracked: Tracked, announced: dict[str, Finding], workload: str) -> Iterator[Series]:
    """`announced` holds each finding as it opened: its text changes every cycle, and a label must not."""
    report = tracked.report
    yield from (Series(catalog.STATUS, status is report.status, (status,)) for status in Status)
    yield Series(catalog.NOT_CHECKED, len(report.not_checked))
    # What pages comes first, so that the cap drops it last.
    for finding in sorted(report.findings, key=lambda each: (each.caused_by is not None, -each.severity.rank)):
        check, who = finding.check, (finding.subject, workload or finding.workload)
        root = "false" if finding.caused_by else "true"
        yield Series(catalog.FINDING, 1, (check, finding.severity, *who, root))
        yield Series(catalog.FINDING_OPENED, tracked.opened[finding.id], (check, *who))
        if finding.id in tracked.stale:
            yield Series(catalog.FINDING_STALE, 1, (check, *who))
        if finding.severity is not Severity.INFO:
            first = announced[finding.id]
            yield Series(catalog.FINDING_INFO, 1, (check, finding.severity, who[1], root, first.summary, first.fix))
    # In reading order, each root is followed by its symptoms.
    for finding in report.findings:
        if not finding.caused_by:
            cause = (finding.check, workload or finding.workload)
        else:
            yield Series(catalog.FINDING_SYMPTOM, 1, (*cause, finding.check))


def source_series(snapshot: Snapshot) -> Iterator[Series]:
    for source in sorted(snapshot.sources, key=lambda each: each.up):
        yield Series(catalog.SOURCE_UP, source.up, (source.name,))
        yield Series(catalog.SOURCE_DURATION, source.seconds, (source.name,))


def vitals_series(report: Report, workload: str) -> Iterator[Series]:
    """Totals since start are left out: on a chart they would pass for the present."""
    for each in report.vitals:
        if each.seconds and each.role == Role.ENGINE:
            name = workload or each.workload
            figures = {
                catalog.REQUEST_RATE: each.requests_per_second,
                catalog.FIRST_TOKEN: each.first_token_seconds,
                catalog.BASELINE: each.baseline_hit_rate,
            }
            yield from (Series(metric, value, (name,)) for metric, value in figures.items() if value is not None)
            yield from (Series(catalog.SERVED, share, (name, tier)) for tier, share in each.tier_shares.items())


def component_series(component: Component, scene: Scene, workload: str) -> Iterator[Series]:
    who = (component.name, workload or component.workload)

    def known(metric: Metric, value: float | None, *labels: str) -> list[Series]:
        return [] if value is None else [Series(metric, value, (*who, *labels))]

    signs = vitals(component, scene)
    for tier, hits in signs.hits.items():
        yield from known(catalog.HIT_RATIO, hits.ratio, tier, "recent" if hits.recent else "since_start")
    yield from known(catalog.RECOMPUTED, signs.unloaded_tokens)
    if signs.tiers:
        yield from known(catalog.EVICTIONS, replica_vitals(component, scene).evictions_per_second)
    yield from known(catalog.KV_USAGE, signs.kv_usage)
    yield from known(catalog.REQUESTS, signs.running, "running")
    yield from known(catalog.REQUESTS, signs.waiting, "waiting")
    for tier, fill in signs.tiers.items():
        yield from known(catalog.TIER_USED, fill.used, tier)
        yield from known(catalog.TIER_LIMIT, fill.limit, tier)
    for tenant in sorted(tenants(component), key=lambda each: -each.used):
        yield from known(catalog.TENANT_USED, tenant.used, tenant.salt or "(unsalted)")
        yield from known(catalog.TENANT_QUOTA, tenant.quota, tenant.salt or "(unsalted)")
    if signs.memory and not component.usage:
        yield from known(catalog.MEMORY_USED, signs.memory.used, "process_memory", "")
        yield from known(catalog.MEMORY_LIMIT, signs.memory.limit, "process_memory", "")
    for usage in component.usage:
        if usage.readings:
            yield from known(catalog.MEMORY_USED, usage.readings[-1].used, usage.resource, usage.name)
            yield from known(catalog.MEMORY_LIMIT, usage.limit or None, usage.resource, usage.name)
            if is_forecast_for(usage, component, scene):
                left = forecast_usage(usage, scene.rules.horizon).seconds_left
                yield from known(catalog.EXHAUSTION, left, usage.resource, usage.name)


def probe_series(result: "ProbeResult") -> Iterator[Series]:
    # A round trip that proved nothing has neither passed nor failed.
    if result.passed or result.failed:
        yield Series(catalog.PROBE_SUCCESS, result.passed, (result.probe, result.subject))
    for leg in result.legs:
        for metric, value in ((catalog.PROBE_DURATION, leg.seconds), (catalog.PROBE_THROUGHPUT, leg.bytes_per_second)):
            if value is not None:
                yield Series(metric, value, (result.probe, result.subject, leg.name))


def to_page(series: Iterable[Series], redactor: Redactor, most: int) -> Page:
    """The first `most` series of each metric. Of those that end up with the same labels, the first stands."""
    page: Page = {}
    safe: dict[str, str] = {}
    dropped = 0
    for each in series:
        samples = page.setdefault(each.metric, {})
        if len(samples) >= most:
            dropped += 1
            continue
        for text in each.labels:
            if text not in safe:
                safe[text] = redactor.text(str(text))[:LONGEST_LABEL]
        samples.setdefault(tuple(safe[text] for text in each.labels), float(each.value))
    page[catalog.DROPPED] = {(): dropped}
    return page
