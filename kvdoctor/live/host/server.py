"""One server process, from when it is found until it ends."""

import socket
import time
from functools import partial

from msgspec.structs import replace

from kvdoctor.live.host.background import Background
from kvdoctor.live.host.caps import worker_tier_size
from kvdoctor.live.host.cgroups import find_cgroup
from kvdoctor.live.host.discovery import Found
from kvdoctor.live.host.endpoints import Endpoint, main_endpoint, worker_endpoints
from kvdoctor.live.host.launches import AS_ITS_USER, describe, installed_versions
from kvdoctor.live.host.machine import amount
from kvdoctor.live.host.procfs import Proc
from kvdoctor.live.host.scrapes import Scraper
from kvdoctor.live.host.sockets import Sockets, read_sockets
from kvdoctor.live.host.tiers import Tiers, read_tiers
from kvdoctor.model import Component, Container, Gap, Origin, Reading, Resource, Role, Snapshot, Usage
from kvdoctor.model.machine import Process
from kvdoctor.model.metrics import Metrics
from kvdoctor.model.options import Access, HostRoots
from kvdoctor.products.addresses import THIS_MACHINE, Address
from kvdoctor.products.lmcache import series as lmcache

_SURVEY_SECONDS = 30
"""How often the ports and the cgroup of a server that has started are looked up again."""
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_TIER_FULL = 0.95
"""A disk tier this full evicts, so whatever still grows is something else."""
_WITH_TIERS = (Role.ENGINE, Role.MP_SERVER)


class Server:
    def __init__(
        self,
        found: Found,
        proc: Proc,
        roots: HostRoots,
        access: Access,
        assumed_versions: dict[str, str],
        named: dict[str, Address],
    ) -> None:
        """`named` holds the addresses that the user gave, by the names of their sources."""
        self.found = found
        self._proc = proc
        self._access = access
        self._cgroup_root = roots.cgroup
        self._assumed_versions = assumed_versions
        self._named = named
        environment = proc.environment(found.pid)
        self.launch, self._launch_gaps = describe(found, environment, proc)
        self._search_path = {"PYTHONPATH": (environment or {}).get("PYTHONPATH", "")}
        self._scrapers: dict[str, Scraper] = {}
        self._tiers: Background[Tiers] = Background(
            partial(read_tiers, self.launch, found.pid, proc, roots.shm, access), access.timeout
        )
        self._survey()

    def begin(self, found: Found) -> None:
        """Start the readings that take time."""
        self.found = found
        if self._starting or time.monotonic() - self._surveyed_at >= _SURVEY_SECONDS:
            self._survey()
        for scraper in self._scrapers.values():
            scraper.begin()
        if self.launch.role in _WITH_TIERS:
            self._tiers.begin()

    def finish(self, snapshot: Snapshot, machine_memory: float | None) -> Component:
        component = replace(self.launch, container=Container(), usage=[])
        gaps = [*self._launch_gaps, *self._survey_gaps]
        for url, scraper in self._scrapers.items():
            scraper.merge_into(component, snapshot, is_main=url == self._main_url)
        resident = sum(map(self._proc.private_memory, self.found.family))
        stopped = any(map(self._proc.is_stopped, self.found.family))
        component.process = Process(self.found.pid, resident, stopped=stopped)
        self._add_cgroup(component, component.process, machine_memory, gaps)
        if component.role in _WITH_TIERS:
            self._add_tiers(component, component.process, gaps)
        snapshot.gaps += [Gap(f"{gap.what} of {component.name}", gap.why) for gap in gaps]
        return component

    def answers_at(self, address: Address) -> bool:
        ports = self._ports if self._sockets.own_ports is None else self._ports | self._sockets.bound.keys()
        if address.port not in ports:
            return False
        bound = self._sockets.bound.get(address.port or 0, "0.0.0.0")
        if self._sockets.network != THIS_MACHINE:
            return address.host in self._sockets.addresses
        if bound in ("0.0.0.0", "::"):
            return address.host in (*_LOOPBACK_NAMES, *self.launch.hostnames)
        return address.host == bound or (address.host in _LOOPBACK_NAMES and bound in _LOOPBACK_NAMES)

    def oom_kills(self) -> int | None:
        return self._cgroup.oom_kills() if self._cgroup else None

    def close(self) -> None:
        for scraper in self._scrapers.values():
            scraper.close()

    def _survey(self) -> None:
        launch, pid = self.launch, self.found.pid
        self._surveyed_at = time.monotonic()
        self._survey_gaps: list[Gap] = []
        self._cgroup = find_cgroup(pid, self._proc, self._cgroup_root)
        self._sockets: Sockets = read_sockets(self.found, self._proc)
        launch.network = self._sockets.network
        launch.hostnames = [*self._sockets.addresses]
        if launch.network == THIS_MACHINE:
            launch.hostnames.append(socket.gethostname().lower())
        if not launch.versions and launch.role is not Role.STORE:
            launch.versions = installed_versions(pid, self._search_path, self._proc, self._assumed_versions)
        main = main_endpoint(launch, self._sockets)
        endpoints = [*([main] if main else []), *worker_endpoints(launch, self._sockets)]
        self._ports: set[int] = {endpoint.port for endpoint in endpoints}
        self._starting: bool = main is not None and main.port not in self._sockets.bound
        launch.name = launch.workload = self._name(main)
        self._main_url = self._url(main) if main else None
        urls = [self._main_url, *map(self._url, endpoints[1:] if main else endpoints)]
        self._scrape(list(filter(None, urls)))
        if not endpoints and launch.role is not Role.DAEMON:
            self._survey_gaps.append(Gap("metrics", "its command line names no port to ask; pass --url"))

    def _name(self, main: Endpoint | None) -> str:
        """It holds no pid where there is a port, so that it outlasts a restart."""
        launch = self.launch
        program = f"lmcache-{launch.role}" if launch.program == "lmcache" else launch.program
        if not main:
            return f"{program}/{self.found.pid}"
        host = self._sockets.host_for(main.port) or self._sockets.network
        return self._named_as(main.port) or f"{program}/{Address('', host, main.port)}"

    def _named_as(self, port: int) -> str | None:
        named = self._named.items()
        return next((name for name, address in named if address.port == port and self.answers_at(address)), None)

    def _url(self, endpoint: Endpoint) -> str | None:
        """None for one that cannot be reached, or that is read as a --url, with the user's credentials."""
        host = self._sockets.host_for(endpoint.port)
        if self._named_as(endpoint.port):
            return None
        if endpoint.port not in self._sockets.bound:
            self._survey_gaps.append(Gap("metrics", f"it is not listening on port {endpoint.port} yet"))
        elif not host:
            self._survey_gaps.append(Gap("metrics", f"port {endpoint.port} is private to its network namespace"))
        else:
            return f"{endpoint.scheme}://{Address('', host, endpoint.port)}"
        return None

    def _scrape(self, urls: list[str]) -> None:
        for url in self._scrapers.keys() - set(urls):
            self._scrapers.pop(url).close()
        self._scrapers = {url: self._scrapers.get(url) or Scraper(url, self.launch.name, self._access) for url in urls}

    def _add_cgroup(self, component: Component, process: Process, machine: float | None, gaps: list[Gap]) -> None:
        process.cgroup = cgroup = self._cgroup.read() if self._cgroup else None
        if not cgroup:
            why = f"its memory cgroup is not visible; {AS_ITS_USER}, or mount the host's and pass --cgroup-root"
            gaps.append(Gap("memory limit", why))
        elif cgroup.limit and (not machine or cgroup.limit < machine):
            origin, reading = Origin(cgroup.path), Reading(time.time(), cgroup.anonymous + cgroup.shared)
            component.container.memory_limit = amount("memory limit", cgroup.limit, origin)
            component.usage.append(
                Usage(Resource.CONTAINER_MEMORY, origin, cgroup.limit, [reading], life=self.found.life)
            )

    def _add_tiers(self, component: Component, process: Process, gaps: list[Gap]) -> None:
        tiers = self._tiers.result()
        if not tiers:
            gaps.append(Gap("disk tier and side daemon", f"no answer within {self._access.timeout:g} s"))
            return
        gaps += tiers.gaps
        process.daemon, component.container.mounts = tiers.daemon, tiers.mounts
        component.usage += tiers.usage
        disks = [usage for usage in tiers.usage if usage.resource is Resource.DISK]
        size = worker_tier_size(component, "max_local_disk_size") if disks else None
        if size and (stored := _stored_on_disk(component)) is not None:
            for usage in disks:
                usage.cap = usage.readings[-1].used + max(0.0, size - stored) if stored < size * _TIER_FULL else None


def _stored_on_disk(component: Component) -> float | None:
    # vLLM's page repeats the gauges of the workers' own pages.
    samples = Metrics(component).samples(lmcache.DISK_BYTES)
    workers = {(sample.labels.get("role"), sample.labels.get("worker_id")): sample.value for _, sample in samples}
    return sum(workers.values()) if workers else None
