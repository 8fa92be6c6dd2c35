"""The kinds of object that are read, and where this cluster serves them."""

from collections import defaultdict

from msgspec import Struct

from kvdoctor.inputs.kubernetes.objects import CUSTOM_RESOURCES, TEMPLATES
from kvdoctor.live.kube.api import ApiError, KubeApi
from kvdoctor.model import Gap


class Resource(Struct, frozen=True):
    kind: str
    plural: str
    version: str = "v1"
    group: str = ""
    fields: str = ""
    """A field selector."""

    @property
    def title(self) -> str:
        """As kubectl and RBAC errors name it."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str = "", name: str = "") -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{name}" if name else "")


PODS = Resource("Pod", "pods")
EVENTS = Resource("Event", "events", fields="type=Warning,involvedObject.kind=Pod")
POD_METRICS = Resource("PodMetrics", "pods", "v1beta1", "metrics.k8s.io")
BUILT_IN = (
    Resource("Deployment", "deployments", group="apps"),
    Resource("StatefulSet", "statefulsets", group="apps"),
    Resource("DaemonSet", "daemonsets", group="apps"),
    Resource("ConfigMap", "configmaps"),
    Resource("Service", "services"),
    Resource("EndpointSlice", "endpointslices", group="discovery.k8s.io"),
    EVENTS,
)
PROJECTS = {
    "leaderworkerset.x-k8s.io": "LeaderWorkerSet",
    "argoproj.io": "Argo Rollouts",
    "inference.sagemaker.aws.amazon.com": "HyperPod",
    "production-stack.vllm.ai": "production-stack",
    "lmcache.lmcache.ai": "LMCache",
    "serving.kserve.io": "KServe",
    "orchestration.aibrix.ai": "AIBrix",
    "nvidia.com": "Dynamo",
}
"""By API group. Of each, the kinds that a reader knows are fetched."""


class Discovery(Struct, frozen=True):
    custom: list[Resource]
    has_pod_metrics: bool
    gaps: list[Gap]


def discover(api: KubeApi) -> Discovery:
    """Any account may ask this, whereas listing an absent kind is answered like a missing grant. Raises ApiError."""
    versions = defaultdict(list)
    for group in api.get("/apis").get("groups") or []:
        versions[group["name"]] = [each["version"] for each in group["versions"]]  # The preferred one comes first.
    found: dict[str, Resource] = {}
    gaps, absent = [], []
    for group, project in PROJECTS.items():
        try:
            served = [resource for version in versions[group] for resource in _served(api, group, version)]
        except ApiError as error:
            gaps.append(Gap(f"{project} resources", str(error)))
            continue
        for resource in served:
            found.setdefault(resource.kind, resource)
        if not served:
            absent.append(project)
    if absent:
        gaps.append(Gap(f"{', '.join(absent)} resources", "their CRDs are not installed, so no grant is needed"))
    return Discovery(list(found.values()), bool(versions[POD_METRICS.group]), gaps)


def _served(api: KubeApi, group: str, version: str) -> list[Resource]:
    return [
        Resource(each["kind"], each["name"], version, group)
        for each in api.get(f"/apis/{group}/{version}").get("resources") or []
        if "/" not in each["name"] and (each["kind"] in CUSTOM_RESOURCES or each["kind"] in TEMPLATES)
    ]


def explain(error: ApiError, verb: str, resource: str, namespace: str) -> str:
    """Why a request failed. For a forbidden one, the grant that it needs."""
    if error.status != 403:
        return str(error)
    where = f"in namespace {namespace}" if namespace else "in all namespaces"
    return f"forbidden; grant {verb} on {resource} {where}"
