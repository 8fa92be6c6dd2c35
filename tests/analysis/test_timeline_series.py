"""The timeline's reading of series, on recordings written out by hand."""

from kvdoctor.diagnosis.timeline.account import reconstruct
from kvdoctor.model import Report, Role, Snapshot, Status
from kvdoctor.model.options import Rules
from kvdoctor.model.recording import Recording, Target
from kvdoctor.products.lmcache import series as lmcache

TIMES = [1_800_000_000.0 + 15 * index for index in range(400)]


def points(value):
    return {time: found for index, time in enumerate(TIMES) if (found := value(index)) is not None}


def server(name="cache", role=Role.MP_SERVER, up=lambda _: 1, started=lambda _: 1, **series):
    values = {getattr(lmcache, key): points(value) for key, value in series.items()}
    return Target(name=name, workload=name, role=role, series=values, up=points(up), started=points(started))


def writes(sent, stored, ended=None, **more):
    return server(L2_SUBMITTED=sent, L2_TASKS_SUBMITTED=sent, L2_TASKS_ENDED=ended or sent, L2_COMPLETED=stored, **more)


def incidents(*targets):
    recording = Recording(source="prometheus", times=TIMES, targets=list(targets))
    sources = {"snapshot": Snapshot(), "report": Report(status=Status.OK), "cluster_events": []}
    found = reconstruct(TIMES[0], TIMES[-1], recording=recording, rules=Rules(), **sources).incidents
    return [(each.first_cause.kind, TIMES.index(each.start), each.end and TIMES.index(each.end)) for each in found]


def test_a_few_failed_scrapes_of_one_process_are_no_outage():
    assert incidents(server(up=lambda at: int(not 50 <= at < 53))) == []
    assert incidents(server(up=lambda at: int(not 50 <= at < 60))) == [("down", 50, 60)]


def test_a_store_that_hangs_is_seen_although_no_write_fails():
    def ended(at):
        return 100 if 100 <= at < 150 else at

    assert incidents(writes(lambda at: at, ended, ended)) == [("store-failing", 101, 150)]


def test_a_new_process_that_has_stored_as_much_as_the_old_one_shows_the_recovery():
    target = writes(
        lambda at: min(at, 50) if at < 60 else 5, lambda at: min(at, 5), started=lambda at: 100 * (at >= 60)
    )
    assert incidents(target) == [("store-failing", 6, 60)]


def test_a_server_that_is_down_all_night_is_not_blamed_for_a_later_fault():
    forgotten = server("old", up=lambda _: 0)
    failing = writes(lambda at: at, lambda at: min(at, 300))
    assert incidents(forgotten, failing) == [("down", 0, None), ("store-failing", 301, None)]
