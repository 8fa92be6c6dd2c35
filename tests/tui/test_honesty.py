"""What is stale, missing, secret or hostile in the input."""

import threading

import pytest

from kvdoctor.app.options import Options
from kvdoctor.checks.registry import all_checks
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import (
    Gpu,
    GpuProcess,
    Instance,
    LogEvent,
    Machine,
    Origin,
    Outcome,
    Role,
    Setting,
    Severity,
    Snapshot,
    SourceState,
    Termination,
)
from kvdoctor.model.source import Source
from kvdoctor.model.units import GIB
from kvdoctor_tui.app import KvdoctorApp
from kvdoctor_tui.cache_path import LINK_FAULTS
from kvdoctor_tui.feed import Feed
from kvdoctor_tui.screens.tenants import TenantsPage
from kvdoctor_tui.view import Viewer
from tests.tui.driving import LARGE, NEVER, ScriptedFeed, Terminal, feed_of, opened
from tests.tui.readings import START, component, engine, finding, fleet, reading

PASSWORD = "hunter2-hunter2"


class Flaky(Source):
    name = "cluster"

    def __init__(self):
        self.up = True
        self.may_answer = threading.Event()
        self.may_answer.set()

    def collect(self):
        self.may_answer.wait()
        if not self.up:
            raise KvdoctorError("connection refused")
        return Snapshot(components=[component("store-0", Role.STORE, {"redis:used_memory": 1024})])


async def test_keys_work_while_the_first_reading_hangs():
    source = Flaky()
    source.may_answer.clear()
    async with KvdoctorApp(Feed([source], Options(), NEVER)).run_test() as pilot:
        terminal = Terminal(pilot)
        await terminal.press(*"345fpcbs2", "enter")
        await terminal.shows("HEALTH")
        assert "UNKNOWN" in terminal.text().splitlines()[0]

        source.may_answer.set()
        await terminal.shows("store-0")


async def test_a_lost_source_is_not_green_and_comes_back_by_itself():
    source = Flaky()
    async with opened(Feed([source], Options(), 0.2)) as terminal:
        await terminal.press("2")
        await terminal.shows("✓ ok store-0")

        source.up = False
        await terminal.shows("? no data store-0")
        await terminal.shows("1 source lost")
        assert "✓" not in terminal.text()

        source.up = True
        await terminal.shows("✓ ok store-0")
        await terminal.press("5")
        await terminal.shows("source back cluster")
        assert "source lost cluster" in terminal.words()


async def test_an_old_reading_goes_stale_until_the_next(monkeypatch):
    async with opened(ScriptedFeed(fleet(2))) as terminal:
        await terminal.press("2")
        with monkeypatch.context() as patch:
            patch.setattr(Feed, "patience", 0)
            await terminal.shows("? stale engine-0001")
            assert "STALE" in terminal.text().splitlines()[0]
            assert "✓" not in terminal.text()

        await terminal.read_again()
        await terminal.shows("✓ ok engine-0001")


async def test_a_reading_that_raises_is_reported_and_the_next_one_is_shown():
    async with opened(ScriptedFeed(fleet(1))) as terminal:
        terminal.app.feed.reading = (None, None)
        await terminal.press("r")
        await terminal.until(lambda: "AttributeError" in terminal.notices(), "the notice")
        await terminal.read_again(fleet(2))
        await terminal.shows("2 examined")


async def test_a_file_that_is_not_there_is_named():
    async with opened(feed_of("absent.yaml")) as terminal:
        await terminal.shows("absent.yaml")
        assert "UNKNOWN" in terminal.text().splitlines()[0]


async def test_names_and_log_lines_stay_text_and_secrets_stay_out():
    name = "[b]x[/]\x1b[2J[@click=app.quit]"
    origin = Origin("pod.yaml", 3)
    hostile = engine(
        name,
        env=[Setting("STORE_PASSWORD", PASSWORD, origin), Setting("HF_TOKEN", "w0w", origin)],
        events=[LogEvent("unexplained", Origin("log", 1), f"[/red] :smile: \x1b]0;title\x07 said {PASSWORD}")],
        instances=[Instance(name, origin, restarts=1)],
    )
    async with opened(ScriptedFeed(reading([hostile])), LARGE) as terminal:
        screens = ""
        for key, sign in (("2", "HEALTH"), ("3", "SET BY"), ("5", "restarted")):
            await terminal.press(key)
            await terminal.shows(sign)
            assert r"[b]x[/]\x1b[2J[@click=app.quit]" in terminal.text()
            screens += terminal.text()
    assert r"[/red] :smile: \x1b]0;title\x07 said [redacted]" in screens
    assert not [secret for secret in (PASSWORD, "w0w", "\x1b", "\x07") if secret in screens]


async def test_a_crash_report_shows_no_secret(monkeypatch, capsys):
    def fail(page, view):
        secret = view.scene.snapshot.components[0].env[0].value
        raise ValueError(f"cannot draw {secret}")

    monkeypatch.setattr(TenantsPage, "draw", fail)
    with pytest.raises(ValueError, match="cannot draw"):
        async with opened(ScriptedFeed(reading([engine("a", env=[Setting("PASSWORD", PASSWORD, Origin("f"))])]))) as t:
            await t.press("4")
    printed = "".join(capsys.readouterr())
    assert "cannot draw" in printed
    assert PASSWORD not in printed


def test_settings_alone_do_not_make_a_component_ok():
    view = Viewer(Options(), live=False).view(*reading([component("declared", Role.ENGINE)]))
    assert view.members["declared"].health == "unseen"


def test_restarts_are_told_once_each():
    def store(uptime, outcome=Outcome.ANSWERED):
        return component("store", Role.STORE, uptime and {"redis:uptime_seconds_total": uptime}, outcome=outcome)

    def pod(restarts):
        killed = Termination("OOMKilled", 137, Origin("api"), START - 500 + restarts)
        return engine("chat", instances=[Instance("chat-0", Origin("api"), restarts=restarts, last_termination=killed)])

    viewer = Viewer(Options(), live=True)
    for step, components in enumerate(
        [[store(50), pod(0)], [store(0, Outcome.REFUSED), pod(1)], [store(2), pod(1)], [store(9), pod(1)]]
    ):
        viewer.view(*reading(components, step=step, sources=[SourceState("all", True)]))

    assert [(event.subject, event.detail) for event in viewer.timeline.newest_first()] == [
        ("store", "its counters started again"),
        ("chat-0", "1 restart in all, last OOMKilled"),
    ]


def test_a_warning_that_comes_true_is_not_called_cleared():
    warned, failed = finding("will-fill", "engine-0000", Severity.WARNING), finding("full", "engine-0000")
    viewer = Viewer(Options(), live=False)
    for step, findings in enumerate([[warned], [failed], []]):
        viewer.view(*fleet(1, findings, step))

    endings = [(event.what, event.state) for event in viewer.timeline.newest_first() if event.what != "opened"]
    assert endings == [("cleared", "ok"), ("ended", "info")]


async def test_gpus_are_listed_with_their_processes_and_an_unread_one_says_so():
    origin = Origin("NVML")
    busy = Gpu(0, origin, "H100", total=80 * GIB, used=72 * GIB, processes=[GpuProcess(41, "EngineCore", 71 * GIB)])
    host = component("node-1", Role.HOST, machine=Machine(gpus=[busy, Gpu(1, origin, "H100")]))
    async with opened(ScriptedFeed(reading([host]))) as terminal:
        await terminal.press("enter")
        await terminal.shows("72 GiB of 80 GiB pid 41 EngineCore 71 GiB GPU 1 H100 memory not seen")


async def test_a_setting_that_does_not_hold_is_shown_beside_the_one_that_does():
    sizes = [Setting("LMCACHE_CHUNK_SIZE", size, Origin("pod.yaml", line)) for size, line in (("128", 3), ("512", 9))]
    async with opened(ScriptedFeed(reading([engine("chat", env=sizes)])), LARGE) as terminal:
        await terminal.press("enter")
        await terminal.shows("not in effect LMCACHE_CHUNK_SIZE=128")
        assert "chunk_size 512" in terminal.words()


def test_the_checks_that_break_a_link_exist():
    assert {check for checks in LINK_FAULTS.values() for check in checks} <= all_checks().keys()
