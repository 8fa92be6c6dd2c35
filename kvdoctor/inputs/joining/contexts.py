"""Giving package lists and variable files to the processes that they describe."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import PurePath

from msgspec.structs import replace

from kvdoctor.inputs.joining.signals import ProcessNameIndex
from kvdoctor.model import Basis, Component, Platform, Role
from kvdoctor.products.images import image_versions

_ENGINE_VARIABLES = ("LMCACHE_", "VLLM_", "SM_VLLM_", "AIBRIX_KV_CACHE_")


def apply_contexts(contexts: list[Component], processes: list[Component]) -> list[Component]:
    """Each describes the processes that it is named after, or else all of them. Returns those that describe none."""
    python = [each for each in processes if each.role not in (Role.STORE, Role.DAEMON)]
    eligible = cache(partial(_eligible, python))
    targets = [(context, _described(context, python, eligible)) for context in contexts]
    for context, matches in sorted(targets, key=lambda pair: len(pair[1])):
        for process in matches:
            # A package list of a bare machine says nothing of a container whose image has a version.
            process.versions = context.versions | process.versions
            process.installs = [*context.installs, *process.installs]
            if process.role is not Role.ROUTER and (context.container.image or not process.container.image):
                process.env = [*context.env, *process.env]
    return [context for context, matches in targets if not matches]


def with_printed_variables(launches: list[Component], contexts: list[Component]) -> list[Component]:
    """Beside a log and the one resource that an operator was given, printed variables are those of what it rendered."""
    engines = [each for each in launches if each.role is Role.ENGINE]
    printed = [each for context in contexts for each in context.env if not each.origin.source.endswith((".env", ".sh"))]
    if (
        len(engines) != 1
        or not printed
        or (engines[0].basis, engines[0].platform) != (Basis.DECLARATION, Platform.OPERATOR)
    ):
        return launches
    rendered = replace(engines[0], basis=Basis.LAUNCH, owner=engines[0], env=[*engines[0].env, *printed], dropped=[])
    return [rendered if each is engines[0] else each for each in launches]


def apply_own_contexts(contexts: list[Component], processes: list[Component], is_guide: bool) -> None:
    """Among alternatives, each describes only its section or the file of its name. A guide's versions hold for all."""
    by_entry: dict[str, list[Component]] = defaultdict(list)
    for process in processes:
        by_entry[process.deployment if is_guide else _stem(process.deployment)].append(process)
    loose = []
    for context in contexts:
        own = by_entry.get(context.deployment if is_guide else _stem(context.deployment), [])
        loose += apply_contexts([context], own)
    versions: dict[str, set[str]] = defaultdict(set)
    for context in loose:
        for name, version in context.versions.items():
            versions[name].add(version.value)
    agreed = {name: each.versions[name] for each in loose for name in each.versions if len(versions[name]) == 1}
    has_variables = any(each.env for each in loose)
    for process in (each for each in processes if not each.container.image):
        process.versions = (agreed if is_guide else {}) | process.versions
        process.env_complete &= not has_variables


def _stem(source: str) -> str:
    return PurePath(source).stem


def combine_contexts(contexts: list[Component]) -> list[Component]:
    """With no process among the inputs, the packages and variables still describe an engine."""
    routers = [each for each in contexts if _is_of_router(each)]
    for router in routers:
        router.role = Role.ROUTER
    engines: list[Component] = []
    for context in (each for each in contexts if each not in routers):
        same = next((each for each in engines if not _overlap(each, context)), None)
        if same:
            same.versions, same.env = same.versions | context.versions, [*same.env, *context.env]
            same.installs = [*same.installs, *context.installs]
        else:
            engines.append(context)
    for engine in engines:
        program = next((name for name in ("vllm", "sglang") if name in engine.versions), "")
        if program or any(setting.name.startswith(_ENGINE_VARIABLES) for setting in engine.env):
            engine.role, engine.program = Role.ENGINE, program or "vllm"
    return [*engines, *routers]


def _overlap(first: Component, second: Component) -> bool:
    """Whether they give one package or variable different values, and so describe different processes."""
    values = {setting.name: setting.value for setting in (*first.env, *first.versions.values())}
    return any(values.get(each.name, each.value) != each.value for each in (*second.env, *second.versions.values()))


def _is_of_router(context: Component) -> bool:
    return any("router" in name.lower() for name in (PurePath(context.origin.source).name, *context.hostnames))


def _described(
    context: Component, python: list[Component], eligible: Callable[..., ProcessNameIndex]
) -> list[Component]:
    if "chart" in context.versions:
        released = [each for each in python if any(f"{name}-" in each.name for name in context.hostnames)]
        return released or python
    kind = (_is_of_router(context), "vllm-router" in context.versions, bool(context.container.image))
    return eligible(*kind).best_matches(context)


def _eligible(python: list[Component], of_router: bool, lists_router: bool, builds_image: bool) -> ProcessNameIndex:
    """The processes that a context of this kind can describe."""
    if of_router:
        python = [each for each in python if each.role is Role.ROUTER]
    elif not lists_router:
        python = [each for each in python if each.role is not Role.ROUTER or not each.container.image]
    if builds_image:
        # A Dockerfile can be the source of a private image only.
        python = [each for each in python if each.basis is Basis.SIGNALS or _has_private_image(each)]
    return ProcessNameIndex(python)


def _has_private_image(process: Component) -> bool:
    return process.container.image is not None and not image_versions(process.container.image)
