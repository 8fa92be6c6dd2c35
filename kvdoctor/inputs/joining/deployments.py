"""Telling the parts of one deployment from alternatives that lie side by side in a folder or a guide."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.model import Basis, Component, Platform, Role, Service, Snapshot
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.vllm.engine import EngineSettings
from kvdoctor.topology import Route, Topology

_HALVES = {"prefill": ("prefill", "kv_producer"), "decode": ("decode", "kv_consumer")}
_NAMED_IN_A_CLUSTER = (Platform.KUBERNETES, Platform.OPERATOR)
_Entries = dict[str, list[Component]]
"""Components by the entry point that starts them."""


class Layout(Struct, frozen=True, kw_only=True):
    """What is known of how the files were given."""

    guides: Collection[str] = ()
    in_repository: Collection[str] = ()
    is_one_deployment: bool = False
    """Whether the user named a handful of files."""


def alternatives(launches: list[Component], is_one: bool) -> set[str]:
    """The entry points that fill the same place as another. In one incident, only whole stacks can."""
    holders: dict[Hashable, list[str]] = defaultdict(list)
    for entry, components in _by_entry(each for each in launches if not each.instances).items():
        places: set[Hashable] = {"whole"} if _is_whole(components) else set()
        for engine in () if is_one else _engines(components):
            is_named = engine.platform in _NAMED_IN_A_CLUSTER
            places |= {engine.workload} if is_named else set()
            places |= {_half(engine)} if _half(engine) or not is_named else set()
        for place in places:
            holders[place].append(entry)
    return {entry for entries in holders.values() if len(entries) > 1 for entry in entries}


def separate(scope: str, joined: Snapshot, rivals: set[str], is_guide: bool) -> Snapshot:
    """An alternative that needs no other gets a scope of its own. The others stay, each as its own deployment.

    Entry points that an address joins are one deployment, and so are those that have no alternative.
    """
    entries = _by_entry(joined.components)
    topology = Topology(joined)
    routes = {entry: _routes(entries[entry], topology) for entry in entries if entry in rivals}
    named = Counter(name for entry in routes for name in {each.workload for each in _engines(entries[entry])})
    apart = [
        entry
        for entry in routes
        if _is_whole(entries[entry])
        or any(named[each.workload] > 1 for each in entries[entry])
        or not (any(map(_half, _engines(entries[entry]))) or (routes[entry] and not is_guide))
    ]
    result = Snapshot(services=list(joined.services))
    own = _services_by_file(joined.services)
    hosts = [each for each in joined.components if each.role is Role.HOST]
    lent: set[Component] = set()
    for entry in apart:
        reached = (each for route in routes[entry] for each in route.candidates if each.deployment not in rivals)
        borrowed = list(dict.fromkeys([*reached, *hosts]))
        lent.update(borrowed)
        services = [*own.get(entries[entry][0].origin.source, [])]
        services += [route.service for route in routes[entry] if route.service and route.service not in services]
        result.services += [replace(each, scope=entry) for each in services]
        result.components += [replace(each, scope=entry, deployment=entry) for each in (*entries[entry], *borrowed)]
    staying = {entry: entries[entry] for entry in entries.keys() - set(apart)}
    has_engine = any(each.basis is not Basis.CONTEXT for entry in staying.values() for each in _engines(entry))
    deployments = _joined_by_address({entry: routes[entry] for entry in routes if entry in staying}, staying)
    only = next(iter(entries)) if len(entries) == 1 else scope
    for each in joined.components:
        if each.deployment in staying and (has_engine or each not in lent):
            result.components.append(replace(each, deployment=deployments.get(each.deployment, only)))
    return result


def join_across_folders(snapshot: Snapshot) -> None:
    """An engine gets a copy of the server that it names by a Service, when just one other scope has such a Service."""
    by_name: dict[str, list[Service]] = defaultdict(list)
    for service in snapshot.services:
        by_name[service.name].append(service)
    if len({each.scope for each in snapshot.components}) < 2 or not by_name:
        return
    topology = Topology(snapshot)
    borrowed: dict[tuple[str, Component], str] = {}
    for client in snapshot.components:
        for route in (each for each in _routes([client], topology) if not each.service and not each.candidates):
            host = route.link.address.host
            scopes = {each.scope for each in by_name.get(host.partition(".")[0], ())}
            found = topology.service(replace(client, scope=scopes.pop()), host) if len(scopes) == 1 else None
            if found and (servers := [each for each in topology.behind(found) if each.role is not Role.ENGINE]):
                snapshot.services.append(replace(found, scope=client.scope))
                borrowed |= {(client.scope, each): client.deployment for each in servers}
    snapshot.components += [replace(each, scope=scope, deployment=name) for (scope, each), name in borrowed.items()]


def make_names_unique(components: list[Component]) -> None:
    """Workloads of one name in several deployments would be taken for replicas, so each is named after its own."""
    scopes: dict[str, set[str]] = defaultdict(set)
    sources: dict[str, set[str]] = defaultdict(set)
    for each in components:
        scopes[each.workload].add(each.scope)
        sources[each.workload].add(each.origin.source)
    for each in components:
        is_shared = len(sources[each.workload]) == 1 and each.role is not Role.ENGINE
        if len(scopes[each.workload]) > 1 and not is_shared:
            each.name, each.workload = f"{each.scope}:{each.name}", f"{each.scope}:{each.workload}"


def _by_entry(components: Iterable[Component]) -> _Entries:
    entries: _Entries = defaultdict(list)
    for component in components:
        entries[component.deployment].append(component)
    return entries


def _engines(components: list[Component]) -> list[Component]:
    return [each for each in components if each.role is Role.ENGINE]


def _is_whole(components: list[Component]) -> bool:
    """A release, or an entry point that starts an engine and what it works with."""
    engines = _engines(components)
    has_both_halves = {_half(each) for each in engines} >= set(_HALVES)
    is_release = any(each.platform is Platform.HELM for each in engines)
    return bool(engines) and (is_release or has_both_halves or len(engines) < len(components))


def _half(engine: Component) -> str:
    """`prefill`, `decode` or empty."""
    flags = (flag.value for flag in engine.flags if flag.name in ("disaggregation-mode", "kv-transfer-config"))
    for words in (" ".join(flags), f"{PurePath(engine.name).name} {engine.output}".lower()):
        halves = [half for half, signs in _HALVES.items() if any(sign in words for sign in signs)]
        if len(halves) == 1:
            return halves[0]
    return ""


def _routes(components: list[Component], topology: Topology) -> list[Route]:
    clients = (each for each in components if each.role in (Role.ENGINE, Role.MP_SERVER))
    return [route for each in clients for route in topology.routes(LMCacheConfig(EngineSettings(each)))]


def _services_by_file(services: list[Service]) -> dict[str, list[Service]]:
    by_file: dict[str, list[Service]] = defaultdict(list)
    for service in services:
        by_file[service.origin.source].append(service)
    return by_file


def _joined_by_address(routes: dict[str, list[Route]], entries: _Entries) -> dict[str, str]:
    """The deployment of each of these entry points, and of each that they reach."""
    parents: dict[str, str] = {}

    def root(entry: str) -> str:
        while parents.setdefault(entry, entry) != entry:
            entry = parents[entry]
        return entry

    first_clients: dict[str, str] = {}
    for entry, found in routes.items():
        for route in found:
            address = route.link.address
            # Every script has a loopback, so there the port must match too.
            servers = [end for end, _ in route.ends] if address.loopback else route.candidates
            reached = {each.deployment for each in servers if each.deployment in entries}
            if not address.loopback and route.link.setting.known:
                reached.add(first_clients.setdefault(str(address), entry))
            for other in sorted(reached):
                parents[root(entry)] = root(other)
    return {entry: root(entry) for entry in {*routes, *parents}}
