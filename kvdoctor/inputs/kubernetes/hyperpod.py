"""SageMaker HyperPod's InferenceEndpointConfig."""

from collections.abc import Iterator

from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.kubernetes.containers import apply_resources
from kvdoctor.inputs.kubernetes.environment import Environment
from kvdoctor.inputs.kubernetes.pods import qualified
from kvdoctor.inputs.launch.processes import running, sagemaker_flags
from kvdoctor.model import UNKNOWN, Basis, Component, Container, Dropped, Platform, Role, Setting
from kvdoctor.products.images import image_versions
from kvdoctor.products.programs import Invocation, invoke
from kvdoctor.products.vllm.product import VLLM
from kvdoctor.syntax.tree import Node


def declare(resource: Node, scope: str, intake: Intake) -> list[Component]:
    name, namespace = resource.at("metadata.name").text, resource.at("metadata.namespace").text
    worker = resource.at("spec.worker")
    environment = Environment(worker, {}, intake.assumptions.variables)
    for entry in worker["environmentVariables"]:
        environment.add(entry)
    image = worker["image"].setting("image", "worker.image")
    container = Container(image=image)
    apply_resources(container, worker["resources"], "worker.resources.")
    template = Component(
        name=qualified(namespace, name),
        role=Role.ENGINE,
        basis=Basis.DECLARATION,
        origin=resource.origin,
        platform=Platform.OPERATOR,
        scope=scope,
        namespace=namespace,
        annotations=resource.at("metadata.annotations").strings,
        selector={"app": name},
        versions=image_versions(image),
        env=[*_backend(resource.at("spec.kvCacheSpec")), *environment.settings],
        container=container,
        dropped=list(_dropped(resource)),
    )
    arguments = [word.argument() for word in worker["args"]]
    # The operator adds flags and variables of its own, so neither list is complete.
    flags = [*sagemaker_flags(template), *invoke(VLLM, arguments).flags]
    return [running(template, Invocation(VLLM, flags, False), [word.text for word in arguments])]


def _dropped(resource: Node) -> Iterator[Dropped]:
    cache = resource.at("spec.kvCacheSpec")
    backend = cache.at("l2CacheSpec.l2CacheBackend")
    if cache and resource["apiVersion"].text.endswith("/v1alpha1"):
        yield Dropped(
            Setting("kvCacheSpec", "{...}", cache.origin),
            "v1alpha1 of this resource has no such field",
            "Use apiVersion inference.sagemaker.aws.amazon.com/v1.",
        )
    elif backend and not cache["enableL2Cache"].true and not cache["cacheConfigFile"]:
        yield Dropped(
            backend.setting("l2CacheSpec.l2CacheBackend"),
            "enableL2Cache is off, as it is by default, so there is no L2 tier",
            "Set kvCacheSpec.enableL2Cache to true.",
            certain="enableL2Cache" not in cache,
        )


def _backend(cache: Node) -> list[Setting]:
    """The remote URL that the resource asks for. Its schema accepts any name that holds the backend's."""
    backend = cache.at("l2CacheSpec.l2CacheBackend")
    if not cache["enableL2Cache"].true or cache["cacheConfigFile"]:
        return []
    if "redis" in backend.text.lower():
        url = cache.at("l2CacheSpec.l2CacheLocalUrl").text or UNKNOWN
        url = url if "://" in url else f"redis://{url}"
    elif "tieredstorage" in backend.text.lower():
        url = f"sagemaker-hyperpod://{UNKNOWN}:9200"
    else:
        return []
    return [Setting("LMCACHE_REMOTE_URL", url, backend.origin, "l2CacheBackend")]
