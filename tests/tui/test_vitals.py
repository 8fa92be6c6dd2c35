"""The screen's account of traffic, tiers and tenants."""

from kvdoctor.app.history import History
from kvdoctor.app.options import Options
from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Role, Sample
from kvdoctor_tui.cache_path import cache_path
from kvdoctor_tui.view import Viewer
from tests.simulation import CachingStack
from tests.tui.driving import LARGE, ScriptedFeed, opened
from tests.tui.readings import component, engine, finding, reading


def view_of(*components, findings=()):
    return Viewer(Options(), live=True).view(*reading(list(components), findings))


async def test_a_cache_that_has_stopped_hitting_is_not_green():
    stack, history = CachingStack(1, rate=6), History()
    stack.timestamps = True
    for _ in range(4):
        stack.run(15)
        history.extend((snapshot := stack.snapshot()).components)

    async with opened(ScriptedFeed((snapshot, diagnose(snapshot))), LARGE) as terminal:
        await terminal.press("2")
        await terminal.shows("EVICT/S")
        rows = {words[2]: words for line in terminal.text().splitlines() if len(words := line.split()) > 8}

    health, _, _, rate, first_token, hits = rows["chat-0"][1:7]
    assert (health, hits) == ("WARNING", "0%") and 4 < float(rate) < 8 and first_token.endswith("ms")
    evictions = next(word for word in rows["redis"][4:] if word != "-")
    assert 4 < float(evictions) < 8


def test_an_engine_whose_store_is_down_is_marked():
    store = component("redis-0", Role.STORE, {"redis:used_memory": 1})
    down = finding("remote-store-unreachable", "redis-0")

    assert view_of(engine("chat"), store).members["chat"].health == "ok"
    marked = view_of(engine("chat"), store, findings=[down]).members["chat"]
    assert (marked.health, marked.reason) == ("warning", "its cache is down: remote-store-unreachable")


def test_tiers_that_the_stack_lacks_are_left_out():
    for adapters, titles in ((0, ["GPU", "CPU"]), (1, ["GPU", "CPU", "REMOTE"])):
        view = view_of(engine("chat"), component("mp", Role.MP_SERVER, {"status:l2_adapters": adapters}))

        assert [tier.title for tier in cache_path(view.members["chat"], view)] == titles


def test_without_quotas_the_tenants_are_the_salts():
    series = {
        f"lmcache_mp_lookup_{name}_tokens_total": [Sample({"cache_salt": "a"}, a), Sample({"cache_salt": "b"}, b)]
        for name, a, b in (("requested", 1000, 4000), ("hit", 900, 0))
    }
    tenancies = view_of(component("mp", Role.MP_SERVER, series)).tenancies

    assert [(each.tenant.salt, each.hit_rate) for each in tenancies] == [("b", 0), ("a", 0.9)]
