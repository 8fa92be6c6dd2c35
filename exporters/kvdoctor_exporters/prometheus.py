"""A page of series as Prometheus text."""

from collections.abc import Iterator

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kvdoctor_exporters.catalog import Page

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROCESS = ProcessCollector(registry=None)


class _PageCollector(Collector):
    def __init__(self, page: Page) -> None:
        self._page = page

    def collect(self) -> Iterator[Metric]:
        for metric, samples in self._page.items():
            kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
            family = kind(metric.name, metric.help, labels=metric.labels)
            for labels, value in samples.items():
                family.add_metric(labels, value)
            yield family
        yield from _PROCESS.collect()


def render(page: Page) -> bytes:
    """With the agent's own memory, CPU time and open files."""
    return generate_latest(_PageCollector(page))
