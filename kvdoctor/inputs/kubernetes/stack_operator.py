"""The resources of production-stack's operator."""

from collections.abc import Iterator

from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.kubernetes.containers import quantity
from kvdoctor.inputs.kubernetes.declarations import Declaration, flags_from, literal
from kvdoctor.model import Component, Mount, MountKind, Setting
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node

_ENGINE_FLAGS = {
    "vllmConfig.port": "port",
    "vllmConfig.tensorParallelSize": "tensor-parallel-size",
    "vllmConfig.gpuMemoryUtilization": "gpu-memory-utilization",
    "model.maxModelLen": "max-model-len",
    "model.maxNumSeqs": "max-num-seqs",
    "model.dtype": "dtype",
}
_SWITCHES = {"enablePrefixCaching": "enable-prefix-caching", "enableChunkedPrefill": "enable-chunked-prefill"}
_ROUTER_FLAGS = {
    "serviceDiscovery": "service-discovery",
    "k8sLabelSelector": "k8s-label-selector",
    "staticBackends": "static-backends",
    "routingLogic": "routing-logic",
    "sessionKey": "session-key",
    "lmcacheControllerPort": "lmcache-controller-port",
}
# The field, its default in the schema, and the tier. The value goes into the variable unconverted.
_TIERS = (("cpuOffloadingBufferSize", "4Gi", "CPU"), ("diskOffloadingBufferSize", "8Gi", "DISK"))


def declare_runtime(resource: Node, scope: str, intake: Intake) -> list[Component]:
    spec = resource["spec"]
    config, cache, deployment = spec["vllmConfig"], spec["lmCacheConfig"], spec["deploymentConfig"]
    declaration = _declaration(resource, scope, intake, config, deployment)
    declaration.expose({80: config["port"].text or "8000"})
    if size := deployment["shmSize"]:
        mount = Mount("/dev/shm", MountKind.MEMORY, size.origin, "dshm", quantity(size, "shmSize"))
        declaration.template.container.mounts.append(mount)
    command = [*literal(spec, "vllm serve"), spec.at("model.modelURL").argument("model.modelURL")]
    command += flags_from(spec, _ENGINE_FLAGS)
    command += [
        Argument(f"--{flag}={str(config[key].true).lower()}", config[key].origin, label=f"vllmConfig.{key}")
        for key, flag in _SWITCHES.items()
    ]
    command += [word.argument() for word in config["extraArgs"]]
    variables = [Setting("VLLM_USE_V1", str(int(config["v1"].true)), config["v1"].origin, "vllmConfig.v1")]
    if cache["enabled"].true:
        connector = "LMCacheConnectorV1" if config["v1"].true else "LMCacheConnector"
        command += literal(
            cache["enabled"], f'--kv-transfer-config={{"kv_connector":"{connector}","kv_role":"kv_both"}}'
        )
        variables += _cache_variables(cache)
    return declaration.start(command, variables, complete=True)


def declare_cache_server(resource: Node, scope: str, intake: Intake) -> list[Component]:
    spec = resource["spec"]
    declaration, port = _declaration(resource, scope, intake, spec, spec), spec["port"].text or "8000"
    declaration.expose({80: port})
    return declaration.start(literal(spec["port"], f"lmcache_server 0.0.0.0 {port}"), complete=True)


def declare_router(resource: Node, scope: str, intake: Intake) -> list[Component]:
    spec = resource["spec"]
    declaration, port = _declaration(resource, scope, intake, spec, spec), spec["port"].text or "80"
    declaration.expose({80: port})
    command = literal(spec, f"vllm-router --host=0.0.0.0 --port={port}") + flags_from(spec, _ROUTER_FLAGS)
    return declaration.start(command + [word.argument() for word in spec["extraArgs"]], complete=True)


def _declaration(resource: Node, scope: str, intake: Intake, config: Node, deployment: Node) -> Declaration:
    declaration = Declaration(resource, scope, intake, config, deployment)
    declaration.selects({"app": declaration.name})
    declaration.template.replicas = deployment["replicas"].integer
    container, image = declaration.template.container, deployment["image"]
    reference = "/".join(filter(None, (image["registry"].text, image["name"].text)))
    container.image = Setting("image", reference, image["name"].origin, "image.name")
    container.memory_limit = container.memory_request = quantity(deployment.at("resources.memory"), "resources.memory")
    container.gpus = deployment.at("resources.gpu").integer
    return declaration


def _cache_variables(cache: Node) -> Iterator[Setting]:
    for key, default, tier in _TIERS:
        size, label = cache[key], f"lmCacheConfig.{key}"
        if value := size.text if key in cache else default:
            if value != "0":  # The way to turn a tier off.
                yield Setting(f"LMCACHE_LOCAL_{tier}", "True", size.origin, label)
            yield Setting(f"LMCACHE_MAX_LOCAL_{tier}_SIZE", value, size.origin, label)
    if cache["remoteUrl"].text:
        yield cache["remoteUrl"].setting("LMCACHE_REMOTE_URL", "lmCacheConfig.remoteUrl")
        serde = cache["remoteSerde"]
        yield Setting("LMCACHE_REMOTE_SERDE", serde.text, serde.origin, "lmCacheConfig.remoteSerde")
