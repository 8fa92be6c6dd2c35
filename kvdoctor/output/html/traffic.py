"""The page of `traffic`."""

from kvdoctor.model.traffic import TrafficReport
from kvdoctor.output.html import page
from kvdoctor.output.html.charts import Bar, line_chart, percent
from kvdoctor.output.traffic import MISS_LABELS, SIZE_LABELS


def render(result: TrafficReport) -> str:
    traffic = result.traffic
    tokens = {"hit": traffic.hit_tokens} | {MISS_LABELS[miss]: count for miss, count in traffic.misses.items() if count}
    curve = [(point.capacity_tokens, point.hit_rate) for point in traffic.whole_curve]
    marks = [(traffic.knee.capacity_tokens, "knee")] if traffic.knee else []
    marks += [(traffic.capacity_tokens, "this cache")] if traffic.capacity_tokens else []
    title = "Hit rate by the tokens of cache for each replica; the dashed line is one unbounded cache"
    chart = None
    if len(curve) > 1:
        chart = line_chart(title, curve, _tokens, percent, limit=traffic.ceiling, marks=marks, logarithmic=True)
    return page(
        "traffic.html",
        result=result,
        report=result.report,
        chart=chart,
        size_labels=SIZE_LABELS,
        token_bars=[Bar(name, [("", count / traffic.prompt_tokens)], f"{count:,}") for name, count in tokens.items()],
        routing_bars=[Bar(each.routing, [("", each.hit_rate)], percent(each.hit_rate)) for each in traffic.routings],
    )


def _tokens(count: float) -> str:
    return f"{count / 1e6:.3g}M" if count >= 1e6 else f"{count / 1e3:.3g}k" if count >= 1e3 else f"{count:.0f}"
