import gc
from itertools import count

import pytest

from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.app.tracking import Tracker
from kvdoctor.diagnosis import diagnose, overall_status
from kvdoctor.model import Certainty, Contact, Evidence, Examined, Finding, Gap, Outcome, Report, Snapshot, SourceState
from tests.exporters.stand_ins import component, finding
from tests.support import engine

FAULT = finding()
EXAMINED = [Examined("engine", "engine", ["metrics"])]


@pytest.fixture
def cycle():
    """Feeds a tracker that has already seen one quiet cycle, at time 1000. Each further one is 10 s later."""
    tracker, clock = Tracker(), count(1000, 10)

    def feed(*findings, up=True, gaps=(), components=(), sources=None):
        sources = sources or [SourceState("source", up, components=["engine"] if up else [])]
        snapshot = Snapshot(sources=sources, components=list(components), time=next(clock))
        status = overall_status(list(findings), EXAMINED)
        return tracker.update(
            snapshot, Report(status=status, findings=list(findings), not_checked=list(gaps), examined=EXAMINED)
        )

    feed()
    return feed


def is_open(tracked):
    return FAULT.id in tracked.opened


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ("x....", "....."),
        ("x..x..x", "......."),
        ("xx....", ".xxx.."),
        ("x.x.x.x.", "..xxxxxx"),
        ("xx..x....x......", ".xxxxxxxxxxxxx.."),
    ],
)
def test_opening_and_clearing(cycle, seen, expected):
    states = [cycle(FAULT) if mark == "x" else cycle() for mark in seen]
    assert "".join("x" if is_open(state) else "." for state in states) == expected
    turns = [each.turn for state in states for each in state.transitions]
    assert turns == ["opened"] * ("x" in expected) + ["cleared"] * ("x." in expected)


@pytest.mark.parametrize(("seconds", "expected"), [(15, True), (5, False)])
def test_a_hang_that_outlasted_a_cycle_needs_no_second_sighting(cycle, seconds, expected):
    hung = component(contact=Contact("engine:8000", Outcome.TIMED_OUT))
    tracked = cycle(FAULT, components=[hung], sources=[SourceState("source", False, seconds, ["engine"])])
    assert is_open(tracked) is expected


@pytest.mark.parametrize(
    ("what", "certainty", "expected"),
    [
        ("metrics of engine", "observed", True),
        ("log of engine", "observed", False),  # None had been read.
        ("metrics of a, engine and b", "observed", True),
        ("metrics of a, b, c and 9 more", "observed", True),
        ("metrics of engine-2", "observed", False),
        ("metrics of engine", "predicted", False),
    ],
)
def test_a_fault_is_not_cured_by_losing_its_pods_log_or_metrics(cycle, what, certainty, expected):
    fault = finding(certainty=Certainty(certainty))
    cycle(fault), cycle(fault)
    dark = [cycle(gaps=[Gap(what, "forbidden")]) for _ in range(6)]
    readable = [cycle() for _ in range(3)]
    assert (is_open(dark[-1]), is_open(readable[-1])) == (expected, False)


def test_the_first_cycle_opens_at_once():
    tracked = Tracker().update(Snapshot(time=5), Report(status="critical", findings=[FAULT]))
    assert (tracked.opened, tracked.report.status) == ({FAULT.id: 5}, "critical")


def test_an_unconfirmed_alarm_is_not_ok(cycle):
    report = cycle(FAULT).report
    assert (report.status, report.findings) == ("unknown", [])
    assert "seen once" in report.not_checked[0].why
    assert cycle().report.status == "ok"


def test_the_opening_time_stays_and_the_text_follows(cycle):
    cycle(FAULT), cycle(FAULT)
    tracked = cycle(finding(summary="It is worse."))
    assert tracked.opened == {FAULT.id: 1020}
    assert (tracked.report.findings[0].summary, tracked.transitions) == ("It is worse.", [])


@pytest.mark.parametrize(
    "darkness",
    [
        {"up": False},
        {"components": [component(contact=Contact("engine:80", Outcome.TIMED_OUT))]},
        {"gaps": [Gap("engine/quota", "timed out")]},
        {"gaps": [Gap("check fault of engine", "it raised KeyError")]},
        {"gaps": [Gap("pod.yaml", "not valid YAML")]},
    ],
)
def test_what_cannot_be_seen_is_not_cured(cycle, darkness):
    fault = finding(evidence=[Evidence("pod.yaml", 3, "text")])
    cycle(fault), cycle(fault)
    for _ in range(20):
        tracked = cycle(**darkness)
    assert (tracked.stale, tracked.report.status) == ({FAULT.id}, "critical")
    assert [(is_open(state), bool(state.stale)) for state in (cycle(), cycle(), cycle())] == [
        (True, False),
        (True, False),
        (False, False),
    ]


def test_an_old_gap_or_another_dark_source_does_not_hold_a_finding(cycle):
    sources = [SourceState("source", True, components=["engine"]), SourceState("other", False)]
    world = {"gaps": [Gap("engine/quota", "HTTP 500")], "sources": sources}
    cycle(FAULT, **world), cycle(FAULT, **world)
    assert [is_open(cycle(**world)) for _ in range(3)] == [True, True, False]


def test_a_backend_is_dark_while_the_engine_that_names_it_is(cycle):
    store = component("store", contact=Contact("store:6379", Outcome.ANSWERED, named_by="engine"))
    sources = [SourceState("source", True, components=["engine"]), SourceState("store", True, components=["store"])]
    for _ in range(2):
        cycle(finding(subject="store"), components=[store], sources=sources)
    assert [cycle(up=False).stale for _ in range(6)][-1] == {"fault:store"}


def test_a_finding_from_elsewhere_is_dark_with_its_source(cycle):
    for _ in range(2):
        cycle(FAULT, sources=[SourceState("agent", True, findings=[FAULT.id])])
    assert [cycle(sources=[SourceState("agent", False)]).stale for _ in range(6)][-1] == {FAULT.id}


def test_a_symptom_is_never_a_root_while_its_cause_opens_or_clears(cycle):
    alone, caused = finding("symptom"), finding("symptom", caused_by=FAULT.id)
    cycle(alone)
    states = [cycle(FAULT, caused), cycle(alone), cycle(alone), cycle(alone)]
    roots = [[each.check for each in state.report.findings if not each.caused_by] for state in states]
    assert roots == [["fault"], ["fault"], ["fault"], ["symptom"]]


def test_severity_does_not_flap(cycle):
    levels = {"w": "warning", "c": "critical"}
    states = [cycle(finding(severity=levels[mark])) for mark in "wwcwccwcwww"][1:]
    assert "".join(state.report.findings[0].severity[0] for state in states) == "wwwwcccccw"
    assert [each.turn for state in states for each in state.transitions] == ["opened", "changed", "changed"]


def test_subjects_that_come_and_go_leave_nothing_behind(cycle):
    def alive():
        gc.collect()
        return sum(isinstance(each, Finding) for each in gc.get_objects())

    before = alive()
    for number in range(500):
        cycle(finding(subject=f"pod-{number // 2}"), finding(subject=f"blip-{number}"))
    assert alive() - before < 100


@pytest.mark.parametrize(("before", "expected"), [(Outcome.REFUSED, False), (Outcome.ANSWERED, True)])
def test_a_server_that_asks_for_a_password_is_no_longer_down_but_cannot_be_judged(cycle, before, expected):
    def world(outcome):
        source = SourceState("engine", outcome is Outcome.ANSWERED, components=["engine"])
        return {"components": [component(contact=Contact("engine:80", outcome))], "sources": [source]}

    cycle(FAULT, **world(before)), cycle(FAULT, **world(before))
    assert [is_open(cycle(**world(Outcome.DENIED))) for _ in range(4)][-1] is expected


@pytest.mark.parametrize(("gone", "status"), [("deploy/chat.yaml", "unknown"), ("deploy", "critical")])
def test_deleting_the_only_manifest_clears_its_findings_but_losing_its_folder_does_not(tmp_path, gone, status):
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy/chat.yaml").write_text(engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "300"}))
    options, tracker = Options(paths=(str(tmp_path / "deploy"),)), Tracker()

    def read():
        snapshot = take_snapshot(options)
        return tracker.update(snapshot, diagnose(snapshot)).report.status

    assert read() == "critical"
    (tmp_path / gone).rename(tmp_path / "elsewhere")
    assert [read() for _ in range(4)][-1] == status
