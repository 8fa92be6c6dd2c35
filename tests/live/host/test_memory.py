import json
import os
from types import SimpleNamespace

import pytest

from kvdoctor.live.host.cgroups import find_cgroup
from kvdoctor.live.host.procfs import Proc
from kvdoctor.model.units import GIB, MIB
from tests.live.host.machine import Store, Web, write
from tests.live.host.test_processes import LMCACHE, vllm
from tests.support import alarms, found, gaps

LEGACY = ["lmcache_server", "127.0.0.1", "1"]
FORECAST = "memory-exhaustion-forecast"


def cgroup_of(machine, pid=10):
    folder = find_cgroup(pid, Proc(str(machine.proc)), str(machine.cgroups))
    return folder and folder.read()


def test_v2_takes_the_tightest_level_and_splits_what_can_be_reclaimed(machine):
    machine.cgroup("pod", limit=1000, anon=300, shmem=200, cache=400)
    machine.cgroup("pod/server", limit=5000, anon=1)
    machine.process(10, LEGACY, cgroup="0::/pod/server")
    cgroup = cgroup_of(machine)
    assert (cgroup.limit, cgroup.anonymous, cgroup.shared, cgroup.reclaimable) == (1000, 300, 200, 400)


@pytest.mark.parametrize(("own", "inherited", "limit"), [(1000, 1000, 1000), (2**63, 900, 900), (2**63, 2**63, None)])
def test_v1_also_beside_an_empty_v2_tree(machine, own, inherited, limit):
    stat = f"hierarchical_memory_limit {inherited}\ntotal_rss 300\ntotal_cache 600\ntotal_shmem 200\n"
    write(machine.cgroups / "memory/docker/a", {"memory.stat": stat, "memory.limit_in_bytes": own})
    machine.process(10, LEGACY, cgroup="4:memory:/docker/a\n0::/")
    cgroup = cgroup_of(machine)
    assert (cgroup.limit, cgroup.anonymous, cgroup.shared, cgroup.reclaimable) == (limit, 300, 200, 400)


def test_a_sidecar_reads_the_targets_cgroup_and_never_its_own(machine, watch):
    machine.cgroup("", limit=64, procs="99")
    folder = machine.process(10, LEGACY, cgroup="0::/../engine.scope")
    assert cgroup_of(machine) is None and "memory cgroup is not visible" in gaps(watch().report)
    machine.cgroup("sys/fs/cgroup", limit=4096, procs="10", root=folder / "root")
    assert cgroup_of(machine).limit == 4096


def test_a_sibling_is_found_in_a_mounted_host_tree(machine):
    machine.cgroup("kubepods/burstable/pod1/engine.scope", limit=4096)
    machine.process(10, LEGACY, cgroup="0::/../../pod1/engine.scope")
    assert cgroup_of(machine).limit == 4096


@pytest.fixture
def fill(watch, advance):
    """Run `step(share)` as the share rises steadily to 0.85, and return the last forecast finding."""

    def run(step, **options):
        step(0)
        watching = watch(horizon=600, **options)
        for count in range(1, 18):
            advance(60)
            step(count * 0.05)
            watching.cycle()
        return found(watching.report, FORECAST)

    return run


def test_a_leak_is_foreseen_once_and_put_down_to_the_largest_server(machine, fill):
    machine.process(9, vllm(2), pages=10)
    machine.process(10, LEGACY, pages=1000)
    finding = fill(lambda share: machine.cgroup("server", limit=GIB, anon=share * GIB))
    assert (finding.severity, finding.subject) == ("critical", "lmcache_server/127.0.0.1:1")
    assert "in about 3 min" in finding.summary and finding.caused_by.startswith("cache-server-unbounded")


def test_page_cache_is_no_leak(machine, fill):
    machine.process(10, LEGACY)
    assert not fill(lambda share: machine.cgroup("server", limit=GIB, anon=MIB, cache=int(share * GIB)))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("maxmemory", "beside", "alarm"), [(0.7, 0.2, False), (0.7, 0.28, True), (0, 0.2, True)])
def test_maxmemory_bounds_a_container_if_it_fits_beside_the_rest(machine, start, fill, maxmemory, beside, alarm, named):
    store = start(Store(maxmemory=int(maxmemory * GIB)))
    machine.process(10, store.title, ports=[store.port])

    def step(share):
        store.info["used_memory"] = int(share * 0.75 * GIB)
        machine.cgroup("server", limit=GIB, anon=store.info["used_memory"] + beside * GIB)

    assert bool(fill(step, urls=(f"redis://127.0.0.1:{store.port}",) if named else ())) is alarm


def test_a_leak_beside_a_bounded_store_is_still_seen(machine, start, fill):
    store = start(Store(maxmemory=GIB // 4))
    machine.process(10, store.title, ports=[store.port])
    assert fill(lambda share: machine.cgroup("server", limit=GIB, anon=share * GIB))


@pytest.mark.parametrize(("size", "alarm"), [(450, False), (100, True)])
def test_host_memory_allows_for_the_caches_on_it(machine, fill, size, alarm):
    machine.process(10, vllm(1, *LMCACHE), env={"LMCACHE_MAX_LOCAL_CPU_SIZE": size})
    finding = fill(lambda share: machine.set_memory(used=share * 512 * GIB))
    assert "machine's memory" in finding.summary if alarm else not finding


@pytest.mark.parametrize(("policy", "alarm"), [("allkeys-lru", False), ("noeviction", True), ("volatile-lru", True)])
def test_a_store_runs_out_only_if_it_cannot_evict(start, fill, policy, alarm):
    store = start(Store(maxmemory=GIB, maxmemory_policy=policy))
    finding = fill(
        lambda share: store.info.update(used_memory=int(share * GIB)),
        host=False,
        urls=(f"redis://127.0.0.1:{store.port}",),
    )
    assert "allkeys-lru" in finding.fix if alarm else not finding


def test_a_tenant_nearing_its_quota_is_advice(start, fill):
    coordinator = start(Web({"/quota": ""}))

    def step(share):
        row = {"cache_salt": "team-a", "usage_gb": 10 * share, "quota_limit_gb": 10, "quota_exists": True}
        coordinator.pages["/quota"] = json.dumps({"by_cache_salt": [row]})

    finding = fill(step, host=False, urls=(f"http://127.0.0.1:{coordinator.port}",))
    assert finding.severity == "info" and "team-a" in finding.summary


def disk_at(monkeypatch, name, share):
    def statvfs(path):
        free = int(1000 * (1 - share)) if str(path).endswith(name) else 1000
        return SimpleNamespace(f_blocks=1000, f_bfree=free, f_bavail=free, f_frsize=MIB)

    monkeypatch.setattr(os, "statvfs", statvfs)


@pytest.mark.parametrize(("size", "alarm"), [(0.9, False), (2, True)])
def test_the_disk_tier_fills_its_disk_only_if_it_is_larger(machine, start, fill, monkeypatch, size, alarm):
    web = start(Web())
    env = {"LMCACHE_LOCAL_DISK": "file:///nvme", "LMCACHE_MAX_LOCAL_DISK_SIZE": size}
    machine.process(10, vllm(web.port, *LMCACHE), env=env, ports=[web.port])

    def step(share):
        disk_at(monkeypatch, "nvme", share)
        web.pages["/metrics"] = f'lmcache:local_storage_usage{{worker_id="0"}} {share * 1000 * MIB}\n'

    finding = fill(step)
    assert "disk under /nvme" in finding.summary if alarm else not finding


def test_shared_memory_is_foreseen_and_then_full(machine, fill, watch, monkeypatch):
    machine.process(10, vllm(1))
    assert "SIGBUS" in fill(lambda share: disk_at(monkeypatch, "shm", share)).summary
    assert not found(watch().report, "volume-full")
    disk_at(monkeypatch, "shm", 1)
    assert "/dev/shm is full" in found(watch().report, "volume-full").summary


def test_one_reading_is_no_forecast(machine, watch):
    machine.process(10, vllm(1))
    assert "it takes 24 min of readings" in gaps(watch().report)


def test_an_undated_kill_is_advice_and_a_new_one_a_warning_that_passes(machine, watch, advance):
    machine.cgroup("server", limit=GIB, kills=2)
    machine.process(10, vllm(1))
    machine.process(11, vllm(2))
    watching = watch()
    assert found(watching.report, "process-oom-killed").severity == "info"
    machine.cgroup("server", limit=GIB, kills=3)
    assert found(watching.cycle(), "process-oom-killed").severity == "warning"
    advance(601)
    assert not alarms(watching.cycle())


@pytest.mark.parametrize("cgroup_remains", [True, False])
def test_a_killed_server_is_critical_until_it_is_back(machine, watch, cgroup_remains):
    machine.cgroup("server", limit=GIB)
    machine.process(10, vllm(1))
    watching = watch()
    assert not found(watching.report, "process-oom-killed")
    machine.end(10)
    machine.set_oom_kills(1)
    machine.cgroup("server", limit=GIB, kills=1)
    if not cgroup_remains:
        (machine.cgroups / "server/memory.events").unlink()
    assert found(watching.cycle(), "process-oom-killed").severity == "critical"
    machine.process(20, vllm(1), started=200)
    finding = found(watching.cycle(), "process-oom-killed")
    assert finding.severity == "warning" and "started again" in finding.summary


def test_a_server_that_was_stopped_is_a_note_that_passes(machine, watch, advance):
    machine.process(10, vllm(1))
    watching = watch()
    machine.end(10)
    assert not watching.cycle().findings and "has ended" in gaps(watching.report)
    advance(601)
    assert "has ended" not in gaps(watching.cycle())


@pytest.mark.parametrize(("high", "used", "expected"), [(GIB, GIB, True), (GIB, GIB / 2, False), ("max", GIB, False)])
def test_a_server_held_at_memory_high(machine, watch, high, used, expected):
    machine.cgroup("server", limit=8 * GIB, anon=used, cache=GIB // 2)
    write(machine.cgroups, {"server/memory.high": high})
    machine.process(10, LEGACY)
    assert ("memory-throttled" in alarms(watch().report)) is expected


def test_growth_is_forecast_to_memory_high_where_that_comes_first(machine, fill):
    write(machine.cgroups, {"server/memory.high": GIB})
    machine.process(10, LEGACY)
    finding = fill(lambda share: machine.cgroup("server", limit=8 * GIB, anon=share * GIB))
    assert "in about 3 min" in finding.summary and "memory.high" in finding.summary and "kills" not in finding.summary
