"""The fleet, one member for each component: its health, its vitals and their recent course."""

import time
from collections import defaultdict
from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.forecast import Forecast, forecast_usage
from kvdoctor.analysis.reuse import Trends
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.vitals import Vitals, vitals
from kvdoctor.analysis.workload_vitals import replica_vitals
from kvdoctor.model import Basis, Certainty, Component, Finding, Outcome, Report, Resource, Role, Severity, Usage
from kvdoctor.model.vitals import WorkloadVitals
from kvdoctor.redaction import Redactor

LINK_FAULTS = {
    "CPU": ("cache-degraded", "lmcache-init-failed", "mp-server-unreachable", "worker-not-registered"),
    "REMOTE": (
        "remote-store-unreachable",
        "redis-full-noeviction",
        "store-refuses-writes",
        "store-round-trip-failed",
        "l2-stores-failing",
        "legacy-client-stranded",
        "daemon-missing",
    ),
}
"""The checks whose findings say that nothing gets through to a tier."""
_CACHE_DOWN = frozenset(check for checks in LINK_FAULTS.values() for check in checks)
TREND_LENGTH = 30
Trend = tuple[float | None, ...]


class Health(StrEnum):
    """Worst first."""

    CRITICAL = "critical"
    WARNING = "warning"
    NO_DATA = "no data"
    STALE = "stale"
    UNSEEN = "unseen"
    """Nothing is wrong with what was read, but nothing shows how it behaves."""
    OK = "ok"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {health: rank for rank, health in enumerate(Health)}
_ROLE_RANKS = {role: rank for rank, role in enumerate(Role)}


class Gauge(Struct, frozen=True):
    """Something that can run out."""

    usage: Usage
    forecast: Forecast


class KnownSettings(Struct, frozen=True):
    component: Component
    time: float


class Member(Struct, frozen=True, kw_only=True):
    """Only `component`, `traffic` and `gauges` hold text that has not been redacted."""

    component: Component
    name: str
    health: Health
    reason: str
    findings: list[Finding]
    vitals: Vitals
    traffic: WorkloadVitals
    """Its own, and not its workload's."""
    gauges: list[Gauge]
    """The soonest to run out first."""
    hit_trend: Trend = ()
    memory_trend: Trend = ()
    last_settings: KnownSettings | None = None
    """For a server that has stopped answering: as it was when it last did."""

    @property
    def key(self) -> str:
        return self.component.name

    @property
    def words(self) -> str:
        return f"{self.name} {self.component.role} {self.health} {self.reason}"

    @property
    def seconds_left(self) -> float | None:
        """Until it runs out of memory, which a tenant that fills its quota does not bring about."""
        own = (gauge.forecast for gauge in self.gauges if gauge.usage.resource is not Resource.TENANT_QUOTA)
        return next((forecast.seconds_left for forecast in own if forecast.alarm), None)

    @property
    def hit_rate(self) -> float | None:
        """For an engine, the share of its prompt tokens from any tier. For a server or store, of what it is asked."""
        if self.traffic.tier_shares:
            return self.traffic.hit_rate
        return None if self.traffic.requests == 0 else self.hit_ratio("lmcache", "l1", "store")

    def hit_ratio(self, *tiers: str) -> float | None:
        """Of the first of these tiers that has had traffic."""
        return next((self.vitals.hits[tier].ratio for tier in tiers if tier in self.vitals.hits), None)


class Roster:
    """Remembers the last reading, for trends and for the members that a lost source takes with it."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self._pause = pause
        self._members: dict[str, Member] = {}
        self._given_by: dict[str, list[str]] = {}
        self._time = 0.0

    def update(self, scene: Scene, report: Report, redactor: Redactor) -> list[Member]:
        findings = defaultdict(list)
        for finding in report.findings:
            for name in finding.components:
                findings[name].append(finding)
        members, cut_off = {}, _without_cache(scene, findings, redactor)
        for component in filter(_is_member, scene.snapshot.components):
            self._pause()
            name = redactor.text(component.name)
            member = _member(component, name, findings[name], scene, redactor)
            if member.health is Health.OK and component.workload in cut_off:
                member = replace(member, health=Health.WARNING, reason=cut_off[component.workload])
            members[component.name] = self._continued(member)
        for source in scene.snapshot.sources:
            if source.up:
                self._given_by[source.name] = source.components
            else:
                gone = self._members.keys() & set(self._given_by.get(source.name, ())) - members.keys()
                members |= {name: _lost(self._members[name]) for name in gone}
        self._given_by = {source.name: self._given_by.get(source.name, []) for source in scene.snapshot.sources}
        self._members, self._time = members, scene.snapshot.time or time.time()
        return sorted(members.values(), key=_reading_order)

    def _continued(self, member: Member) -> Member:
        earlier = self._members.get(member.key, member)
        memory = member.vitals.memory.share if member.vitals.memory else None
        return replace(
            member,
            hit_trend=(*earlier.hit_trend, member.hit_rate)[-TREND_LENGTH:],
            memory_trend=(*earlier.memory_trend, memory)[-TREND_LENGTH:],
            last_settings=self._last_settings(earlier) if _is_silent(member.component) else None,
        )

    def _last_settings(self, earlier: Member) -> KnownSettings | None:
        return earlier.last_settings if _is_silent(earlier.component) else KnownSettings(earlier.component, self._time)


def _is_silent(component: Component) -> bool:
    return bool(component.contact and component.contact.outcome is not Outcome.ANSWERED)


def _without_cache(scene: Scene, findings: dict[str, list[Finding]], redactor: Redactor) -> dict[str, str]:
    """The engine workloads whose cache server or store is failing. Their own numbers may not show it yet."""
    return {
        engine.workload: f"its cache is down: {finding.check}"
        for component in scene.snapshot.components
        if component.role in (Role.MP_SERVER, Role.LEGACY_SERVER, Role.STORE)
        for finding in findings.get(redactor.text(component.name), ())
        if finding.check in _CACHE_DOWN and finding.certainty is Certainty.OBSERVED
        for engine in scene.once(Trends).engines(component)
    }


def _reading_order(member: Member) -> tuple[int, bool, int, str]:
    """The worst first, a cause before its symptoms, and then along the cache path."""
    only_symptoms = all(finding.caused_by or finding.severity is Severity.INFO for finding in member.findings)
    return member.health.rank, only_symptoms, _ROLE_RANKS[member.component.role], member.name


def _is_member(component: Component) -> bool:
    return component.basis is not Basis.CONTEXT and (component.role is not Role.UNKNOWN or bool(component.contact))


def _member(component: Component, name: str, findings: list[Finding], scene: Scene, redactor: Redactor) -> Member:
    health, reason = _health(component, findings, redactor)
    usages = [usage for usage in component.usage if usage.readings and usage.limit > 0]
    gauges = [Gauge(usage, forecast_usage(usage, scene.rules.horizon)) for usage in usages]
    gauges.sort(key=lambda gauge: (gauge.forecast.seconds_left is None, gauge.forecast.seconds_left))
    return Member(
        component=component,
        name=name,
        health=health,
        reason=reason,
        findings=findings,
        vitals=vitals(component, scene),
        traffic=replica_vitals(component, scene),
        gauges=gauges,
    )


def _health(component: Component, findings: list[Finding], redactor: Redactor) -> tuple[Health, str]:
    worst = max(findings, key=lambda finding: finding.severity.rank, default=None)
    if worst and worst.severity is not Severity.INFO:
        return Health(worst.severity), worst.check
    if component.contact and _is_silent(component):
        return Health.NO_DATA, redactor.text(component.contact.detail or component.contact.outcome)
    if component.pages or component.events or component.usage or component.machine:
        return Health.OK, ""
    return Health.UNSEEN, "no log or metrics"


def _lost(member: Member) -> Member:
    nothing = Vitals(hits={}, kv_usage=None, running=None, waiting=None, tiers={}, memory=None, unloaded_tokens=None)
    idle = WorkloadVitals(workload=member.traffic.workload, role=member.traffic.role)
    return replace(member, health=Health.NO_DATA, reason="its source is lost", vitals=nothing, traffic=idle, gauges=[])
