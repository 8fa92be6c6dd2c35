"""The quick caches against slow and obvious ones, and against recordings of real vLLM."""

import gzip
import json
from collections import OrderedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdoctor.model.traffic import Miss, Routing
from kvdoctor.traffic import stack
from kvdoctor.traffic.blocks import chained
from kvdoctor.traffic.pool import Pool
from kvdoctor.traffic.records import requests_in
from kvdoctor.traffic.replay import Plan, Replay
from kvdoctor.traffic.request import Request
from tests.support import DATA

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
# The blocks of a request, how many of the last cannot hit, and whether a partial block follows.
REQUESTS = st.lists(st.tuples(st.lists(st.integers(0, 1), max_size=7), st.integers(0, 3), st.booleans()), max_size=40)


def chains(requests):
    return [(chained(blocks, None), max(0, len(blocks) - rest), partial) for blocks, rest, partial in requests]


def plain_lru_hits(requests, capacity):
    cache, hits = OrderedDict(), 0
    for keys, most, _ in requests:
        hits += next((number for number in range(most) if keys[number] not in cache), most)
        for key in reversed(keys):
            cache[key] = None
            cache.move_to_end(key)
        while len(cache) > capacity:
            cache.popitem(last=False)
    return hits


def block_by_block_hits(requests, blocks):
    free, key_of, copies = list(range(blocks - 1)), {}, {}
    for keys, most, partial in requests:
        held = []
        while len(held) < most and copies.get(keys[len(held)]):
            held.append(copies[keys[len(held)]][0])
            free.remove(held[-1])
        yield len(held)
        for position in range(len(held), len(keys) + partial):
            held.append(block := free.pop(0))
            if block in key_of:
                copies[key_of.pop(block)].remove(block)
            if position < len(keys):
                key_of[block] = keys[position]
                copies.setdefault(keys[position], []).append(block)
        for block in reversed(held):
            free.insert(len(free) if block in key_of else 0, block)


@seeded
@given(REQUESTS)
def test_the_one_pass_curve_equals_a_plain_lru_at_every_size(requests):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stack, "_GROUP", 4)
        patch.setattr(stack, "_SPARE_SLOTS", 1)
        history = stack.Stack()
        unbounded = sum(history.use(keys, most) for keys, most, _ in chains(requests))
    curve, sizes = stack.HitCurve([history]), list(range(1, 70))
    expected = [plain_lru_hits(chains(requests), size) for size in sizes]

    assert curve.hits(sizes) == expected
    assert unbounded == plain_lru_hits(chains(requests), 10**6)
    for wanted in range(1, expected[-1] + 1):
        assert curve.capacity_for(wanted) == next(size for size in sizes if expected[size - 1] >= wanted)
    assert curve.capacity_for(unbounded + 1) is None


@settings(seeded, max_examples=200)
@given(REQUESTS, st.integers(9, 24))
def test_a_pool_of_runs_equals_a_pool_of_blocks(requests, blocks):
    pool = Pool(blocks)

    assert [pool.use(*each) for each in chains(requests)] == list(block_by_block_hits(chains(requests), blocks))


@seeded
@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 1), min_size=1, max_size=12), st.sampled_from(["", "a", "b"])), min_size=1
    ),
    st.integers(1, 30),
    st.integers(1, 3),
    st.sampled_from([Routing.ROUND_ROBIN, Routing.SESSION, Routing.PREFIX, Routing.SHARED]),
)
def test_the_misses_add_up(prompts, capacity, replicas, routing):
    requests = [Request(format="", token_ids=ids, salt=salt) for ids, salt in prompts]
    replay = Replay(Plan(block_size=2, capacities=(capacity,), replicas=replicas, routing=routing), requests[0])
    hits = sum(map(replay.add, requests))
    result = replay.result()

    assert result.curve[0].hit_tokens == hits
    assert sum(result.misses.values()) == result.prompt_tokens - hits
    assert min(result.misses.values()) >= 0
    assert replicas > 1 or not result.misses[Miss.OTHER_REPLICA]


@pytest.mark.parametrize(("block_size", "capacity"), [(32, 7040), (128, 5120)])
def test_every_request_of_a_real_recording_is_predicted(block_size, capacity):
    folder = DATA / f"traffic/cached-tokens-block-{block_size}"
    bodies, answers, usages = (
        [json.loads(line) for line in gzip.decompress((folder / f"{name}.jsonl.gz").read_bytes()).splitlines()]
        for name in ("requests", "output_token_ids", "usage")
    )
    requests = [
        requests_in({"request": body, "response": {"choices": [{"token_ids": answer}]}})[0]
        for body, answer in zip(bodies, answers, strict=True)
    ]
    replay = Replay(Plan(block_size=block_size, capacities=(capacity,)), requests[0])

    assert list(map(replay.add, requests)) == [each["prompt_tokens_details"]["cached_tokens"] for each in usages]
    assert replay.result().misses[Miss.EVICTED] > 0
