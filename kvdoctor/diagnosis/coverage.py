"""What was seen of each workload, and what was not: missing is not healthy."""

from collections.abc import Iterator, Mapping

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Basis, Component, Examined, Gap, Role
from kvdoctor.model.versions import format_version, parse_version
from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.lmcache.product import SERVER_ROLES
from kvdoctor.products.vllm.engine import Mode


def examined(scene: Scene) -> list[Examined]:
    workloads = []
    for workload, components in scene.replicas.items():
        seen = list(dict.fromkeys(aspect for component in components for aspect in _aspects(component)))
        if seen:
            workloads.append(Examined(workload, components[0].role, seen))
    return workloads


def _aspects(component: Component) -> Iterator[str]:
    if component.basis in (Basis.LAUNCH, Basis.DECLARATION) or component.reported_flags or component.reported_config:
        yield "settings"
    elif component.env or component.config is not None:
        yield "variables" if component.env else "config file"
    if component.basis is Basis.CONTEXT and component.versions:
        yield "versions"
    if any(instance.ready is not None or instance.restarts for instance in component.instances):
        yield "status"
    if component.events:
        yield "log"
    if component.pages:
        yield "metrics"
    if component.traffic:
        yield "requests"
    if component.usage or component.machine:
        yield "memory"
    if component.answered and component.role is not Role.UNKNOWN:
        yield "reply"


def coverage_gaps(scene: Scene) -> Iterator[tuple[str, Gap]]:
    for workload, components in scene.replicas.items():
        component = components[0]
        if component.role not in (Role.ENGINE, *SERVER_ROLES):
            continue
        if component.role is Role.ENGINE and not any(each.pages or each.events or each.contact for each in components):
            yield workload, Gap("behaviour", "no log or metrics were given; add them, or use --url")
        mode = scene.engine(component).mode
        only_named = mode is Mode.MP and scene.engine(component).transfer is None
        if component.role is Role.ENGINE and (mode is Mode.UNKNOWN or only_named):
            yield workload, Gap("connector settings", "no manifest, script or start-up log shows the command line")
        if config := scene.in_process(component):
            if config.file and component.config is None and not component.reported_config:
                yield workload, Gap("LMCache config file", f"{config.file.value} is not among the inputs")
            if config["remote_config_url"].value:
                yield workload, Gap("remote LMCache config", "remote_config_url can override any local setting")
        if component.role in SERVER_ROLES or mode in (Mode.IN_PROCESS, Mode.MP):
            yield from ((workload, gap) for gap in _version_gaps(component, "lmcache"))
        if component.program in ("vllm", "sglang"):
            yield from ((workload, gap) for gap in _version_gaps(component, component.program))


def _version_gaps(component: Component, package: str) -> Iterator[Gap]:
    version, known = component.version(package), catalogue(package)
    if not version:
        if package == "lmcache" and component.basis is not Basis.SIGNALS:
            yield Gap("version-specific faults", "the LMCache version is unknown; pass --lmcache-version")
    elif version > known.newest:
        why = f"{known.name(version)} is newer than {format_version(known.newest)}, the last that kvdoctor knows"
        yield Gap("version-specific faults", why)


def overruled_versions(components: list[Component], stated: Mapping[str, str]) -> list[Gap]:
    """A version on the command line fills in only what the inputs leave open."""
    overruled = {
        (package, given.value): given.origin
        for package, version in stated.items()
        for component in reversed(components)
        if (given := component.versions.get(package))
        and component.version(package) not in (None, parse_version(version))
    }
    return [
        Gap(
            f"--{package}-version {stated[package]}",
            f"{origin} says {found}, and that was judged. To ask about a change, run "
            f"`kvdoctor upgrade --to {package}={stated[package]}`",
        )
        for (package, found), origin in overruled.items()
    ]
