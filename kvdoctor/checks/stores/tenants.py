"""Tenants, told apart by cache_salt, and their quotas on the L2 tier."""

import math
from urllib.parse import quote

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Role, Severity
from kvdoctor.model.units import GIB, format_bytes, listing
from kvdoctor.model.versions import within
from kvdoctor.products.addresses import coordinator_url
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.lmcache.tenants import Tenant, tenant_title, tenants, tenants_in
from kvdoctor.redaction.salts import is_digest

_KEEPERS = (Role.COORDINATOR, Role.MP_SERVER)


def _has_old_routes(component: Component) -> bool:
    page = component.pages.get("quota")
    old = within(component.version("lmcache"), last="0.5.0") or (page and page[-1].origin.source.endswith("/l2/status"))
    return component.role is Role.COORDINATOR and bool(old)


def _quota_route(component: Component, salt: str) -> str:
    """The server does not know the digest that stands for a secret salt."""
    name = "SALT" if is_digest(salt) else quote(salt or "_default", safe="")
    return f"PUT {'/l2' if _has_old_routes(component) else ''}/quota/{name}"


def _default_quota(component: Component) -> float | None:
    setting = component.flag("default-limit-gb")
    return setting.number * GIB if setting and setting.number is not None else None


def _evicted(component: Component) -> list[Tenant]:
    """The tenants that the log shows an eviction for, with their usage and quota at the time."""
    events = component.logged("tenant-evicted")
    return [
        Tenant(each.fields["salt"], float(each.fields["usage"]), float(each.fields["quota"]), each.evidence)
        for each in events
    ]


@check(
    "tenant-over-quota",
    title="A tenant uses more L2 than its quota",
    severity=Severity.WARNING,
    roles=_KEEPERS,
    needs="The quota reply of the coordinator or the MP server, or the coordinator's log.",
    why="Its oldest chunks are evicted every few seconds, so its hit rate falls while everyone else's stays.",
    remedy="Raise the tenant's quota, if its working set deserves it.",
    effects=(Effect.NO_HITS,),
)
def tenant_over_quota(component: Component, scene: Scene) -> Verdicts:
    now = {tenant.salt: tenant for tenant in tenants(component)}
    # Eviction brings usage down within seconds, so the earlier readings count too, against today's quota.
    readings = [tenant for scrape in component.pages.get("quota", []) for tenant in tenants_in(scrape)]
    logged = [tenant for tenant in _evicted(component) if tenant.quota]
    over: dict[str, list[tuple[Tenant, float]]] = {}
    for tenant in (*readings, *logged):
        quota = now[tenant.salt].quota if tenant.salt in now else tenant.quota
        quota = (
            quota if quota is not None else _default_quota(component) or (tenant.quota if tenant in logged else None)
        )
        if quota is not None and tenant.used > quota:
            over.setdefault(tenant.salt, []).append((tenant, quota))
    for salt, cases in over.items():
        tenant, quota = max(cases, key=lambda case: case[0].used)
        suggested = f"{math.ceil(tenant.used * 1.25 / GIB * 1000) / 1000:g}"
        yield Problem(
            summary=(
                f"{tenant_title(salt)} uses {format_bytes(tenant.used)} of L2 against a quota of "
                f"{format_bytes(quota)}, so its oldest chunks are evicted."
            ),
            fix=f'Raise its quota: {_quota_route(component, salt)} with {{"limit_gb": {suggested}}} or more.',
            certainty=Certainty.OBSERVED,
            evidence=[tenant.evidence, cases[-1][0].evidence],
            key=salt or "unsalted",
            changes=[Change(Action.SET_QUOTA, salt, suggested)],
        )


@check(
    "unregistered-tenant-wiped",
    title="Tenants without a quota lose all of their L2 data",
    severity=Severity.CRITICAL,
    roles=_KEEPERS,
    needs="The quota replies or the log of the coordinator, or the MP server's L2 policy.",
    why=(
        "A salt with no quota has a limit of 0 when default_limit_gb is 0, in coordinators 0.5.0 and 0.5.1, and "
        "under an MP server's IsolatedLRU. Unsalted traffic counts as such a salt."
    ),
    remedy="Give each salt a quota (`_default` is the empty one), or raise default_limit_gb.",
    effects=(Effect.NO_HITS,),
)
def tenant_wiped(component: Component, scene: Scene) -> Verdicts:
    listed = tenants(component)
    with_quota = {tenant.salt for tenant in listed if tenant.quota is not None}
    if component.role is Role.MP_SERVER:
        yield from _isolated_lru(component, with_quota, scene)
        return
    default, version = component.flag("default-limit-gb"), component.version("lmcache")
    logged = [tenant for tenant in _evicted(component) if not tenant.quota and tenant.salt not in with_quota]
    exposed = [tenant for tenant in listed if tenant.quota is None and tenant.used]
    allowlist = within(version, last="0.5.1") or _has_old_routes(component)
    if default and default.number != 0:
        return
    if not (logged or default or (allowlist and exposed)):
        return
    victims = {tenant.salt: tenant for tenant in (*exposed, *logged)}
    names = listing([tenant_title(salt) for salt in victims]) or "every salt without one"
    reason = (
        "this coordinator treats no quota as a quota of 0" if allowlist else "the default quota (default_limit_gb) is 0"
    )
    only_plans = within(version, last="0.4.7")
    yield Problem(
        summary=(
            f"All L2 data of {names} is {'marked for eviction' if only_plans else 'evicted'} for lack of a quota: "
            f"{reason}."
        ),
        fix=f"Give each a quota ({_quota_route(component, next(iter(victims), 'SALT'))})"
        + (
            ", or upgrade to LMCache 0.5.2."
            if allowlist
            else ", or set default_limit_gb to null or above 0 with PUT /quota/config."
        ),
        certainty=Certainty.OBSERVED if logged else Certainty.PREDICTED,
        evidence=[*evidence_for(default), *(tenant.evidence for tenant in victims.values())],
        # An allowlist may be what was meant, and 0.4.7 only logs its plans.
        severity=None if logged and not only_plans else Severity.WARNING,
    )


def _isolated_lru(server: Component, with_quota: set[str], scene: Scene) -> Verdicts:
    adapters = server.declared_flags("l2-adapter")
    policy = next(
        (each for each in (*adapters, server.flag("l2-eviction-policy")) if each and "IsolatedLRU" in each.value), None
    )
    if not policy:
        return
    salts = {sample.labels.get("cache_salt", "") for _, sample in scene.metrics(server).samples(lmcache.L2_COMPLETED)}
    victims = sorted(salts - with_quota) if "quota" in server.pages else None
    if victims != []:
        yield Problem(
            summary=(
                "The L2 tier uses IsolatedLRU, which evicts all data of a salt that has no quota: "
                f"{listing([tenant_title(salt) for salt in victims or []]) or 'unsalted traffic included'}."
            ),
            fix=(
                "Give each salt a quota with PUT /quota/SALT on the MP server (`_default` is the empty salt), again "
                "after each restart."
            ),
            certainty=predicted_if(bool(victims)),
            evidence=[policy.evidence],
        )


@check(
    "usage-reporting-off",
    title="The MP server does not report its L2 usage to the coordinator",
    severity=Severity.WARNING,
    roles=(Role.MP_SERVER,),
    needs="The MP server's command line or config reply.",
    why="The coordinator then shows a usage of 0 for every tenant, and enforces no quota.",
    remedy="Pass --coordinator-event-reporting (before LMCache 0.5.3: --coordinator-l2-event-reporting).",
)
def usage_reporting_off(component: Component, scene: Scene) -> Verdicts:
    url = coordinator_url(component)
    flags = [component.flag(name) for name in ("coordinator-event-reporting", "coordinator-l2-event-reporting")]
    variables = [component.variable(f"LMCACHE_COORDINATOR_{name}EVENT_REPORTING") for name in ("", "L2_")]
    stated = [setting for setting in (*flags, *variables) if setting]
    has_l2 = component.flag("l2-adapter") or component.integer_flag("l2-adapter-count")
    if not url or not has_l2 or any(each.enabled or not each.known for each in stated):
        return
    if not stated and not component.flags_complete:
        return
    old = within(component.version("lmcache"), last="0.5.2") or flags[1] is not None
    flag = "coordinator-l2-event-reporting" if old else "coordinator-event-reporting"
    readings = [tenants(each) for each in scene.neighbours(component, Role.COORDINATOR) if "quota" in each.pages]
    no_quotas = readings and not any(tenant.quota is not None for reading in readings for tenant in reading)
    yield Problem(
        summary=(
            f"The server is registered with {url.value} but does not report its L2 usage, so the coordinator sees 0 "
            "for every tenant and enforces no quota."
        ),
        fix=f"Pass --{flag} to `lmcache server`.",
        certainty=Certainty.PREDICTED,
        evidence=evidence_for(url, *stated),
        severity=Severity.INFO if no_quotas else None,
        changes=[Change(Action.SET_FLAG, flag, "true")],
    )
