"""Everything that the screens draw, worked out once for each reading and away from the screen's thread."""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.app.options import Options
from kvdoctor.app.tracking import CLEAR_RELAPSING_AFTER, Tracked, Tracker
from kvdoctor.model import Component, Finding, Report, Snapshot, Status
from kvdoctor.model.metrics import Metrics
from kvdoctor.output.stories import Story, stories
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.lmcache.tenants import Tenant, tenant_title, tenants
from kvdoctor.redaction import Redactor
from kvdoctor_tui.members import TREND_LENGTH, Health, Member, Roster, Trend
from kvdoctor_tui.timeline import Timeline

_MOST_SALTS = 200


def findings_of(story: Story) -> list[Finding]:
    return [story.root, *(finding for _, finding in story.consequences)]


class Tenancy(Struct, frozen=True):
    """One tenant on one server. Its text is safe to show."""

    key: str
    title: str
    server: str
    tenant: Tenant
    trend: Trend = ()
    looked_up: float | None = None
    """Tokens since start. Set for a tenant that is known only from its salt, and whose use is therefore unknown."""
    hit_rate: float | None = None

    @property
    def words(self) -> str:
        return f"{self.title} {self.server}"

    @property
    def share(self) -> float | None:
        """Of its quota. Anything stored under a quota of zero is over it."""
        if self.tenant.quota == 0:
            return float("inf") if self.tenant.used else 0
        return self.tenant.used / self.tenant.quota if self.tenant.quota else None


class View(Struct, frozen=True, kw_only=True):
    """Text taken from `scene` must go through `redactor`."""

    report: Report
    stories: list[Story]
    members: dict[str, Member]
    """By the component's name, worst first."""
    tenancies: list[Tenancy]
    timeline: Timeline
    scene: Scene
    redactor: Redactor
    live: bool
    time: float
    began: float
    """The time of the first reading."""
    opened: dict[str, float]
    stale_findings: frozenset[str]
    stale: bool = False

    def gone_stale(self) -> "View":
        """What was fine some time ago is no longer known to be."""
        members = {
            name: replace(member, health=Health.STALE) if member.health is Health.OK else member
            for name, member in self.members.items()
        }
        status = Status.UNKNOWN if self.report.status is Status.OK else self.report.status
        return replace(self, members=members, report=replace(self.report, status=status), stale=True)

    def affected(self, story: Story) -> list[Member]:
        names = {name for finding in findings_of(story) for name in finding.components}
        members = [member for member in self.members.values() if member.name in names]
        at_root = set(story.root.components)
        return sorted(members, key=lambda member: member.name not in at_root)


class Viewer:
    """Turns successive readings into views."""

    def __init__(self, options: Options, live: bool, pause: Callable[[], None] = lambda: None) -> None:
        self.timeline = Timeline()
        self._options = options
        self._live = live
        self._tracker = Tracker()
        self._roster = Roster(pause)
        self._tenant_trends: dict[str, Trend] = {}
        self._began: float | None = None

    def view(self, snapshot: Snapshot, report: Report) -> View:
        now = snapshot.time or time.time()
        scene, redactor = Scene(snapshot, self._options.rules), Redactor(snapshot)
        tracked = self._track(snapshot, report)
        self.timeline.update(snapshot, tracked, now, redactor)
        self._began = self._began or now
        return View(
            report=tracked.report,
            stories=stories(tracked.report),
            members={member.key: member for member in self._roster.update(scene, tracked.report, redactor)},
            tenancies=self._tenancies(snapshot, redactor),
            timeline=self.timeline,
            scene=scene,
            redactor=redactor,
            live=self._live,
            time=now,
            began=self._began,
            opened=tracked.opened,
            stale_findings=tracked.stale,
        )

    def _track(self, snapshot: Snapshot, report: Report) -> Tracked:
        # Files do not flap, so what a new reading of them shows counts at once.
        cycles = 1 if self._live or self._began is None else CLEAR_RELAPSING_AFTER
        states = [self._tracker.update(snapshot, report) for _ in range(cycles)]
        return replace(states[-1], transitions=[each for state in states for each in state.transitions])

    def _tenancies(self, snapshot: Snapshot, redactor: Redactor) -> list[Tenancy]:
        found = []
        for component in snapshot.components:
            for tenant in tenants(component):
                key, title = f"{component.name} {tenant.salt}", redactor.text(tenant_title(tenant.salt))
                tenancy = Tenancy(key, title, redactor.text(component.name), redactor.redact(tenant))
                found.append(replace(tenancy, trend=(*self._tenant_trends.get(key, ()), tenancy.share)[-TREND_LENGTH:]))
        if not found:
            found = [each for component in snapshot.components for each in _from_salts(component, redactor)]
        self._tenant_trends = {tenancy.key: tenancy.trend for tenancy in found}
        return sorted(
            found,
            key=lambda tenancy: (-(tenancy.share or 0), -(tenancy.looked_up or tenancy.tenant.used), tenancy.title),
        )


def _from_salts(server: Component, redactor: Redactor) -> Iterator[Tenancy]:
    """Where no quota is read, the MP server's lookups still name the tenants. A salt for each request makes many."""
    metrics = Metrics(server)
    asked, found = Counter[str](), Counter[str]()
    for counts, name in ((asked, lmcache.MP_LOOKED_UP_TOKENS), (found, lmcache.MP_FOUND_TOKENS)):
        for _, sample in metrics.samples(name):
            counts[sample.labels.get("cache_salt", "")] += int(sample.value)
    for salt, tokens in asked.most_common(_MOST_SALTS):
        tenant = Tenant(salt, 0, None, server.origin.shows("cache_salt"))
        title, name = redactor.text(tenant_title(salt)), redactor.text(server.name)
        rate = min(1.0, found[salt] / tokens) if tokens else None
        yield Tenancy(f"{server.name} {salt}", title, name, redactor.redact(tenant), looked_up=tokens, hit_rate=rate)
