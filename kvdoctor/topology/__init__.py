"""Which components an address leads to, and which can therefore affect one another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from kvdoctor.model import UNKNOWN, Basis, Component, Platform, Role, Service, Snapshot
from kvdoctor.products.addresses import Link, Listener, find_links, find_listeners
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import LMCacheConfig


class Route(Struct, frozen=True):
    """Where a link ends, as far as the inputs show."""

    link: Link
    service: Service | None
    candidates: list[Component]
    """What runs at that host, whatever it listens on."""
    ends: list[tuple[Component, Listener | None]]
    """Those of them that listen on the port. The listener is None for one known only by its address."""


def coexist(first: Component, second: Component) -> bool:
    """False for two arms of one script, or two profiles of a Compose project, of which only one ever runs."""
    if first.platform is second.platform is Platform.DOCKER and not (first.scenario and second.scenario):
        return True
    return first.origin.source != second.origin.source or first.scenario == second.scenario


def beside(component: Component, others: Iterable[Component]) -> Iterator[Component]:
    """Those of them that may run at the same time as it."""
    return (other for other in others if other is not component and coexist(component, other))


def run_together(first: Component, second: Component) -> bool:
    """A script that starts one program twice on the same GPUs or port is running one after the other."""
    if first.instances or second.instances:
        return first.platform is not Platform.PROCESS and first.workload != second.workload
    if first.role is not second.role or first.platform is not Platform.PROCESS:
        return True
    if first.stops_before != second.stops_before:
        return False
    if first.role is Role.MP_SERVER:
        return first.integer_flag("port", 5555) != second.integer_flag("port", 5555)
    gpus = [each.variable("CUDA_VISIBLE_DEVICES") for each in (first, second)]
    return len({each.value for each in gpus if each}) == 2


class Topology:
    def __init__(self, snapshot: Snapshot) -> None:
        self._services: dict[tuple[str, str], list[Service]] = defaultdict(list)
        self._by_scope: dict[str, list[Component]] = defaultdict(list)
        self._by_network: dict[tuple[str, str], list[Component]] = defaultdict(list)
        self._by_host: dict[str, list[Component]] = defaultdict(list)
        self._by_label: dict[tuple[str, str, str], list[Component]] = defaultdict(list)
        self._components = snapshot.components
        self._listeners: dict[Component, list[Listener]] = {}
        for service in snapshot.services:
            self._services[service.scope, service.name].append(service)
        for component in snapshot.components:
            self._by_scope[component.scope].append(component)
            if component.network:
                self._by_network[component.scope, component.network].append(component)
            bound = [flag.value for flag in component.flags if flag.name in ("host", "bind")]
            for host in {*component.hostnames, *bound, *(instance.address for instance in component.instances)}:
                self._by_host[host].append(component)
            for key, value in component.labels.items():
                self._by_label[component.scope, key, value].append(component)

    def listeners(self, component: Component) -> list[Listener]:
        if component not in self._listeners:
            self._listeners[component] = list(find_listeners(component))
        return self._listeners[component]

    def in_scope(self, component: Component, *roles: Role) -> list[Component]:
        """The other components of these roles that may run at the same time."""
        return list(self.each_in_scope(component, *roles))

    def each_in_scope(self, component: Component, *roles: Role) -> Iterator[Component]:
        """For a question that the first of thousands can answer."""
        found = (other for role in roles for other in self._by_role.get((component.scope, role), []))
        return beside(component, found)

    def on_network(self, component: Component) -> list[Component]:
        """The other components with which it certainly shares ports and loopback."""
        return [
            other for other in self._by_network.get((component.scope, component.network), []) if other is not component
        ]

    def behind(self, service: Service) -> list[Component]:
        if not service.selector:
            return []
        fewest = min((self._by_label.get((service.scope, *pair), []) for pair in service.selector.items()), key=len)
        return [
            component
            for component in fewest
            if service.selector.items() <= component.labels.items()
            and same_namespace(component.namespace, service.namespace)
        ]

    def routes(self, config: LMCacheConfig) -> list[Route]:
        """Where each address leads that an engine or an MP server connects to."""
        return [self._route(config.engine.component, link) for link in find_links(config.engine, config)]

    def _route(self, component: Component, link: Link) -> Route:
        service = self.service(component, link.address.host)
        candidates = self.behind(service) if service else self._at_host(component, link)
        if not service and not candidates and not link.address.loopback and link.protocol is Protocol.MP:
            # It is usually named by the node's address, which no file holds.
            servers = self.in_scope(component, Role.MP_SERVER)
            candidates = [
                each for each in servers if any(found.port == link.address.port for found in self.listeners(each))
            ]
        ends: list[tuple[Component, Listener | None]] = []
        for candidate in candidates:
            port = _target_port(service, link.address.port, candidate) if service else link.address.port
            ends += [(candidate, listener) for listener in self.listeners(candidate) if listener.port == port]
            if candidate.contact and candidate.contact.address.endswith(f":{port}"):
                ends.append((candidate, None))
        return Route(link, service, candidates, ends)

    def neighbours(self, routes: Iterable[tuple[Component, Route]]) -> dict[str, set[str]]:
        """For each workload, the other workloads whose faults can show in it."""
        pairs = [(start, end) for start, route in routes for end in _reached(route)]
        for component in self._components:
            kind = (component.role, component.program)
            pairs += [(component, other) for other in self.on_network(component) if (other.role, other.program) != kind]
            if component.basis is Basis.SIGNALS or component.role is Role.HOST:
                # Its settings are unknown, so it is taken to use the only store, server or engine that there is.
                pairs += [(component, other) for other in self._only_of_their_kind(component)]
            if component.events and component.flag("disaggregation-mode"):
                # The two sides find each other at run time, so no setting links them.
                sides = self.each_in_scope(component, Role.ENGINE)
                pairs += [(component, other) for other in sides if other.flag("disaggregation-mode")]
        related: dict[str, set[str]] = defaultdict(set)
        for first, second in pairs:
            related[first.workload].add(second.workload)
            related[second.workload].add(first.workload)
        return related

    @cached_property
    def _by_role(self) -> dict[tuple[str, Role], list[Component]]:
        by_role = defaultdict(list)
        for component in self._components:
            by_role[component.scope, component.role].append(component)
        return by_role

    @cached_property
    def _kinds(self) -> dict[tuple[Role, str, bool], dict[str, dict[str, Component]]]:
        """Workloads by scope, for each kind of component. A live one and one from a file may be the same thing."""
        kinds: dict[tuple[Role, str, bool], dict[str, dict[str, Component]]] = defaultdict(lambda: defaultdict(dict))
        for component in self._components:
            kinds[component.role, component.program, bool(component.contact)][component.scope][component.workload] = (
                component
            )
        return kinds

    def _only_of_their_kind(self, component: Component) -> Iterable[Component]:
        for (_, _, live), scopes in self._kinds.items():
            crosses_to_live = len(scopes) == 1 and live != bool(component.contact)
            workloads = scopes.get(component.scope) or (next(iter(scopes.values())) if crosses_to_live else {})
            if len(workloads) == 1:
                yield from workloads.values()

    def service(self, component: Component, host: str) -> Service | None:
        name, _, rest = host.partition(".")
        namespace, _, suffix = rest.partition(".")
        if suffix and not suffix.startswith("svc"):
            return None
        services = self._services.get((component.scope, name), [])
        return next(
            (service for service in services if same_namespace(service.namespace, namespace or component.namespace)),
            None,
        )

    def _at_host(self, component: Component, link: Link) -> list[Component]:
        host = link.address.host
        if not host or UNKNOWN in host:
            return []
        if link.address.loopback or host == "0.0.0.0":
            found = self.on_network(component)
            if _on_host_network(component):
                in_scope = self._by_scope[component.scope]
                found += [other for other in in_scope if _on_host_network(other) and other not in found]
        else:
            found = [other for other in self._by_host.get(host, []) if other.scope == component.scope or other.contact]
        return list(beside(component, found))


def same_namespace(first: str, second: str) -> bool:
    """A manifest that names no namespace may be applied to any."""
    return not first or not second or first == second


def _on_host_network(component: Component) -> bool:
    return component.platform is Platform.PROCESS or component.container.host_network or component.contact is not None


def _target_port(service: Service, port: int | None, component: Component) -> int | None:
    if service.headless:
        return port
    target = next((entry.target for entry in service.ports if entry.port == port), "")
    return int(target) if target.isdecimal() else component.container.ports.get(target)


def _reached(route: Route) -> list[Component]:
    return [end for end, _ in route.ends] or (route.candidates if route.service else [])
