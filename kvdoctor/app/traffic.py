"""The whole way from files of requests, and the deployment beside them, to a traffic report."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.capacity import bytes_per_token, only_model
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.traffic import Serving, measured_rate, serving, sizes, tier_fits
from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.diagnosis import diagnose
from kvdoctor.errors import InputError, KvdoctorError
from kvdoctor.inputs.files import FileSource
from kvdoctor.inputs.requests import RequestFile, open_request_file, replay_files
from kvdoctor.inputs.walking import walk
from kvdoctor.model import Gap, Origin, Role, Snapshot, limits
from kvdoctor.model.traffic import Miss, ModelShape, Routing, Traffic, TrafficReport
from kvdoctor.model.units import listing, plural
from kvdoctor.products.model_shapes import model_shape
from kvdoctor.redaction import Redactor
from kvdoctor.syntax.decoding import decode
from kvdoctor.syntax.json_values import parse_object
from kvdoctor.traffic.recognising import Layout
from kvdoctor.traffic.replay import Plan


class Capacity(Struct, frozen=True):
    amount: int
    in_bytes: bool = False


class TrafficOptions(Struct, frozen=True, kw_only=True):
    capacities: tuple[Capacity, ...] = ()
    block_size: int | None = None
    replicas: int | None = None
    routing: Routing | None = None
    target: float | None = None
    tokenizer: str = ""
    model: str = ""


def analyse_traffic(options: Options, asked: TrafficOptions) -> TrafficReport:
    files, unread = _request_files(options)
    snapshot = _deployment(options, files)
    scene = Scene(snapshot, options.rules)
    served = serving(scene)
    model = _model(asked) or only_model(scene)
    token_bytes = model.bytes_per_token() if model else None
    if served:
        token_bytes = next(filter(None, (bytes_per_token(each, scene, model) for each in served.engines)), None)
    component, gaps = replay_files(files, _plan(asked, served, token_bytes), ".")
    if not component or not (traffic := component.traffic):
        reasons = "; ".join(f"{gap.what}: {gap.why}" for gap in [*unread, *gaps][:3])
        hint = "Give OpenAI request bodies as JSON lines, a request log, a gateway's export or a block trace"
        raise KvdoctorError(f"No requests were found in {listing(list(options.paths))}. {reasons or hint}.")
    if served:
        component.scope = served.engines[0].scope
    snapshot.components.append(component)
    snapshot.gaps += [*unread, *gaps]
    measured = measured_rate(served, scene) if served else None
    result = TrafficReport(
        traffic=traffic,
        report=diagnose(snapshot, options.rules),
        sizes=sizes(traffic, token_bytes),
        tiers=list(tier_fits(traffic, served, scene, model)) if served else [],
        bytes_per_token=token_bytes,
        measured_hit_rate=measured[0] if measured else None,
        notes=list(_notes(traffic, asked, served, model, snapshot)),
    )
    return replace(Redactor(snapshot).redact(result), report=result.report)


def _request_files(options: Options) -> tuple[list[RequestFile], list[Gap]]:
    files: list[RequestFile] = []
    gaps: list[Gap] = []
    for found in walk(options.paths, options.assumptions.excluded, gaps):
        try:
            files.append(open_request_file(found.path))
        except InputError as error:
            if found.path in options.paths or "pickle" in error.reason:
                gaps.append(Gap(found.path, str(error)))
    return files, gaps


def _deployment(options: Options, files: list[RequestFile]) -> Snapshot:
    """From the live sources, and from the files that are not just requests. A pipe can be read only once."""
    sources = [each for each in open_sources(options) if not isinstance(each, FileSource)]
    others = {each.source for each in files if each.layout is Layout.LOG}
    if paths := tuple(
        path for path in options.paths if Path(path).is_dir() or (path in others and Path(path).is_file())
    ):
        sources.insert(0, FileSource(paths, options.assumptions, replay_requests=False))
    if not sources:
        return Snapshot()
    with Observer(sources, options) as observer:
        return observer.observe_over(0)


def _model(asked: TrafficOptions) -> ModelShape | None:
    if not (name := asked.model or asked.tokenizer):
        return None
    from kvdoctor.traffic.tokenizer import model_folder

    path = Path(name) if asked.model and Path(name).is_file() else model_folder(name) / "config.json"
    try:
        with path.open("rb") as file:
            shape = model_shape(parse_object(decode(file.read(limits.DOCUMENT_BYTES))), Origin(str(path)))
        reason = "it is not a model's config.json, with num_hidden_layers and num_attention_heads"
    except OSError as error:
        shape, reason = None, f"cannot be read: {error.strerror}"
    if asked.model and not shape:
        raise KvdoctorError(f"{path}: {reason}")
    return shape


def _plan(asked: TrafficOptions, served: Serving | None, token_bytes: int | None) -> Plan:
    if not token_bytes and any(each.in_bytes for each in asked.capacities):
        raise KvdoctorError("A --capacity in bytes needs the model: pass --model with its config.json, or give tokens.")
    capacities = [each.amount // (token_bytes or 1) if each.in_bytes else each.amount for each in asked.capacities]
    deployed = served.capacity.integer if served and served.capacity else None
    plan = Plan(
        block_size=asked.block_size or (served.block_size if served else None),
        capacities=tuple(capacities or filter(None, [deployed])),
        replicas=asked.replicas,
        deployed_replicas=served.replicas if served else 1,
        routing=asked.routing,
        target=asked.target,
    )
    if not asked.tokenizer:
        return plan
    from kvdoctor.traffic.tokenizer import Tokenizer, model_folder

    return replace(plan, encode=Tokenizer(model_folder(asked.tokenizer)).encode)


def _notes(
    traffic: Traffic, asked: TrafficOptions, served: Serving | None, model: ModelShape | None, snapshot: Snapshot
) -> Iterator[str]:
    if traffic.estimated:
        yield "Token counts are estimates, at four bytes of text each. --tokenizer counts real ones."
    if traffic.knee and not traffic.answers_known and traffic.formats != ["block trace"]:
        yield "An answer counts as first seen in the next turn's prompt, where an engine may hit it already."
    if traffic.misses[Miss.PREFIX_CHANGED] + traffic.misses[Miss.ISOLATED] > traffic.ceiling * traffic.prompt_tokens:
        yield "The sizes are for the prompts as they are. Record again once their prefixes are shared."
    if traffic.capacity_tokens is not None and traffic.capacity_tokens < traffic.longest_request_tokens:
        yield f"An engine with so small a cache would refuse the request of {traffic.longest_request_tokens:,} tokens."
    if asked.block_size and asked.block_size != traffic.block_size:
        yield f"The records hold blocks of {plural(traffic.block_size, 'token')}, so --block-size does not apply."
    if served and served.capacity and not asked.capacities:
        yield f"The capacity is the GPU cache's, from {served.capacity.origin}."
    if served and traffic.replicas > 1 and traffic.routing is not Routing.RECORDED and not asked.replicas:
        assumed = "" if asked.routing else " Round robin is assumed; --routing names another."
        yield f"The deployment has {traffic.replicas} replicas.{assumed}"
    if not served and any(each.role is Role.ENGINE for each in snapshot.components):
        yield "The sources show engines of several kinds, so nothing is taken from them. Name one engine's alone."
    if (model and model.hybrid) or (served and any(each.logged("hybrid-block-size") for each in served.engines)):
        yield (
            "The model has sliding-window or recurrent layers, whose state is kept at few places. The hit rates are "
            "upper bounds, and the sizes count only its other layers."
        )
    if asked.target and not traffic.target:
        most = traffic.whole_curve[-1].hit_rate
        yield f"No size reaches a hit rate of {asked.target:.0%}: these requests allow {most:.1%} with this routing."
