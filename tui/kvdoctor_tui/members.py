"""The fleet, one member for each component: its health, its vitals and their recent course."""

from collections import defaultdict
from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.effective.scene import Scene
from kvdoctor.effective.vitals import Vitals, vitals
from kvdoctor.forecast import Forecast, forecast_usage
from kvdoctor.model import Basis, Component, Finding, Outcome, Report, Resource, Role, Severity, Usage
from kvdoctor.redaction import Redactor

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


class Member(Struct, frozen=True, kw_only=True):
    """Only `component` and `gauges` hold text that has not been redacted."""

    component: Component
    name: str
    health: Health
    reason: str
    findings: list[Finding]
    vitals: Vitals
    gauges: list[Gauge]
    """The soonest to run out first."""
    hit_trend: Trend = ()
    memory_trend: Trend = ()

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

    def hit_ratio(self, *tiers: str) -> float | None:
        """Of the first of these tiers that has had traffic."""
        return next((self.vitals.hits[tier].ratio for tier in tiers if tier in self.vitals.hits), None)


class Roster:
    """Remembers the last reading, for trends and for the members that a lost source takes with it."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self._pause = pause
        self._members: dict[str, Member] = {}
        self._given_by: dict[str, list[str]] = {}

    def update(self, scene: Scene, report: Report, redactor: Redactor) -> list[Member]:
        findings = defaultdict(list)
        for finding in report.findings:
            for name in finding.components:
                findings[name].append(finding)
        members = {}
        for component in filter(_is_member, scene.snapshot.components):
            self._pause()
            name = redactor.text(component.name)
            members[component.name] = self._continued(_member(component, name, findings[name], scene, redactor))
        for source in scene.snapshot.sources:
            if source.up:
                self._given_by[source.name] = source.components
            else:
                gone = self._members.keys() & set(self._given_by.get(source.name, ())) - members.keys()
                members |= {name: _lost(self._members[name]) for name in gone}
        self._given_by = {source.name: self._given_by.get(source.name, []) for source in scene.snapshot.sources}
        self._members = members
        return sorted(members.values(), key=_reading_order)

    def _continued(self, member: Member) -> Member:
        earlier = self._members.get(member.key, member)
        hits = member.hit_ratio("external", "lmcache", "l1", "store", "gpu")
        memory = member.vitals.memory.share if member.vitals.memory else None
        return replace(
            member,
            hit_trend=(*earlier.hit_trend, hits)[-TREND_LENGTH:],
            memory_trend=(*earlier.memory_trend, memory)[-TREND_LENGTH:],
        )


def _reading_order(member: Member) -> tuple[int, bool, int, str]:
    """The worst first, a cause before its symptoms, and then along the cache path."""
    only_symptoms = all(finding.caused_by or finding.severity is Severity.INFO for finding in member.findings)
    return member.health.rank, only_symptoms, _ROLE_RANKS[member.component.role], member.name


def _is_member(component: Component) -> bool:
    return component.basis is not Basis.CONTEXT and (component.role is not Role.UNKNOWN or bool(component.contact))


def _member(component: Component, name: str, findings: list[Finding], scene: Scene, redactor: Redactor) -> Member:
    health, reason = _health(component, findings, redactor)
    usages = [usage for usage in component.usage if usage.readings and usage.limit > 0]
    gauges = [Gauge(usage, forecast_usage(usage, scene.options.horizon)) for usage in usages]
    gauges.sort(key=lambda gauge: (gauge.forecast.seconds_left is None, gauge.forecast.seconds_left))
    return Member(
        component=component,
        name=name,
        health=health,
        reason=reason,
        findings=findings,
        vitals=vitals(component, scene),
        gauges=gauges,
    )


def _health(component: Component, findings: list[Finding], redactor: Redactor) -> tuple[Health, str]:
    worst = max(findings, key=lambda finding: finding.severity.rank, default=None)
    if worst and worst.severity is not Severity.INFO:
        return Health(worst.severity), worst.check
    if component.contact and component.contact.outcome is not Outcome.ANSWERED:
        return Health.NO_DATA, redactor.text(component.contact.detail or component.contact.outcome)
    if component.pages or component.events or component.usage or component.machine:
        return Health.OK, ""
    return Health.UNSEEN, "no log or metrics"


def _lost(member: Member) -> Member:
    nothing = Vitals(hits={}, kv_usage=None, running=None, waiting=None, tiers={}, memory=None, unloaded_tokens=None)
    return replace(member, health=Health.NO_DATA, reason="its source is lost", vitals=nothing, gauges=[])
