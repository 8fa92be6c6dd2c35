"""Failed transfers count under every connector's names."""

import re

import pytest

from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.sglang.product import SGLANG_ENGINE
from kvdoctor.products.vllm.product import VLLM_ENGINE
from tests.support import alarms, report_of

ENGINES = {"vllm": VLLM_ENGINE, "sglang": SGLANG_ENGINE}
COUNTERS = [
    pytest.param(engine, counter, check, id=counter.series)
    for engine in ENGINES.values()
    for counters, check in (
        (engine.transfer_failures, "kv-transfers-failing"),
        (engine.store_failures, "connector-store-failing"),
    )
    for counter in counters
]
NOT_OF_A_TRANSFER = {"sglang:failed_session_recoveries", "sglang:hicache_prefetch_aux_alloc_failed_tokens"}


@pytest.mark.parametrize(("engine", "counter", "check"), COUNTERS)
def test_many_failures_alarm_and_a_few_do_not(engine, counter, check):
    def page(failed):
        labels = ",".join(f'{name}="{value}"' for name, value in counter.labels.items())
        attempts = {engine.series[Meaning.FINISHED_REQUESTS][0], counter.attempts} - {""}
        return {"m.prom": "".join(f"{name} 1000\n" for name in attempts) + f"{counter.series}{{{labels}}} {failed}\n"}

    assert alarms(report_of(page(300))) == [check]
    assert alarms(report_of(page(5))) == []


@pytest.mark.parametrize("package", ENGINES)
def test_every_failure_series_of_the_catalogue_is_read(package):
    engine, known = ENGINES[package], set(catalogue(package).section("series", None))
    counters = (*engine.transfer_failures, *engine.store_failures)
    names = [*(name for each in counters for name in (each.series, each.attempts) if name)]
    read = {name.removesuffix("_total") for name in (*names, *engine.series.get(Meaning.OFFLOADS_REFUSED, ()))}
    assert {name for name in known if re.search("fail|expir", name)} - NOT_OF_A_TRANSFER <= read <= known
