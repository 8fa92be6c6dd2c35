"""What a check may ask about the snapshot. Each answer is worked out once."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from kvdoctor.analysis.load import Load, loads
from kvdoctor.model import Component, Machine, Platform, Role, Snapshot
from kvdoctor.model.options import Rules, Thresholds
from kvdoctor.products.addresses import THIS_MACHINE, Link
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.registry import ProductMetrics
from kvdoctor.products.vllm.engine import EngineSettings, Mode
from kvdoctor.topology import Route, Topology, beside

T = TypeVar("T")


def _thresholds(snapshot: Snapshot, rules: Rules) -> Thresholds:
    """A bundle replays with its author's thresholds, unless the user has set any."""
    if not snapshot.thresholds or rules.thresholds != Thresholds():
        return rules.thresholds
    known = {name: value for name, value in snapshot.thresholds.items() if name in Thresholds.__struct_fields__}
    return replace(rules.thresholds, **known)


class Scene:
    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        self.snapshot = snapshot
        self.rules = rules
        self.thresholds = _thresholds(snapshot, rules)
        self.topology = Topology(snapshot)
        self.engine = cache(EngineSettings)
        self.metrics = cache(ProductMetrics)
        self.loads = cache(self._loads)
        self.config = cache(self._config)
        self.routes = cache(self._routes)
        self._results: dict[Callable[[Scene], Any], Any] = {}

    def once(self, work: "Callable[[Scene], T]") -> T:
        """The result of something that looks at every component, for the checks that each look at one."""
        if work not in self._results:
            self._results[work] = work(self)
        return cast(T, self._results[work])

    def in_process(self, component: Component) -> LMCacheConfig | None:
        """The LMCache configuration of an engine that reads it, or may do so."""
        return self.config(component) if self.engine(component).may_read_lmcache_config else None

    def link(self, component: Component, protocol: Protocol) -> Link | None:
        return next((route.link for route in self.routes(component) if route.link.protocol is protocol), None)

    def servers(self, component: Component, protocol: Protocol) -> list[Component]:
        """What the component's links of this protocol lead to."""
        return [end for route in self.routes(component) if route.link.protocol is protocol for end, _ in route.ends]

    def clients(self, server: Component) -> list[Component]:
        return self._clients.get(server, [])

    def neighbours(self, component: Component, *roles: Role) -> list[Component]:
        """The components of these roles that it is linked to, or is taken to be linked to."""
        workloads = sorted(self.related.get(component.workload, ()))
        return [other for workload in workloads for other in self.replicas[workload] if other.role in roles]

    def engine_in_mode(self, component: Component, mode: Mode) -> Component | None:
        """The first engine of that mode that may run beside it."""
        return next(beside(component, self._by_mode.get((component.scope, mode), [])), None)

    def machine(self, component: Component) -> Machine | None:
        """The machine that it runs on. A pod's node is not assumed to be the machine that a paste describes."""
        nodes = {instance.node for instance in component.instances}
        hosts = self.topology.in_scope(component, Role.HOST)
        # A live address, even on loopback, may lead to any machine.
        hosts = [host for host in hosts if component.process or host.network != THIS_MACHINE]
        named = [host for host in hosts if nodes.intersection(host.hostnames)]
        anonymous = [host for host in hosts if not host.hostnames or component.platform is not Platform.KUBERNETES]
        found = named or anonymous
        return found[0].machine if named or len(found) == 1 else None

    @cached_property
    def replicas(self) -> dict[str, list[Component]]:
        """Components by workload."""
        replicas = defaultdict(list)
        for component in self.snapshot.components:
            replicas[component.workload].append(component)
        return replicas

    @cached_property
    def related(self) -> dict[str, set[str]]:
        routes = ((component, route) for component in self.snapshot.components for route in self.routes(component))
        return self.topology.neighbours(routes)

    @cached_property
    def _clients(self) -> dict[Component, list[Component]]:
        clients = defaultdict(list)
        for component in self.snapshot.components:
            for server in {end: None for route in self.routes(component) for end, _ in route.ends}:
                clients[server].append(component)
        return clients

    @cached_property
    def _by_mode(self) -> dict[tuple[str, Mode], list[Component]]:
        engines = defaultdict(list)
        for component in self.snapshot.components:
            if component.role is Role.ENGINE:
                engines[component.scope, self.engine(component).mode].append(component)
        return engines

    def _loads(self, component: Component) -> list[Load]:
        return loads(component, self.metrics(component))

    def _config(self, component: Component) -> LMCacheConfig:
        return LMCacheConfig(self.engine(component))

    def _routes(self, component: Component) -> list[Route]:
        if component.role not in (Role.ENGINE, Role.MP_SERVER):
            return []
        return self.topology.routes(self.config(component))
