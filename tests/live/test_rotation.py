import pytest

from kvdoctor.live.rotation import Candidate, Rotation


def fleet(count, suspects=0, workloads=7):
    return [Candidate(f"pod-{n}", f"w{n % workloads}", n >= count - suspects) for n in range(count)]


@pytest.mark.parametrize(("suspects", "cycles"), [(0, 30), (10, 36), (400, 60)])
def test_all_are_read_in_the_stated_time_and_suspects_first(suspects, cycles):
    rotation, pods = Rotation(100), fleet(1000, suspects)
    readings = [set(rotation.choose(pods)) for _ in range(2 * cycles)]

    assert f"all in {cycles} cycles" in rotation.why_unread()
    assert {len(each) for each in readings} == {100}
    assert len(set().union(*readings[:cycles])) == len(set().union(*readings[cycles:])) == 1000
    assert readings[0] == readings[1] == readings[2] != readings[3]
    in_trouble = {each.name for each in pods if each.suspect}
    assert all(len(each & in_trouble) >= min(suspects, 50) for each in readings)


def test_newcomers_do_not_starve_the_others():
    rotation, old, read = Rotation(4), fleet(12), set()
    for cycle in range(18):
        new = [Candidate(f"new-{cycle}-{n}", "job", suspect=True) for n in range(10)]
        read.update(rotation.choose([*new, *old]))
    assert read >= {each.name for each in old}


def test_a_large_workload_does_not_crowd_out_a_small_one():
    assert "small" in Rotation(2).choose([*fleet(50, workloads=1), Candidate("small", "other")])
