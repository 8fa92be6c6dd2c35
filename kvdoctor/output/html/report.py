"""The page of `check`."""

from collections.abc import Iterator

from kvdoctor.analysis.budget import memory_tiers
from kvdoctor.analysis.hit_rates import served_by_any
from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Report
from kvdoctor.model.units import format_bytes
from kvdoctor.output.html import page
from kvdoctor.output.html.charts import Bar, LineChart, clock, line_chart, percent
from kvdoctor.redaction import Redactor

_MOST_CHARTS = 12
_FEWEST_READINGS = 3


def render(report: Report, scene: Scene) -> str:
    shown = Redactor(scene.snapshot).redact
    memory = sorted(_memory_bars(scene), key=lambda bar: (bar.limit or 1) - sum(share for _, share in bar.parts))
    return page(
        "report.html",
        report=report,
        hit_bars=hit_bars(report)[:_MOST_CHARTS],
        memory_bars=shown(memory[:_MOST_CHARTS]),
        charts=shown([*_memory_histories(scene), *_logged_hit_rates(scene)][:_MOST_CHARTS]),
    )


def hit_bars(report: Report) -> list[Bar]:
    return [
        Bar(each.workload, list(each.tier_shares.items()), percent(each.hit_rate), each.baseline_hit_rate)
        for each in report.vitals
        if each.hit_rate is not None
    ]


def _memory_bars(scene: Scene) -> Iterator[Bar]:
    """What is in use where that was read, and otherwise what the cache tiers will take."""
    for workload, (component, *_) in scene.replicas.items():
        for usage in component.usage:
            if usage.readings and usage.limit:
                label = f"{workload}, {usage.resource.replace('_', ' ')} {usage.name}".strip()
                yield _against_limit(label, [("in use", usage.readings[-1].used)], usage.limit)
        limit, tiers = component.container.memory_limit, memory_tiers(component, scene)
        if limit and tiers and not component.usage:
            yield _against_limit(workload, [(tier.title, tier.total) for tier in tiers], limit.size)


def _against_limit(label: str, parts: list[tuple[str, float]], limit: float) -> Bar:
    total = sum(size for _, size in parts)
    whole = max(total, limit) or 1
    caption = f"{format_bytes(total)} of {format_bytes(limit)}"
    return Bar(label, [(name, size / whole) for name, size in parts], caption, limit / whole)


def _memory_histories(scene: Scene) -> Iterator[LineChart]:
    histories = [
        (component.name, usage)
        for component in scene.snapshot.components
        for usage in component.usage
        if len(usage.readings) >= _FEWEST_READINGS and usage.limit
    ]
    for name, usage in sorted(histories, key=lambda each: -each[1].readings[-1].used / each[1].limit)[:_MOST_CHARTS]:
        points = [(reading.time, reading.used) for reading in usage.readings]
        title = f"{name}: {usage.resource.replace('_', ' ')} against its limit"
        yield line_chart(title, points, clock(points), format_bytes, limit=usage.limit)


def _logged_hit_rates(scene: Scene) -> Iterator[LineChart]:
    for component in scene.snapshot.components:
        for event in component.logged("vllm-status"):
            lines = [line for line in event.recent if "gpu" in line]
            if len(lines) >= _FEWEST_READINGS:
                rates = [served_by_any([line["gpu"] / 100, line.get("external", 0) / 100]) for line in lines]
                title = f"{component.name}: hit rate in its last {len(lines)} status lines"
                yield line_chart(title, list(enumerate(rates, 1)), "{:.0f}".format, percent, top=1)
