"""--host and --follow-log on real processes, cgroups and logs. The lab shows only its own processes."""

import os
import subprocess
import sys

import pytest
import redis

from kvdoctor.app.options import Options
from kvdoctor.model.units import MIB
from tests.live.host.machine import Watch
from tests.real import lab
from tests.real.lab.lmcache import CURRENT
from tests.support import alarms, found

FORECAST = "memory-exhaustion-forecast"


@pytest.fixture
def watch(start):
    def begin(**options):
        watching = Watch(Options(host=True, timeout=30, **options))
        start(watching.observer)
        watching.cycle()
        return watching

    return begin


def component_of(watching, server):
    [component] = [each for each in watching.servers if each.process and each.process.pid == server.pid]
    return component


def findings_on(watching, server, check):
    subject = f"127.0.0.1:{server.port}"
    return [each for each in watching.report.findings if each.check == check and each.subject.endswith(subject)]


def test_the_whole_stack_is_found_with_no_source_named(stack, kvdoctor, watch):
    watching = watch()
    for server, page in ((stack.vllm, "vllm"), (stack.mp_server, "mp"), (stack.coordinator, "coordinator")):
        component = component_of(watching, server)
        assert page in component.pages and component.env_complete
        assert component.versions["lmcache"].value.startswith(CURRENT)
    assert "redis" in component_of(watching, stack.redis).pages
    assert len(watch(urls=tuple(stack.urls)).servers) == len(watching.servers)
    assert kvdoctor.check("--window", "1s").checks("critical") == []


def test_a_leak_is_foreseen_and_its_kill_seen_while_a_bounded_store_stays_quiet(start, watch):
    leaking = start(lab.Redis(cgroup=start(lab.MemoryCgroup(128 * MIB))))
    bounds = {"maxmemory": "100mb", "maxmemory-policy": "allkeys-lru"}
    bounded = start(lab.Redis(bounds, cgroup=start(lab.MemoryCgroup(128 * MIB))))
    watching, warned = watch(horizon=12), []

    def write_until_killed():
        try:
            for store in (bounded, leaking):
                store.client.mset({os.urandom(8): os.urandom(60_000) for _ in range(15)})
        except redis.ConnectionError:
            return True
        watching.cycle()
        assert not findings_on(watching, bounded, FORECAST)
        warned.append(bool(findings_on(watching, leaking, FORECAST)))
        return False

    lab.wait_for(write_until_killed, "the kernel to kill Redis", timeout=600, interval=0.2)

    assert sum(warned) >= 3 and not warned[0]
    lab.wait_for(lambda: not leaking.running, "Redis to end")
    watching.cycle()
    assert [each.severity for each in findings_on(watching, leaking, "process-oom-killed")] == ["critical"]


def test_a_store_with_a_password_is_read_only_when_named(start, watch):
    store = start(lab.Redis(password="hush-hush", valkey=True))
    unnamed, named = watch(), watch(urls=(store.url,))
    assert not component_of(unnamed, store).pages and not findings_on(unnamed, store, "remote-store-unreachable")
    assert "redis" in component_of(named, store).pages


def test_a_servers_log_joins_its_process_and_silence_does_not_clear_an_error_in_it(start, watch):
    server = start(lab.LegacyServer())
    watching = watch(follow_logs=(str(server.log_path),))
    component = component_of(watching, server)
    assert component.contact.outcome == "answered" and component.versions["lmcache"].value == "0.5.6"
    assert "unexplained-error" not in alarms(watching.report)
    with server.log_path.open("a") as log:
        log.write("[2026-01-01 00:00:00,000] LMCache ERROR: the flux capacitor is cold\n")
    assert found(watching.cycle(), "unexplained-error").subject == component.name
    watching.cycle()
    assert found(watching.cycle(), "unexplained-error").severity == "info"


def test_a_user_who_cannot_look_into_the_process_still_gets_its_numbers(start):
    # In the lab, any user is root of a namespace that may have no second user.
    if subprocess.run(["setpriv", "--reuid=65534", "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs root, to change user")
    store = start(lab.Redis())
    # Everything is imported first, since the checkout may be closed to other users.
    script = (
        "import os; from kvdoctor.app.options import Options; from kvdoctor.app.pipeline import take_snapshot;"
        "take_snapshot(Options()); os.setuid(65534);"
        f"assert any(each.pages for each in take_snapshot(Options()).components if each.name.endswith(':{store.port}'))"
    )
    assert os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-c", script]) == 0


def test_a_server_in_another_network_namespace_is_reached_at_its_own_address(start, watch):
    subprocess.run(["ip", "link", "add", "outer", "type", "veth", "peer", "name", "inner"], check=True)
    try:
        container = start(Container())
        component = component_of(watch(), container)
    finally:
        subprocess.run(["ip", "link", "delete", "outer"], check=True)
    assert component.name == "redis/192.0.2.2:6379" and "redis" in component.pages


class Container(lab.Server):
    """Redis in a network of its own, joined to the lab's by a cable that leads nowhere else."""

    def __init__(self):
        script = (
            "nsenter --net=/proc/1/ns/net sh -ec "
            '"ip link set inner netns $$; ip address add 192.0.2.1/30 dev outer; ip link set outer up"\n'
            "ip address add 192.0.2.2/30 dev inner; ip link set inner up\n"
            "exec redis-server --protected-mode no --save ''"
        )
        super().__init__("container", ["unshare", "--net", "sh", "-ec", script])

    def is_ready(self):
        return "Ready to accept connections" in self.log_path.read_text()
