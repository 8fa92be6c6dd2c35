import json
from datetime import UTC, datetime

import pytest

from kvdoctor.inputs.histories import read_history
from tests.support import DATA, run

TRACES = DATA / "traces/mixed"


def samples(*arguments, **keywords):
    return json.loads(run("forecast", *arguments, "--horizon", "60s", "--format", "json", **keywords).stdout)["samples"]


def range_reply(*series):
    result = [{"metric": labels, "values": [[time, str(value)] for time, value in points]} for labels, points in series]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


LEAK = [(1_700_000_000 + t, 7 * t) for t in range(130)]


def test_one_verdict_a_row_that_later_rows_do_not_change():
    lines = (TRACES / "redis_steady.csv").read_text().splitlines()
    whole = samples(TRACES / "redis_steady.csv")
    assert len(whole) == len(lines) - 1
    assert whole[0] == {"t_s": 1.0, "alarm": False, "seconds_left": None, "outlook": "learning"}
    assert whole[-30]["alarm"] and whole[-30]["seconds_left"] == pytest.approx(30, abs=4)
    assert samples("-", input="\n".join(lines[:120])) == whole[:119]


def test_the_text_draws_the_curve_and_the_exit_status_follows_the_last_verdict():
    capped, unknown = (
        run("forecast", TRACES / "redis_lru_90.csv", "--horizon", "60s", *cap) for cap in (("--cap", "228Mi"), ())
    )
    assert (capped.exit_code, "No alarm." in capped.output, "within its cap" in capped.output) == (0, True, True)
    assert (unknown.exit_code, "Alarm from" in unknown.output) == (0, True)
    killed = run("forecast", TRACES / "shm_growth.csv", "--horizon", "60s")
    assert killed.exit_code == 1
    assert all(part in killed.output for part in ("256 MiB ┤", "█", "!!!", "to the end"))


def test_a_history_shorter_than_the_horizon_says_so():
    assert "Not judged" in run("forecast", TRACES / "ramp_then_flat.csv").output


def test_a_range_query_with_its_limit_a_restart_and_a_missing_point():
    pod = {"namespace": "llm", "pod": "cache-0", "container": "redis"}
    use = pod | {"__name__": "container_memory_working_set_bytes"}
    reply = range_reply(
        (use | {"id": "new"}, [*LEAK[:100], (LEAK[100][0], "NaN"), *LEAK[101:]]),
        (use | {"id": "old"}, [(LEAK[0][0] - 5, 990)]),
        (pod | {"__name__": "container_spec_memory_limit_bytes"}, [(LEAK[0][0], 1000)]),
    )
    verdicts = samples("-", input=reply)
    assert len(verdicts) == 131 and verdicts[-1]["seconds_left"] == pytest.approx(97 / 7, abs=0.1)


def test_a_range_query_of_one_expression_takes_its_limit_from_the_option():
    assert samples("-", "--limit", "1000", input=range_reply(({}, LEAK)))[-1]["alarm"]


def test_a_spreadsheet_export_with_fewer_columns_and_an_empty_cell():
    rows = "".join(f"{t},{'' if t == 100 else 7 * t}\r\n" for t in range(130))
    text = f"t_s,working_set_bytes\r\n{rows}".encode("utf-8-sig")
    assert samples("-", "--limit", "1000", input=text)[-1]["alarm"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs the column t_s"),
        ("\0\1\2", "needs the column t_s"),
        ("t_s,anon_bytes,limit_bytes\n", "no readings"),
        ("t_s,anon_bytes,limit_bytes\n1,nan,5\n", "line 2: anon_bytes is 'nan'"),
        ("t_s,anon_bytes,limit_bytes\n1,-1,5\n", "not a size"),
        ("t_s,anon_bytes,limit_bytes\n2,1,5\n1,1,5\n", "line 3: t_s goes back"),
        ("t_s,anon_bytes,limit_bytes\n1,1,max\n", "pass --limit"),
        ('{"data": ', "not valid JSON"),
        ("[1]", "query_range"),
        ('{"status": "error", "error": "bad step"}', "bad step"),
        (range_reply(({}, LEAK)), "pass --limit"),
        (range_reply(({"pod": "a"}, LEAK), ({"pod": "b"}, LEAK)), "several histories (a and b)"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_bad_input_is_named(text, cause):
    result = run("forecast", "-", input=text)
    assert result.exit_code == 2 and cause in result.output


def test_a_missing_file_and_a_bad_size_are_named(tmp_path):
    assert "No such file" in run("forecast", tmp_path / "none.csv").output
    assert "is not a size" in run("forecast", "-", "--cap", "lots").output


CLEAN = [(1798538400 + 30 * step, 2**32 + step * 32 * 2**20) for step in range(120)]
LIMIT = 2**33


def moment(seconds, spelling):
    return datetime.fromtimestamp(seconds, UTC).strftime(spelling)


EXPORTS = {
    "semicolons and a title": ("Memory of cache-0\n\nT_S;Usage_Bytes;Limit_Bytes", lambda t, u: f"{t};{u};{LIMIT}\n;;"),
    "tabs and milliseconds": ("t_s\tusage_bytes\tlimit_bytes", lambda t, u: f"{t}000\t{u}\t{LIMIT}"),
    "quoted thousands": ("t_s,usage_bytes,limit_bytes", lambda t, u: f'{t},"{u:,}","{LIMIT:,}"'),
    "bare thousands": ("t_s,usage_bytes,limit_bytes", lambda t, u: f"{t},{u:,},{LIMIT:,}"),
    "dots for thousands": ("t_s;usage_bytes;limit_bytes", lambda t, u: f"{t};{u:,};{LIMIT:,}".replace(",", ".")),
    "iso": ("timestamp,used (MiB),limit (GiB)", lambda t, u: f"{moment(t, '%Y-%m-%dT%H:%M:%SZ')},{u >> 20},8"),
    "day first": (
        "Time;Used;Limit",
        lambda t, u: f"{moment(t, '%d.%m.%Y %H:%M:%S')};{str(u / 2**30).replace('.', ',')} GiB;8 GiB",
    ),
    "grafana": ('sep=,\n"Time","redis","limit"', lambda t, u: f"{moment(t, '%F %T')},{u / 2**30} GiB,8 GiB"),
}


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("export", EXPORTS)
def test_a_history_reads_alike_however_it_was_exported(export, newest_first):
    header, row = EXPORTS[export]
    text = "\n".join([header, *(row(*each) for each in (CLEAN[::-1] if newest_first else CLEAN))])
    assert [(each.time, each.used, each.limit) for each in read_history(text)] == [(*each, LIMIT) for each in CLEAN]


@pytest.mark.parametrize(
    ("text", "ambiguity"),
    [
        ("t_s,usage_bytes,limit_bytes\n0,512,000,000,800,000,000\n", "separate thousands"),
        ("time\tused\tlimit\n0\t1,024 MiB\t8 GiB\n", "thousands or decimals"),
        ("time,used,limit\n01/02/2026 10:00,1,5\n02/02/2026 10:00,1,5\n", "day first or month first"),
        ("Time,cache-0,cache-1\n0,1,1\n", "several histories (cache-0 and cache-1)"),
        (range_reply(({"pod": "a", "cluster": "eu"}, LEAK), ({"pod": "a", "cluster": "us"}, LEAK)), "a/eu and a/us"),
    ],
)
def test_an_ambiguous_history_is_refused(text, ambiguity):
    result = run("forecast", "-", input=text)
    assert result.exit_code == 2 and ambiguity in result.output


def test_the_container_s_limit_is_taken_and_not_its_pod_s():
    limit = {"__name__": "container_spec_memory_limit_bytes", "pod": "a"}
    reply = range_reply(
        ({"pod": "a", "container": "redis"}, LEAK),
        (limit | {"container": "redis"}, [(0, 1000)]),
        (limit | {"container": ""}, [(1, 64000)]),
    )
    assert {row.limit for row in read_history(reply)} == {1000}
