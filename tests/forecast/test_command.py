import json

import pytest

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
