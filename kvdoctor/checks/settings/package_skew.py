"""Packages that call one another across a release in which the interface changed."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.wording import version_evidence
from kvdoctor.model import Certainty, Component, Effect, LogEvent, Severity
from kvdoctor.model.units import listing
from kvdoctor.products.catalogue import TITLES


@check(
    "packages-mismatched",
    title="One package calls what another's version does not have",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="A log with the traceback.",
    why="Connectors use the engine's internals, which change in most releases, and pip does not know which pairs fit.",
    remedy="Install versions that were released together, or use an image that ships both.",
    effects=(Effect.CRASH,),
    caused_by=("version-incompatible", "legacy-v0-connector", "lmcache-init-failed"),
)
def packages_mismatched(component: Component, scene: Scene) -> Verdicts:
    for event in _fatal(component, "missing-module", "missing-name")[:1]:
        yield _import_problem(component, event)
        return
    for event in component.logged("missing-attribute", "changed-arguments")[:1]:
        packages = ("lmcache", "sglang" if component.program == "sglang" else "vllm")
        installed = [_release(component, package) for package in packages if package in component.versions]
        yield Problem(
            summary=(
                f"The KV connector and the engine disagree on their interface ({event.fields['error']}), so their "
                f"versions are most likely incompatible{f': {listing(installed)}' if installed else ''}."
            ),
            fix=_matching_versions("the connector's package (such as LMCache)", "the engine"),
            certainty=Certainty.OBSERVED,
            evidence=[event.evidence, *version_evidence(component, *packages)],
        )


def _fatal(component: Component, *signatures: str) -> list[LogEvent]:
    """Engines log the failed imports of optional features too, and then start."""
    started = component.run.ready.position if component.run and component.run.ready else 0
    degraded = component.logged("manager-init-failed")
    return [event for event in component.logged(*signatures) if degraded or event.last_line > started]


def _release(component: Component, package: str) -> str:
    version = component.versions.get(package)
    return TITLES.get(package, package) + (f" {version.value}" if version else "")


def _matching_versions(caller: str, owner: str) -> str:
    return (
        f"Upgrade {caller} to a release made for this version of {owner}, or change {owner} to match. "
        "An image that ships both, pinned by tag, keeps them together."
    )


def _import_problem(component: Component, event: LogEvent) -> Problem:
    module, caller = event.fields["module"], event.fields.get("caller", "")
    owner = module.partition(".")[0]
    wanted = f"{event.fields['name']} from {module}" if "name" in event.fields else module
    if caller and caller != owner:
        summary = (
            f"{_release(component, caller)} imports {wanted}, which {_release(component, owner)} does not have: "
            "the two versions are incompatible."
        )
        fix = _matching_versions(TITLES.get(caller, caller), TITLES.get(owner, owner))
    else:
        summary = (
            f"{wanted} cannot be imported: {_release(component, owner)} does not have it, so its version does not "
            "match what uses it, or it was not fully built or installed."
        )
        fix = f"Install a compatible version of {TITLES.get(owner, owner)} in a clean environment."
    return Problem(
        summary=summary,
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[event.evidence, *version_evidence(component, caller, owner)],
    )
