import csv
import statistics

import pytest
from msgspec.structs import replace

from kvdoctor.analysis.forecast import Outlook, forecast_usage
from kvdoctor.analysis.forecast.replay import replay
from kvdoctor.app.history import History
from kvdoctor.inputs.histories import read_history
from kvdoctor.model import Basis, Component, Origin, Reading, Resource, Role, Usage
from kvdoctor.model.usage import Expiry, HistoryRow
from tests.analysis.forecast import shapes
from tests.support import DATA

TRACES = [
    (index.parent / f"{entry['name']}.csv", entry)
    for index in sorted(DATA.glob("traces/*/index.csv"))
    for entry in csv.DictReader(index.read_text().splitlines())
]


def usage_of(level, seconds=120, resource=Resource.CONTAINER_MEMORY, **fields):
    return Usage(resource, Origin("test"), 1000, [Reading(t, level(t)) for t in range(seconds + 1)], **fields)


@pytest.mark.parametrize(("path", "entry"), TRACES, ids=[path.stem for path, _ in TRACES])
def test_recorded_traces_at_two_time_scales(path, entry):
    rows, cap = read_history(path.read_text()), float(entry["declared_cap_bytes"] or 0) or None
    if entry["killed"] == "yes":
        assert shapes.lead(rows, float(entry["t_kill_s"]), cap) >= 20
    else:
        assert not any(shapes.alarms(rows, cap=cap))
    stretched = [
        replace(row, time=row.time * 32, expiry=row.expiry and replace(row.expiry, mean_ttl=row.expiry.mean_ttl * 32))
        for row in rows
    ]
    assert shapes.alarms(stretched, shapes.HORIZON * 32, cap) == shapes.alarms(rows, cap=cap)


@pytest.mark.parametrize("shape", shapes.KILLS)
def test_each_shape_of_kill_is_foreseen(shape):
    leads = [shapes.lead(*shapes.sample(shape, seed, irregular=seed % 2 == 1)) for seed in range(4)]
    assert min(leads) >= 20 and statistics.median(leads) >= 45


@pytest.mark.parametrize("shape", shapes.SURVIVORS)
def test_no_shape_of_survivor_alarms(shape):
    for seed in range(4):
        assert not any(shapes.alarms(shapes.sample(shape, seed, irregular=seed % 2 == 1)[0]))


def test_a_straight_line_gets_its_exact_time_also_beyond_the_horizon():
    near, far = (forecast_usage(usage_of(lambda t, start=start: start + 2 * t), 60) for start in (660, 160))
    assert (near.alarm, near.seconds_left) == (True, pytest.approx(50))
    assert (far.alarm, far.seconds_left) == (False, pytest.approx(300))


@pytest.mark.parametrize(
    ("resource", "cap", "alarm"),
    [
        (Resource.CONTAINER_MEMORY, None, True),
        (Resource.CONTAINER_MEMORY, 900, False),
        (Resource.CONTAINER_MEMORY, 500, True),  # It has grown past the cap.
        (Resource.CONTAINER_MEMORY, 1000, True),  # No room is left for the process itself.
        (Resource.STORE_MEMORY, 1000, False),  # The store evicts at its own limit.
        (Resource.DISK, 990, False),
        (Resource.DISK, 1200, True),
    ],
)
def test_a_cap_silences_only_what_it_bounds(resource, cap, alarm):
    assert forecast_usage(usage_of(lambda t: 7 * t, resource=resource, cap=cap), 60).alarm is alarm


def test_a_short_history_is_not_called_steady():
    assert forecast_usage(usage_of(lambda t: 500, seconds=30), 60).outlook is Outlook.LEARNING
    assert forecast_usage(usage_of(lambda t: 500), 60).outlook is Outlook.STEADY


def test_growth_too_fast_for_the_horizon_alarms_at_the_brink_except_on_a_gpu():
    assert forecast_usage(usage_of(lambda t: 8 * t), 1800).alarm
    assert not forecast_usage(usage_of(lambda t: 8 * t, resource=Resource.GPU_MEMORY), 1800).alarm


@pytest.mark.parametrize("afterwards", [850, 300])
def test_the_alarm_clears_when_growth_stops_or_memory_is_freed(afterwards):
    rows = [HistoryRow(t, 8.5 * t if t <= 100 else afterwards, 1000) for t in range(200)]
    alarms = shapes.alarms(rows)
    assert alarms[100] and not any(alarms[117:])


def test_a_step_inside_a_long_gap_is_no_trend():
    rows = [HistoryRow(t, 400 if t < 100 else 900, 1000) for t in (*range(10), *range(150, 200))]
    assert not any(shapes.alarms(rows))


def test_repeated_times_and_no_use_at_all_are_harmless():
    assert not any(verdict.alarm for verdict in replay([HistoryRow(t // 3, 0, 1000) for t in range(300)], 60))


def observed(history, time, life="first", present=True):
    usage = Usage(Resource.CONTAINER_MEMORY, Origin("test"), 1e9, [Reading(time, time)], life=life)
    component = Component(name="store", role=Role.STORE, basis=Basis.SIGNALS, origin=Origin("test"), usage=[usage])
    history.extend([component] if present else [])
    return usage.readings


def test_history_is_thinned_and_bounded_and_ends_with_the_latest_reading():
    history = History(horizon=600)
    for time in range(3000):
        readings = observed(history, time)
    assert len(readings) <= 302
    assert readings[-1].time == 2999 and 2200 <= readings[-1].time - readings[0].time <= 2250


def test_history_outlasts_a_missed_reading_and_a_restart_but_not_a_long_absence():
    history = History(horizon=60)
    observed(history, 1)
    observed(history, 2, present=False)
    assert len(observed(history, 3)) == 2
    assert len(observed(history, 4, life="second")) == 3
    for time in range(5, 15):
        observed(history, time, present=False)
    assert len(observed(history, 15, life="second")) == 1


def test_a_container_that_is_killed_again_and_again_is_judged_by_its_earlier_runs():
    def alarms(*runs):
        used = [level for run in runs for level in run]
        return [each.alarm for each in replay([HistoryRow(30 * n, level, 1000) for n, level in enumerate(used)], 1800)]

    doomed, cured = range(120, 1000, 22), [min(level, 400) for level in range(120, 1000, 22)]
    assert all(alarms(doomed, doomed)[-30:])
    assert all(alarms(doomed, doomed, doomed)[-60:])
    assert not any(alarms(doomed, cured)[-15:])


def test_keys_that_expire_in_time_bound_a_store():
    def alarmed(ttl):
        rows = [HistoryRow(t, 400 + 4 * t, 1000, expiry=Expiry(ttl - t / 2, 0)) for t in range(110)]
        return any(each.alarm for each in replay(rows, 60))

    assert not alarmed(110)
    assert alarmed(600)


def test_a_restart_begins_a_new_trend():
    leak = usage_of(lambda t: 300 + 4 * t)
    assert forecast_usage(leak, 60).alarm
    assert forecast_usage(replace(leak, restarts=[110]), 60).outlook is Outlook.LEARNING


def test_a_fill_after_the_start_that_levels_off_raises_no_alarm():
    assert not any(shapes.alarms([HistoryRow(t, min(690, 125 + 8.6 * t), 1000) for t in range(160)]))
