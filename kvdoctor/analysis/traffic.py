"""The deployment that served a record of requests, and how its caches fit them."""

from collections.abc import Iterator

from msgspec import Struct

from kvdoctor.analysis.budget import Medium, tiers
from kvdoctor.analysis.capacity import gpu_capacity, tier_tokens
from kvdoctor.analysis.hit_rates import overall_rate
from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Basis, Component, Evidence, Role, Setting
from kvdoctor.model.traffic import ModelShape, Size, TierFit, Traffic
from kvdoctor.products.lmcache.request_records import MP_FILL
from kvdoctor.products.sglang.request_log import DEFAULT_PAGE_TOKENS
from kvdoctor.products.vllm.prefix_cache import default_block_size


class Serving(Struct, frozen=True):
    """Replicas of one engine."""

    engines: list[Component]
    """Those whose own output was seen come first."""
    replicas: int
    block_size: int | None
    capacity: Setting | None
    """Of each replica's GPU cache, in tokens."""


def serving(scene: Scene) -> Serving | None:
    """None unless the sources show exactly one kind of engine, since a record does not say which served it."""
    engines = [
        each for each in scene.snapshot.components if each.role is Role.ENGINE and each.basis is not Basis.CONTEXT
    ]
    declared = [each for each in engines if each.basis is not Basis.SIGNALS]
    models = {flag.value for each in declared if (flag := each.flag("model"))}
    capacities = [capacity for each in engines if (capacity := gpu_capacity(each))]
    sizes = [each.integer or 0 for each in capacities]
    if not engines or len(models) > 1 or (sizes and max(sizes) > 1.1 * min(sizes)):
        return None
    if len({each.workload for each in declared}) > 1:
        return None
    engines.sort(key=lambda each: not (each.pages or each.events))
    blocks = (scene.engine(each).block_size or each.flag("page-size") for each in engines)
    first = engines[0]
    usual = DEFAULT_PAGE_TOKENS if first.program == "sglang" else default_block_size(first.version("vllm"))
    return Serving(
        engines=engines,
        replicas=sum(
            (each.replicas or len(each.instances) or 1) * scene.engine(each).local_copies
            for each in declared or engines
        ),
        block_size=next((size for each in blocks if each and (size := each.integer) and size > 0), usual),
        capacity=capacities[0] if capacities else None,
    )


def measured_rate(served: Serving, scene: Scene) -> tuple[float, list[Evidence]] | None:
    """The mean over the engines that have had enough requests."""
    rates = [rate for each in served.engines if (rate := overall_rate(each, scene))]
    return (sum(rate for rate, _ in rates) / len(rates), rates[0][1]) if rates else None


def sizes(traffic: Traffic, bytes_per_token: int | None) -> list[Size]:
    found = []
    everything = traffic.whole_curve[-1] if traffic.knee else None
    for purpose, point in (("knee", traffic.knee), ("target", traffic.target), ("all", everything)):
        if point and not (purpose == "knee" and point == everything):
            size = point.capacity_tokens * bytes_per_token if bytes_per_token else None
            found.append(Size(purpose, point.capacity_tokens, point.hit_rate, size, size and round(size / MP_FILL[0])))
    return found


def tier_fits(traffic: Traffic, served: Serving, scene: Scene, model: ModelShape | None) -> Iterator[TierFit]:
    """A tier that the replicas share is left out under other routing, since the curve is not its own."""
    if served.capacity and (tokens := served.capacity.integer):
        yield TierFit("GPU cache", tokens, traffic.hit_rate_at(tokens), traffic.hit_rate_at(tokens))
    engine = next((each for each in served.engines if tiers(each, scene)), served.engines[0])
    servers = {end: None for route in scene.routes(engine) for end, _ in route.ends}
    shared = traffic.replicas == 1 or traffic.routing == "shared"
    for component in (engine, *(servers if shared else ())):
        for tier in tiers(component, scene):
            if tier.medium is not Medium.GPU and (tokens := tier_tokens(tier, component, scene, model)):
                each = tokens if component is engine else tokens / traffic.replicas
                least, most = MP_FILL if component.role is Role.MP_SERVER and tier.medium is Medium.MEMORY else (1, 1)
                yield TierFit(tier.title, tokens, traffic.hit_rate_at(each * least), traffic.hit_rate_at(each * most))
