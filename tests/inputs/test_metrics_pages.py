"""One page of metrics, as different servers and collectors write it."""

import re

import pytest

from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.readings.metrics import read_page
from tests.support import CAPTURES, alarms, report_of

PAGE = (CAPTURES / "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy/vllm-metrics-2.prom").read_text()
OVERLOADED = (CAPTURES.parent / "cases/upstream/ray-metric-names/input/metrics.prom").read_text()


def each_sample(page, pattern, replacement):
    return re.sub(pattern, replacement, page, flags=re.MULTILINE)


SPELLINGS = {
    "exemplars": lambda page: each_sample(page, r"^(\w.*)$", r'\1 # {trace_id="a} 7"} 0.5 1700000000.1') + "# EOF\n",
    "times and exemplars": lambda page: each_sample(page, r"^(\w.*)$", r'\1 1700000000.5 # {span="b"} 1'),
    "quoted names": lambda page: each_sample(page, r"^([\w:]+)\{(\w+)=", r'{"\1","\2"='),
    "quoted with dots": lambda page: each_sample(page, r"^vllm:(\w+)\{", r'{"vllm.\1", '),
    "collector": lambda page: page.replace("vllm:", "vllm_").replace("lmcache:", "lmcache_"),
    "ray": lambda page: page.replace("vllm:", "ray_vllm_"),
    "older ray": lambda page: page.replace("vllm:", "ray_vllm:"),
}


def series_of(page):
    component = read_page(Document("page", ".", page))
    return component and next(iter(component.pages.values()))[0].series


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_samples_and_findings(spell):
    assert spell(PAGE) != PAGE and series_of(spell(PAGE)) == series_of(PAGE)
    plain = OVERLOADED.replace("ray_vllm_", "vllm:")
    assert alarms(report_of({"m.txt": spell(plain)})) == alarms(report_of({"m.txt": plain})) != []


def test_another_program_whose_series_start_alike_is_no_engine():
    assert series_of('vllm_router_requests_total{route="/v1"} 5\nsglang_router_workers 2\n') is None


def test_a_brace_in_a_label_is_text():
    (sample,) = series_of('vllm:num_requests_waiting{model_name="a} 1 # {b"} 4\n')["vllm:num_requests_waiting"]
    assert (sample.labels, sample.value) == ({"model_name": "a} 1 # {b"}, 4)


def test_a_long_page_is_read_in_parts_with_true_line_numbers():
    padding = 'other_series{label="\u00e9"} 1\n' * 200_000
    report = report_of({"m.prom": padding + OVERLOADED})
    assert alarms(report) == alarms(report_of({"m.prom": OVERLOADED}))
    assert report.findings[0].evidence[0].line == 200_001


def test_a_log_that_is_pasted_after_a_page_is_read_too():
    died = "ERROR 01-01 00:00:00 [core.py:1] torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    assert set(alarms(report_of({"paste.txt": OVERLOADED + died}))) > set(alarms(report_of({"m.prom": OVERLOADED})))
