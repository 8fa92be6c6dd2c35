"""What was seen of each workload, and what was not: missing is not healthy."""

from collections import defaultdict
from collections.abc import Iterator

from kvdoctor.effective.engine import Mode
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Basis, Component, Examined, Gap, Outcome, Role
from kvdoctor.units import listing
from kvdoctor.upstream import lmcache_catalog as catalog
from kvdoctor.versions import format_version

_LMCACHE_SERVERS = (Role.MP_SERVER, Role.LEGACY_SERVER, Role.COORDINATOR)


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
    if component.usage or component.machine:
        yield "memory"
    if component.contact and component.contact.outcome is Outcome.ANSWERED and component.role is not Role.UNKNOWN:
        yield "reply"


def coverage_gaps(scene: Scene) -> Iterator[tuple[str, Gap]]:
    for workload, components in scene.replicas.items():
        component = components[0]
        if component.role not in (Role.ENGINE, *_LMCACHE_SERVERS):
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
        if component.role in _LMCACHE_SERVERS or mode in (Mode.IN_PROCESS, Mode.MP):
            yield from ((workload, gap) for gap in _version_gaps(component))


def _version_gaps(component: Component) -> Iterator[Gap]:
    version = component.version("lmcache")
    if not version and component.basis is not Basis.SIGNALS:
        yield Gap("version-specific faults", "the LMCache version is unknown; pass --lmcache-version")
    elif version and version > catalog.NEWEST:
        why = (
            f"LMCache {format_version(version)} is newer than {format_version(catalog.NEWEST)}, the last that "
            "kvdoctor knows"
        )
        yield Gap("version-specific faults", why)


def merge_gaps(gaps: list[tuple[str, Gap]]) -> list[Gap]:
    """One line for each reason, however many workloads it applies to."""
    workloads: dict[Gap, dict[str, None]] = defaultdict(dict)
    for workload, gap in gaps:
        workloads[gap][workload] = None
    return [Gap(f"{gap.what} of {listing(list(names), 3)}", gap.why) for gap, names in workloads.items()]
