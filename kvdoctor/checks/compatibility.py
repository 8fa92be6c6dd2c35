"""Version pairs and model families that break, silent corruption first."""

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import release, shown, version_evidence
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Component, Severity
from kvdoctor.versions import within


@check(
    "version-incompatible",
    title="These versions do not work together",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The versions of vLLM and LMCache, and the engine's connector; or the engine's log.",
    why="The connector reaches into the internals of both, which move between releases.",
    remedy="Pin a pair that works, or change the connector.",
    explains=("engine-crashed", "lmcache-init-failed"),
)
def version_incompatible(component: Component, scene: Scene) -> Verdicts:
    connector = scene.engine(component).connector("LMCacheConnectorV1")
    if connector and connector.name == "LMCacheConnectorV1" and within(component.version("lmcache"), "0.5.7", "0.5.7"):
        yield Problem(
            summary=(
                f"{release(component)} moved the module that vLLM's LMCacheConnectorV1 imports, so the engine cannot "
                "start."
            ),
            fix="Pin LMCache 0.5.6, or switch to LMCacheMPConnector with an `lmcache server`.",
            certainty=Certainty.PREDICTED,
            evidence=[*version_evidence(component, "lmcache"), *shown(connector.setting)],
        )
