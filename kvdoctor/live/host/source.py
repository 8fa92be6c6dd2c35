"""`--host`: every server on this machine, and the machine under them."""

import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from kvdoctor.live.host.background import Background
from kvdoctor.live.host.caps import Caps
from kvdoctor.live.host.discovery import ProcessTable
from kvdoctor.live.host.gpus import Nvml
from kvdoctor.live.host.joining import join_addresses, join_logs
from kvdoctor.live.host.kills import Kills
from kvdoctor.live.host.machine import read_filesystem, read_memory
from kvdoctor.live.host.procfs import Proc
from kvdoctor.live.host.server import Server
from kvdoctor.live.host.tiers import SHARED_MEMORY
from kvdoctor.live.network import LIVE_SCOPE, Target
from kvdoctor.model import Basis, Component, Gap, Machine, Origin, Reading, Resource, Role, Snapshot, Usage
from kvdoctor.model.options import Access, HostRoots
from kvdoctor.model.source import Source
from kvdoctor.products.addresses import THIS_MACHINE


class HostSource(Source):
    name = "host"
    follows = True

    def __init__(
        self,
        roots: HostRoots,
        access: Access,
        assumed_versions: dict[str, str],
        others: list[Source],
        logs: tuple[str, ...],
    ) -> None:
        # Later than each server's own deadline, so that a hung one costs only its own numbers.
        self.deadline = access.timeout + 3
        self._access = access
        self._roots = roots
        self._assumed_versions = assumed_versions
        self._logs = logs
        self._named = {source.name: source.address for source in others if isinstance(source, Target)}
        self._proc = Proc(roots.proc)
        self._table = ProcessTable(self._proc)
        self._servers: dict[str, Server] = {}
        self._gpus = Background(Nvml(self._proc).read, access.timeout)
        self._kills = Kills(self._proc)
        self._caps = Caps()

    def collect(self) -> Snapshot:
        snapshot = Snapshot()
        self._gpus.begin()
        begun = self._begin_servers(snapshot)
        host = self._read_machine(snapshot)
        memory = next((usage.limit for usage in host.usage if usage.resource is Resource.HOST_MEMORY), None)
        running = {}
        for server in begun:
            with _isolated(server.launch.name, snapshot):
                running[server] = server.finish(snapshot, memory)
        snapshot.components += running.values()
        self._kills.record(running, snapshot)
        with _isolated(f"{host.name}/GPUs", snapshot):
            self._add_gpus(host, snapshot)
        has_gpus = host.machine and host.machine.gpus
        if not self._servers:
            why = f"no vLLM, SGLang, LMCache or Redis process is visible in {self._proc.root}"
            snapshot.gaps.append(Gap("servers on this machine", f"{why}; name files or --url, or run it beside them"))
        # Free memory on a machine with no cache on it is no evidence of a healthy cache.
        if snapshot.components or has_gpus or self._named or self._logs:
            snapshot.components.append(host)
        return snapshot

    def claim(self, live: Snapshot) -> None:
        # Copies, since the same reading may come again while the next is being taken.
        live.components = [_copy(each) if each.process or _is_host(each) else each for each in live.components]
        servers = {server.found.pid: server for server in list(self._servers.values())}
        running = {
            servers[each.process.pid]: each for each in live.components if each.process and each.process.pid in servers
        }
        join_addresses(running, live)
        join_logs(running, live, self._proc, self._logs)
        self._set_caps(list(running.values()), live)

    def close(self) -> None:
        for server in list(self._servers.values()):
            server.close()

    def _begin_servers(self, snapshot: Snapshot) -> list[Server]:
        found = {each.life: each for each in self._table.servers()}
        for life in self._servers.keys() - found.keys():
            self._servers.pop(life).close()
        begun = []
        for life, each in found.items():
            with _isolated(f"process {each.pid}", snapshot):
                if life not in self._servers:
                    self._servers[life] = Server(
                        each, self._proc, self._roots, self._access, self._assumed_versions, self._named
                    )
                self._servers[life].begin(each)
                begun.append(self._servers[life])
        taken = set()
        for server in self._servers.values():
            # Two that were given one port, of which the later cannot have it.
            if server.launch.name in taken:
                server.launch.name = server.launch.workload = f"{server.launch.program}/{server.found.pid}"
            taken.add(server.launch.name)
        return begun

    def _read_machine(self, snapshot: Snapshot) -> Component:
        host = Component(
            name=f"host/{socket.gethostname()}",
            role=Role.HOST,
            basis=Basis.SIGNALS,
            origin=Origin(str(self._proc.root)),
            scope=LIVE_SCOPE,
            network=THIS_MACHINE,
        )
        machine = Machine()
        if memory := read_memory(self._proc):
            machine = memory[0]
            host.usage.append(memory[1])
        else:
            snapshot.gaps.append(Gap("memory of this machine", f"{self._proc.root / 'meminfo'} cannot be read"))
        if shared := read_filesystem(Path(self._roots.shm), SHARED_MEMORY, Resource.SHARED_MEMORY):
            machine.filesystems.append(shared[0])
            host.usage.append(shared[1])
        else:
            snapshot.gaps.append(Gap("shared memory of this machine", f"{self._roots.shm} cannot be read"))
        host.machine = machine
        return host

    def _add_gpus(self, host: Component, snapshot: Snapshot) -> None:
        assert host.machine
        gpus = self._gpus.result()
        if not gpus:
            why = f"NVML gave no answer within {self._access.timeout:g} s, as happens when a GPU is failing"
            snapshot.gaps.append(Gap(f"{host.name}/GPUs", why))
            return
        snapshot.gaps += gpus.gaps
        host.machine.gpus = gpus.devices
        for gpu in gpus.devices:
            if gpu.total and gpu.used is not None:
                # An engine takes its share in a few steps when it starts, so the history starts again with it.
                life = str(max(gpu.processes, key=lambda each: each.used or 0).pid) if gpu.processes else ""
                reading = Reading(gpus.time, gpu.used)
                host.usage.append(Usage(Resource.GPU_MEMORY, gpu.origin, gpu.total, [reading], gpu.label, life=life))

    def _set_caps(self, servers: list[Component], live: Snapshot) -> None:
        """After the joining, since a server that was named by --url reports its cap there."""
        cgroups = defaultdict(list)
        for server in servers:
            # The machine's own history covers a store that only the machine bounds.
            server.usage = [each for each in server.usage if not (each.resource is Resource.STORE_MEMORY and each.name)]
            for usage in server.usage:
                if usage.resource is Resource.CONTAINER_MEMORY:
                    cgroups[usage.origin].append((usage, server))
        groups = [(usage, [server for _, server in members]) for members in cgroups.values() for usage, _ in members]
        hosts = filter(_is_host, live.components)
        groups += [(usage, servers) for host in hosts for usage in host.usage if usage.resource is Resource.HOST_MEMORY]
        self._caps.apply(groups)


@contextmanager
def _isolated(what: str, snapshot: Snapshot) -> Iterator[None]:
    """One odd process or driver must not cost the reading of the rest."""
    try:
        yield
    except Exception as error:
        snapshot.gaps.append(Gap(what, f"reading it raised {type(error).__name__}: {error}"))


def _is_host(component: Component) -> bool:
    return component.role is Role.HOST and component.network == THIS_MACHINE


def _copy(component: Component) -> Component:
    return replace(component, usage=[replace(usage) for usage in component.usage])
