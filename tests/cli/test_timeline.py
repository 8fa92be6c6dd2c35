"""`kvdoctor timeline` on logs and Kubernetes Events. Prometheus is in tests/real."""

import json
import time
from datetime import datetime

import pytest
from click.testing import CliRunner

from kvdoctor.cli import main
from kvdoctor.errors import KvdoctorError
from kvdoctor.syntax.spoken_times import parse_span

NOW = datetime.fromisoformat("2026-03-14T09:30+01:00").timestamp()
NIGHT = ("--since", "2026-03-14 01:00Z", "--until", "2026-03-14 05:00Z")
POD = "chat-5b8f6d7c99-k4wzt"
START = "(APIServer pid=1) INFO 03-14 {} [api_server.py:1] vLLM API server version 0.32.0"
READY = "(APIServer pid=1) INFO:     Application startup complete."


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def run(*arguments, **options):
    return CliRunner().invoke(main, ["timeline", *arguments], catch_exceptions=False, **options)


def account(*arguments, **options):
    return json.loads(run(*arguments, *NIGHT, "--format", "json", **options).stdout)


def log(folder, *lines):
    (folder / "vllm.log").write_text("".join(f"2026-03-14T{clock}Z {text.format(clock)}\n" for clock, text in lines))
    return "vllm.log"


def event(clock, kind, name, reason, message, type="Normal", **more):
    stamp = f"2026-03-14T{clock}Z"
    target = {"kind": kind, "name": name, "namespace": "llm"}
    head = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": f"{name}.1", "namespace": "llm"}}
    times = {"firstTimestamp": stamp, "lastTimestamp": stamp}
    return head | times | {"involvedObject": target, "reason": reason, "message": message, "type": type} | more


def events(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=1)


@pytest.mark.parametrize(
    ("since", "until", "start", "end"),
    [
        ("2h", "", "14T07:30", "14T09:30"),
        ("1h30m", "now", "14T08:00", "14T09:30"),
        ("90 Minutes ago", "an hour ago", "14T08:00", "14T08:30"),
        ("now-1d", "-12h", "13T09:30", "13T21:30"),
        ("last 2 days and 1 hour", "", "12T08:30", "14T09:30"),
        ("22:00", "6am", "13T22:00", "14T06:00"),
        ("2:15", "02:45:00", "14T02:15", "14T02:45"),
        ("Yesterday 10pm", "today", "13T22:00", "14T00:00"),
        ("yesterday at noon", "midnight", "13T12:00", "14T00:00"),
        ("last night", "last night", "13T18:00", "14T08:00"),
        ("last night 2am", "", "14T02:00", "14T09:30"),
        ("thursday 9am", "Fri", "12T09:00", "13T00:00"),
        ("Mar 13 23:00", "14 March 2026 1:00", "13T23:00", "14T01:00"),
        ("13/03/2026 23:00", "2026-03-15", "13T23:00", "14T09:30"),
        ("2026-03-14T02:30Z", "03:00 UTC", "14T03:30", "14T04:00"),
        ("02:00 UTC+2", "2026-03-14 03:00 America/New_York", "14T01:00", "14T08:00"),
        ("02:00 CET", "", "14T02:00", "14T09:30"),
        (str(int(NOW) - 3600), f"{int(NOW) - 60}000", "14T08:30", "14T09:29"),
    ],
)
def test_times_as_people_type_them(since, until, start, end):
    expected = tuple(datetime.fromisoformat(f"2026-03-{each}+01:00").timestamp() for each in (start, end))
    assert parse_span(since, until, NOW) == expected


@pytest.mark.parametrize(
    ("since", "until", "why"),
    [
        ("12", "", "not a time"),
        ("", "", "not a time"),
        ("a while", "", "not a time"),
        ("25:00", "", "not a time"),
        ("03/04/2026", "", "day or the month"),
        ("3.2.2026 10:00", "", "day or the month"),
        ("02:00 IST", "", "several zones"),
        ("02:00 Europe/Atlantis", "", "not a known time zone"),
        ("2027-01-01", "", "not in the past"),
        ("1h", "2h", "not after --since"),
    ],
)
def test_an_unclear_time_is_refused(since, until, why):
    with pytest.raises(KvdoctorError, match=why):
        parse_span(since, until, NOW)


def test_a_crash_begins_with_its_error_and_ends_when_a_new_process_serves(tmp_path):
    found = account(
        log(
            tmp_path,
            ("01:10:00", START),
            ("01:12:00", READY),
            ("03:00:00", "(EngineCore pid=9) ERROR 03-14 {} [core.py:1] EngineCore encountered a fatal error."),
            ("03:00:01", "(EngineCore pid=9) ERROR 03-14 {} [core.py:1] KeyError: 'key hf_" + "aB3" * 11 + "'"),
            ("03:02:00", START),
            ("03:05:00", READY),
        )
    )
    (incident,) = found["incidents"]
    assert (incident["start"], incident["end"]) == ("2026-03-14T03:00:00.000Z", "2026-03-14T03:05:00.000Z")
    assert "KeyError" in incident["first_cause"]["summary"]
    assert "aB3aB3" not in json.dumps(found)
    assert [each["time"] for each in found["events"]] == sorted(each["time"] for each in found["events"])


def test_an_outage_in_a_log_has_its_times_in_the_local_zone(tmp_path):
    warning = "[2026-03-14 {},000] LMCache WARNING: "
    name = log(
        tmp_path,
        ("01:10:00", START),
        ("01:12:00", READY),
        ("02:00:00", warning + "LMCache server is unhealthy — entering degraded mode"),
        ("02:20:00", warning + "LMCache server is healthy again — resuming normal operation"),
    )
    result = run(name, *NIGHT)
    assert result.exit_code == 1
    assert "from 2026-03-14 03:00:00 for 20 min" in result.stdout
    assert run(name, *NIGHT, "--fail-on", "never").exit_code == 0
    assert run(name, "--since", "2026-03-14 01:00Z", "--until", "01:50Z").exit_code == 0


def test_a_log_of_another_day_proves_nothing(tmp_path):
    result = run(log(tmp_path, ("01:10:00", START), ("01:12:00", READY)), "--since", "2026-03-15", "--until", "6:00")
    assert result.exit_code == 2
    assert "outside this span" in " ".join(result.stdout.split())


def test_a_rollout_is_the_cause_of_its_pods_failures():
    saved = events(
        event(
            "02:03:00",
            "Pod",
            POD,
            "BackOff",
            "Back-off restarting failed container",
            "Warning",
            count=9,
            lastTimestamp="2026-03-14T02:30:00Z",
        ),
        event(
            "02:00:00", "Deployment", "chat", "ScalingReplicaSet", "Scaled up replica set chat-5b8f6d7c99 from 0 to 1"
        ),
        event(
            "02:00:01", "Deployment", "chat", "ScalingReplicaSet", "Scaled down replica set chat-7d9c6b5f48 from 2 to 1"
        ),
        event("02:00:05", "Pod", POD, "Pulled", "Pulled the image"),
    )
    found = account("-", input=saved)
    (incident,) = found["incidents"]
    assert (incident["first_cause"]["kind"], incident["end"]) == ("rollout", "2026-03-14T02:30:00.000Z")
    assert [each["kind"] for each in found["events"]] == ["rollout", "scaled", "cluster-warning", "cluster-warning"]


def test_scaling_and_a_slow_start_are_no_incident():
    saved = events(
        event("02:00:00", "Deployment", "chat", "ScalingReplicaSet", "Scaled up replica set chat-5b8f6d7c99 to 3"),
        event("02:01:00", "Pod", POD, "Unhealthy", "Startup probe failed: connection refused", "Warning"),
    )
    assert account("-", input=saved)["status"] == "ok"


def test_users_text_stays_text_in_markdown():
    saved = events(event("02:00:00", "Pod", POD, "Evicted", "a | b\n<img src=x> @here [x](http://y)", "Warning"))
    row = next(
        each
        for each in run("-", *NIGHT, "--format", "markdown", input=saved).stdout.splitlines()
        if each.startswith("| 2026")
    )
    assert row.count("|") - row.count("\\|") == 5
    assert "\\<img src=x\\> \\@here \\[x\\]" in row


def test_a_source_with_no_past_is_refused():
    result = run("--since", "1h")
    assert result.exit_code == 2
    assert "--prometheus" in result.output
