"""The way of a KV block through the tiers, GPU to remote, and where it is broken."""

from msgspec import Struct

from kvdoctor.analysis.vitals import Fill
from kvdoctor.model import Certainty, Component, Finding, Outcome, Role
from kvdoctor.model.units import GIB, format_bytes
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.vllm.engine import Mode
from kvdoctor_tui.members import LINK_FAULTS, Member
from kvdoctor_tui.view import View

_STORES = (Role.STORE, Role.LEGACY_SERVER)
_STORE_PROTOCOLS = (Protocol.REDIS, Protocol.LEGACY, Protocol.HYPERPOD, Protocol.OTHER)
UNSEEN, _UNUSED = "not seen", "not used"


class Tier(Struct, kw_only=True):
    """Its text is safe to show."""

    title: str
    holder: Member | None = None
    place: str = ""
    share: float | None = None
    amount: str = UNSEEN
    hits: float | None = None
    fault: str = ""
    """Why nothing gets through to it."""


def cache_path(member: Member, view: View) -> list[Tier]:
    """Without the tiers that the stack is known to lack. Empty for a component that holds no KV blocks."""
    if member.component.role not in (Role.ENGINE, Role.MP_SERVER, *_STORES):
        return []
    engine, server, store = _chain(member, view)
    local = [_server_memory(server)] if server else _engine_tiers(engine, view)
    tiers = [_gpu(engine), *local, _remote(store, server or engine, view)]
    findings = [finding for each in (store, server, engine) if each for finding in each.findings]
    for tier in tiers:
        contact = tier.holder.component.contact if tier.holder else None
        if contact and contact.outcome is not Outcome.ANSWERED:
            tier.amount = "no answer"
            tier.fault = contact.outcome if contact.outcome is Outcome.REFUSED or not contact.named_by else ""
        tier.fault = next((each.check for each in findings if _breaks(each, tier)), tier.fault)
    if engine and (shares := engine.traffic.tier_shares):
        _show_shares(tiers, shares)
    return [tier for tier in tiers if tier.amount != _UNUSED or tier.fault]


def _show_shares(tiers: list[Tier], shares: dict[str, float]) -> None:
    """On one base, the engine's prompt tokens. Where the external tiers are counted as one, the first shows it."""
    external = next((tier for tier in tiers[1:] if tier.amount != _UNUSED), None)
    by_title = {"GPU": shares.get("gpu"), "CPU": shares.get("l1"), "REMOTE": shares.get("l2")}
    for tier in tiers:
        tier.hits = shares["external"] if tier is external and "external" in shares else by_title.get(tier.title)


def _breaks(finding: Finding, tier: Tier) -> bool:
    return finding.certainty is Certainty.OBSERVED and finding.check in LINK_FAULTS.get(tier.title, ())


def _chain(member: Member, view: View) -> tuple[Member | None, Member | None, Member | None]:
    """The engine, the MP server and the store that work with this member, itself among them."""
    scene = view.scene

    def beside(start: Member | None, *roles: Role) -> Member | None:
        if member.component.role in roles:
            return member
        if not start:
            return None
        ends = [end for route in scene.routes(start.component) for end, _ in route.ends]
        others = [*ends, *scene.clients(start.component), *scene.neighbours(start.component, *roles)]
        return next((view.members.get(other.name) for other in others if other.role in roles), None)

    in_process = member.component.role is Role.ENGINE and scene.engine(member.component).mode in (
        Mode.IN_PROCESS,
        Mode.NONE,
    )
    server = None if in_process else beside(member, Role.MP_SERVER)
    return beside(server or member, Role.ENGINE), server, beside(server or member, *_STORES)


def _gpu(engine: Member | None) -> Tier:
    if not engine:
        return Tier(title="GPU")
    usage = engine.vitals.kv_usage
    amount = UNSEEN if usage is None else "of the KV blocks"
    return Tier(title="GPU", holder=engine, place=engine.name, share=usage, amount=amount, hits=engine.hit_ratio("gpu"))


def _server_memory(server: Member) -> Tier:
    tier = Tier(title="CPU", holder=server, place=server.name, hits=server.hit_ratio("l1", "lmcache"))
    size = server.component.flag("l1-size-gb")
    return _filled(tier, server.vitals.tiers.get("l1"), size.number if size else None)


def _engine_tiers(engine: Member | None, view: View) -> list[Tier]:
    cpu, disk = Tier(title="CPU"), Tier(title="DISK")
    if not engine:
        return [cpu, disk]
    config = view.scene.in_process(engine.component)
    cpu.hits = engine.hit_ratio("lmcache", "external")
    for tier, switch in ((cpu, "local_cpu"), (disk, "local_disk")):
        size = config[f"max_{switch}_size"] if config else None
        _filled(tier, engine.vitals.tiers.get(tier.title.lower()), size.value if size and size.known else None)
        if _caches_nothing(engine.component, view) or (config and config[switch].known and not config[switch].value):
            tier.share, tier.amount = None, _UNUSED
    return [cpu, disk]


def _remote(store: Member | None, client: Member | None, view: View) -> Tier:
    tier = Tier(title="REMOTE", holder=store, hits=client.hit_ratio("l2") if client else None)
    if store:
        tier.place = store.name
        tier.hits = store.hit_ratio("store") if tier.hits is None else tier.hits
        return _filled(tier, store.vitals.tiers.get("store") or store.vitals.memory)
    if not client:
        return tier
    links = [route.link for route in view.scene.routes(client.component) if route.link.protocol in _STORE_PROTOCOLS]
    config = view.scene.in_process(client.component)
    if links:
        tier.place = view.redactor.text(f"{links[0].address.scheme}://{links[0].address}")
    elif (
        _caches_nothing(client.component, view)
        or _has_no_l2(client.component, view)
        or (config and config["remote_url"].known)
    ):
        tier.amount = _UNUSED
    return _filled(tier, client.vitals.tiers.get("l2"))


def _caches_nothing(component: Component, view: View) -> bool:
    return component.role is Role.ENGINE and view.scene.engine(component).mode is Mode.NONE


def _has_no_l2(server: Component, view: View) -> bool:
    return view.scene.metrics(server).value(lmcache.STATUS_L2_ADAPTERS) == 0


def _filled(tier: Tier, fill: Fill | None, declared_gib: float | None = None) -> Tier:
    if fill:
        tier.share = fill.share
        tier.amount = format_bytes(fill.used)
        if fill.limit:
            limit = format_bytes(fill.limit)
            tier.amount = f"{tier.amount.removesuffix(limit[limit.index(' ') :])} of {limit}"
    elif declared_gib:
        tier.amount = f"set to {format_bytes(declared_gib * GIB)}"
    return tier
