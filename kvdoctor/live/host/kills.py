"""Dating OOM kills, which the kernel only counts, and remembering the servers that have ended."""

import time

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.live.host.procfs import Proc, read_counters
from kvdoctor.live.host.server import Server
from kvdoctor.model import Basis, Component, Gap, Snapshot
from kvdoctor.model.machine import OomKill, Process

REMEMBERED_SECONDS = 600
_DYING_SECONDS = 120
_MOST_ENDED = 50


class _Ended(Struct, frozen=True):
    time: float
    component: Component


class Kills:
    def __init__(self, proc: Proc) -> None:
        self._proc = proc
        self._machine_count: int | None = None
        self._last: dict[Server, Component] = {}
        self._ended: dict[str, _Ended] = {}
        self._kills: dict[str, OomKill] = {}
        """By the name of the server, so that a kill outlasts a restart."""

    def record(self, running: dict[Server, Component], snapshot: Snapshot) -> None:
        now, before = time.time(), self._machine_count
        self._machine_count = read_counters(self._proc.root / "vmstat").get("oom_kill")
        on_machine = before is not None and (self._machine_count or 0) > before
        counts = {server: server.oom_kills() for server in {*self._last, *running}}
        for server, earlier in self._last.items():
            self._compare(counts[server], earlier, server not in running, on_machine, now)
        names = {component.name for component in running.values()}
        recent = [
            (name, end)
            for name, end in self._ended.items()
            if now - end.time < REMEMBERED_SECONDS and name not in names
        ]
        self._ended = dict(recent[-_MOST_ENDED:])
        self._kills = {
            name: kill
            for name, kill in self._kills.items()
            if now - kill.time < REMEMBERED_SECONDS and (name in names or name in self._ended)
        }
        for server, component in running.items():
            assert component.process
            component.process.oom_kills, component.process.kill = counts[server], self._kills.get(component.name)
        self._last = running
        for name, ended in self._ended.items():
            if name in self._kills and self._kills[name].fatal:
                snapshot.components.append(_remains(ended.component, self._kills[name]))
            else:
                why = "its process has ended; to be alerted to that, name it with --url"
                snapshot.gaps.append(Gap(f"former server {name}", why))

    def _compare(self, count: int | None, earlier: Component, ended: bool, on_machine: bool, now: float) -> None:
        assert earlier.process
        counted = earlier.process.oom_kills
        if count is not None and counted is not None:
            if count > counted:
                self._kills[earlier.name] = OomKill(now, fatal=ended)
            elif ended and (kill := self._kills.get(earlier.name)) and now - kill.time < _DYING_SECONDS:
                # The kernel counts a kill before its victim has gone, and an engine follows its worker.
                self._kills[earlier.name] = replace(kill, fatal=True)
        elif ended and on_machine:
            self._kills[earlier.name] = OomKill(now, fatal=True, in_cgroup=False)
        if ended:
            self._ended[earlier.name] = _Ended(now, earlier)


def _remains(last: Component, kill: OomKill) -> Component:
    """No settings and no numbers: only the kill is still true of it."""
    assert last.process
    return Component(
        name=last.name,
        role=last.role,
        program=last.program,
        basis=Basis.SIGNALS,
        origin=last.origin,
        scope=last.scope,
        network=last.network,
        process=Process(last.process.pid, 0, last.process.cgroup, kill=kill, running=False),
    )
