"""What checks see of a server that is read again and again."""

from kvdoctor.app.history import READINGS_KEPT, History
from kvdoctor.diagnosis import diagnose
from kvdoctor.live.monitoring.cadvisor import container_usage
from kvdoctor.model import Reading
from tests.checks.cases import page
from tests.checks.test_mp_mode import stores
from tests.checks.test_operator_chain import traffic
from tests.exporters.stand_ins import component
from tests.support import found, snapshot_of

INTERVAL = 15


def last_of(pages):
    """The snapshot after one reading of each page."""
    history = History()
    for number, text in enumerate(pages, 1):
        snapshot = snapshot_of({"metrics": text})
        for (scrape,) in snapshot.components[0].pages.values():
            scrape.time = number * INTERVAL
        history.extend(snapshot.components)
    return snapshot


def then_only_lookups(*pages):
    return [
        text + page(lmcache_mp_lookup_requested_tokens_total=1000 * number)
        for number, text in enumerate([*pages, *[pages[-1]] * 20])
    ]


def test_lost_writes_stay_critical_while_only_lookups_come():
    snapshot = last_of(then_only_lookups(stores(1000, 1000), stores(1040, 1000, 20, 20)))

    finding = found(diagnose(snapshot), "l2-stores-failing")
    assert finding.severity == "critical" and "40 of 40" in finding.summary
    assert len(snapshot.components[0].pages["mp"]) == READINGS_KEPT + 1


def test_an_outage_that_is_over_does_not_come_back():
    snapshot = last_of(then_only_lookups(stores(1000, 100), stores(1040, 140, 20, 20)))

    assert not found(diagnose(snapshot), "l2-stores-failing")


def test_one_burst_with_nothing_stored_shows_once_the_counters_were_flushed():
    idle, busy = (
        traffic(requests, lmcache__num_stored_tokens_total=0, vllm__prompt_tokens_total=requests)
        for requests in (0, 40)
    )

    assert not found(diagnose(last_of([idle, busy])), "nothing-stored")
    assert found(diagnose(last_of([idle, *[busy] * 10])), "nothing-stored")


def test_a_pods_memory_history_follows_it_from_one_component_to_another():
    history = History()
    for number, name in enumerate(["chat (other pods)", "chat (chat-1)", "chat (other pods)"]):
        usage = container_usage("metrics.k8s.io", ("llm", "chat-1", "main"), 100, [Reading(number * 60, number)], 1)
        history.extend([component(name, usage=[usage])])
    assert [each.used for each in usage.readings] == [0, 1, 2]
