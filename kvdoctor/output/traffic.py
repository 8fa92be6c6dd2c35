"""A traffic report as text with charts, or as JSON."""

import json
from collections.abc import Callable, Iterator

import msgspec
from click import style

from kvdoctor.model.traffic import Miss, Routing, Traffic, TrafficReport, short_curve
from kvdoctor.model.units import format_bytes, listing, plural
from kvdoctor.output import json_report, terminal
from kvdoctor.output.terminal import width, wrapped

SCHEMA = 1
MISS_LABELS = {
    Miss.FIRST_SEEN: "first seen",
    Miss.PREFIX_CHANGED: "prefix changed",
    Miss.EVICTED: "evicted",
    Miss.OTHER_REPLICA: "on another replica",
    Miss.ISOLATED: "salt or adapter",
    Miss.PARTIAL_BLOCK: "partial block",
}
SIZE_LABELS = {"knee": "90% of the reuse", "target": "the target", "all": "all the reuse"}
_EIGHTHS = " ▏▎▍▌▋▊▉"
_LABEL_WIDTH = 18
_WIDEST_BAR = 40


def as_json(result: TrafficReport) -> str:
    data = msgspec.to_builtins(result)
    del data["report"]
    traffic = data.pop("traffic") | {"hit_rate": result.traffic.hit_rate}
    return json.dumps({**json_report.as_data(result.report), "schema": SCHEMA, **traffic, **data}, indent=2)


def as_text(result: TrafficReport) -> str:
    traffic = result.traffic
    sections = (
        _summary(result),
        _misses(traffic),
        _curve(result),
        _sizes(result),
        _tiers(result),
        _routings(traffic),
        (style(line, dim=True) for note in result.notes for line in wrapped(note)),
    )
    return "\n\n".join([*filter(None, map("\n".join, sections)), terminal.render(result.report)])


def _summary(result: TrafficReport) -> Iterator[str]:
    traffic = result.traffic
    yield from wrapped(
        f"{plural(traffic.requests, 'request')} ({listing(traffic.formats)}) with {'about ' * traffic.estimated}"
        f"{plural(traffic.prompt_tokens, 'prompt token')}, in blocks of {traffic.block_size:,}. "
        f"One unbounded cache would hit {traffic.ceiling:.1%}."
    )
    if recorded := traffic.recorded:
        yield from wrapped(
            f"The records of {plural(recorded.requests, 'request')} say that {recorded.hit_rate:.1%} hit; the replay "
            f"gives them {recorded.replayed_hit_rate:.1%}."
        )
    if result.measured_hit_rate is not None:
        yield from wrapped(f"The engine's own hit rate is {result.measured_hit_rate:.1%}.")


def _heading(text: str) -> Iterator[str]:
    return (style(line, bold=True) for line in wrapped(text))


def _bar(label: str, share: float, after: str, colour: str, room_after: int = 14) -> str:
    cells = max(5, min(_WIDEST_BAR, width() - _LABEL_WIDTH - room_after - 13))
    full, part = divmod(round(share * cells * 8), 8)
    bar = f"{'█' * full}{_EIGHTHS[part]}".rstrip().ljust(cells)
    return f"  {label:>{_LABEL_WIDTH}} {style(bar, fg=colour)} {share:6.1%}  {after}".rstrip()


def _misses(traffic: Traffic) -> Iterator[str]:
    cache = (
        f"a cache of {plural(traffic.capacity_tokens, 'token')}" if traffic.capacity_tokens else "an unbounded cache"
    )
    if traffic.replicas > 1:
        cache += f" for each of {traffic.replicas} replicas ({traffic.routing})"
    yield from _heading(f"Where the prompt tokens go, with {cache}")
    digits = len(f"{traffic.prompt_tokens:,}")
    yield _bar("hit", traffic.hit_rate, f"{traffic.hit_tokens:{digits},}", "green")
    for miss, tokens in sorted(traffic.misses.items(), key=lambda pair: -pair[1]):
        if tokens:
            colour = "blue" if miss in (Miss.FIRST_SEEN, Miss.PARTIAL_BLOCK) else "yellow"
            yield _bar(MISS_LABELS[miss], tokens / traffic.prompt_tokens, f"{tokens:{digits},}", colour)


def _curve(result: TrafficReport) -> Iterator[str]:
    traffic = result.traffic
    if not traffic.knee:
        return
    yield from _heading(f"Hit rate by the tokens of cache{' for each replica' * (traffic.replicas > 1)}")
    named = traffic.curve if traffic.capacity_tokens is not None else []
    points = {
        each.capacity_tokens: each
        for each in (*short_curve(traffic.whole_curve, traffic.longest_request_tokens), *named)
    }
    for tokens, point in sorted(points.items()):
        size = format_bytes(tokens * result.bytes_per_token) if result.bytes_per_token else ""
        yield _bar(f"{'> ' * (point in named)}{tokens:,}", point.hit_rate, size, "green" if point in named else "cyan")


def _sizes(result: TrafficReport) -> Iterator[str]:
    if result.sizes:
        yield from _heading(f"Size needed{' for each replica' * (result.traffic.replicas > 1)}")
    for size in result.sizes:
        text = f"{plural(size.tokens, 'token')} hit {size.hit_rate:.1%}"
        if size.bytes and size.mp_server_bytes:
            text += f": {format_bytes(size.bytes)}, or {format_bytes(size.mp_server_bytes)} in an LMCache MP server"
        yield from wrapped(text, f"  {SIZE_LABELS[size.purpose]:>{_LABEL_WIDTH}} ")


def _tiers(result: TrafficReport) -> Iterator[str]:
    if result.tiers:
        yield from _heading("What each tier of the deployment would hit by itself")
    for tier in result.tiers:
        rates = dict.fromkeys(f"{rate:.0%}" for rate in (tier.least_hit_rate, tier.most_hit_rate))
        yield from wrapped(f"{tier.name}: {plural(tier.tokens, 'token')}, {' to '.join(rates)}", "  ")


def _routings(traffic: Traffic) -> Iterator[str]:
    if traffic.routings:
        yield from _heading(f"Routing over {traffic.replicas} replicas, and the busiest one's share of the requests")
    for each in traffic.routings:
        label = "one shared tier" if each.routing is Routing.SHARED else each.routing
        yield _bar(
            label, each.hit_rate, f"{each.busiest_share:.0%}", "green" if each.routing is traffic.routing else "cyan"
        )


FORMATS: dict[str, Callable[[TrafficReport], str]] = {"text": as_text, "json": as_json}
