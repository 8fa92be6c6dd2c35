"""The values of production-stack's Helm chart, as the components that the chart would render from them."""

import re
from collections.abc import Iterator
from functools import partial

from kvdoctor.inputs.charts import production_stack_drops as drops
from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.kubernetes.autoscalers import watched_metrics
from kvdoctor.inputs.kubernetes.containers import apply_resources, quantity, read_mounts
from kvdoctor.inputs.kubernetes.environment import Environment
from kvdoctor.inputs.launch.processes import launch_container
from kvdoctor.model import (
    UNKNOWN,
    Basis,
    Component,
    Container,
    Mount,
    MountKind,
    Platform,
    Probe,
    Role,
    Service,
    ServicePort,
    Setting,
)
from kvdoctor.model.versions import parse_version, within
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node

_CHART_IN_COMMENT = re.compile(r"^#.*vllm-stack\b.*?(?<![\w.])v?(\d+\.\d+\.\d+)", re.MULTILINE)
_RELEASE_IN_ADDRESS = re.compile(r"(?<![\w-])([a-z][\w-]{0,52}?)-(?:cache-server|router)-service\b")
ENGINE_FLAGS = {
    "enablePrefixCaching": "enable-prefix-caching",
    "maxModelLen": "max-model-len",
    "dtype": "dtype",
    "tensorParallelSize": "tensor-parallel-size",
    "maxNumSeqs": "max-num-seqs",
    "gpuMemoryUtilization": "gpu-memory-utilization",
}
_ROUTER_FLAGS = {
    "lmcacheControllerPort": "lmcache-controller-port",
    "lmcacheControllerReplyPort": "lmcache-controller-reply-port",
    "lmcacheControllerHeartbeatPort": "lmcache-controller-heartbeat-port",
}
LMCACHE_VARIABLES = {
    "diskOffloadingBufferSize": "LMCACHE_MAX_LOCAL_DISK_SIZE",
    "enableController": "LMCACHE_ENABLE_CONTROLLER",
    "instanceId": "LMCACHE_LMCACHE_INSTANCE_ID",
    "p2pHost": "LMCACHE_P2P_HOST",
    "p2pInitPorts": "LMCACHE_P2P_INIT_PORTS",
    "workerPorts": "LMCACHE_LMCACHE_WORKER_PORTS",
    "workerHeartbeatTime": "LMCACHE_LMCACHE_WORKER_HEARTBEAT_TIME",
}
_PROBE_SCRIPT = "/opt/venv/bin/python3 /workspace/LMCache/examples/kubernetes/health_probe.py"


def read(tree: Node, document: Document, intake: Intake) -> bool:
    values = _values_in(tree)
    if not values:
        return False
    # The chart's version may come from `helm list` or from the rendered manifests.
    intake.deferred.append((document, partial(_declare, values, document, intake)))
    return True


def _values_in(tree: Node) -> Node | None:
    """The values may stand under a parent chart's key, in a Flux or Argo CD resource, or be cut down to the models."""
    parents = (tree, tree["vllm-stack"], tree.at("spec.values"), tree.at("spec.source.helm.valuesObject"))
    for parent in parents:
        if any(key in parent for key in ("servingEngineSpec", "routerSpec", "cacheserverSpec")):
            return parent
    if any("modelURL" in model for model in tree["modelSpec"]):
        return Node({"servingEngineSpec": tree.value, "routerSpec": {"enableRouter": False}}, tree.source, tree.line)
    return None


def _declare(values: Node, document: Document, intake: Intake) -> None:
    chart = _Chart(values, document, intake)
    engines = [each for model in values.at("servingEngineSpec.modelSpec") for each in chart.engine(model)]
    components = [*engines, *chart.router(), *chart.cache_server()]
    if components and values["cacheserverSpec"] and not chart.has_cache_server:
        components[0].dropped = [*components[0].dropped, *drops.of_absent_server(values["cacheserverSpec"])]
    intake.add(*components)


class _Chart:
    def __init__(self, values: Node, document: Document, intake: Intake) -> None:
        self._values = values
        self._document = document
        self._intake = intake
        self._others = [each for each in intake.snapshot.components if each.scope == document.scope]
        self._stated = self._stated_version()
        self._version = parse_version(self._stated.value) if self._stated else None
        self._release = self._release_name()
        self._server = values["cacheserverSpec"]
        self._has_image_table = self._server_schema_is_new()
        self.has_cache_server = self._server["enabled"].true if self._has_image_table else bool(self._server)

    def engine(self, model: Node) -> list[Component]:
        name, config, cache = model["name"].text, model["vllmConfig"], model["lmcacheConfig"]
        template = self._template(name or "engine", model, self._engine_container(model))
        template.selector, template.replicas = {"model": name}, model["replicaCount"].integer
        template.env, template.env_complete = self._engine_variables(model)
        template.dropped = list(drops.of_engine(model))
        arguments = [Argument(word, model.origin) for word in ("vllm", "serve")] + [
            model["modelURL"].argument("modelURL")
        ]
        arguments += _flags(config, ENGINE_FLAGS, "vllmConfig.")
        on_ray = model["raySpec"] and model.at("raySpec.enabled").value is not False
        if config.value and not (config["enablePrefixCaching"] or on_ray or within(self._version, last="0.1.2")):
            # vLLM's own default is on, and the chart's Ray template leaves it so.
            label = "vllmConfig.enablePrefixCaching"
            arguments.append(Argument("--enable-prefix-caching=false", config.origin, label=label))
        arguments += [word.argument() for word in config["extraArgs"]]
        if cache["enabled"].true:
            v0 = config["v1"].text != "1" if within(self._version, last="0.1.5") else config["v0"].text == "1"
            connector, role = "LMCacheConnector" if v0 else "LMCacheConnectorV1", cache["kvRole"].text or "kv_both"
            transfer = f'--kv-transfer-config={{"kv_connector":"{connector}","kv_role":"{role}"}}'
            arguments.append(Argument(transfer, cache["enabled"].origin))
        engines = self._launch(template, arguments)
        for engine in engines if model.at("keda.enabled").true else ():
            engine.scaled_by = watched_metrics(model["keda"])
        return engines

    def router(self) -> list[Component]:
        router = self._values["routerSpec"]
        if router["enableRouter"].value is False or not (router or self._values.at("servingEngineSpec.modelSpec")):
            return []
        container = Container(image=_image(router, "lmcache/lmstack-router", "routerSpec.tag"))
        apply_resources(container, router["resources"], "routerSpec.resources.")
        template = self._template("router", router, container)
        template.env = [*self._hash_seed(router), *Environment(router, {}, {}).settings]
        logic = router["routingLogic"]
        arguments = [Argument(word, router.origin) for word in ("vllm-router", "--port=8000")]
        arguments += [
            Argument(f"--routing-logic={logic.text or 'roundrobin'}", logic.origin, label="routerSpec.routingLogic")
        ]
        arguments += [word.argument() for word in router["extraArgs"]] + _flags(router, _ROUTER_FLAGS, "routerSpec.")
        if router["sessionKey"].text:
            arguments += _flags(router, {"sessionKey": "session-key"}, "routerSpec.")
        ports = [ServicePort(80, "8000", router.origin), ServicePort(9000, "9000", router.origin)]
        ports += [
            ServicePort(port["port"].integer or 0, (port["targetPort"] or port["port"]).text, port.origin)
            for port in router["extraPorts"]
        ]
        self._expose(template, "router-service", ports)
        return self._launch(template, arguments)

    def cache_server(self) -> list[Component]:
        server = self._server
        if not self.has_cache_server:
            return []
        holder, label = (
            (server["image"], "cacheserverSpec.image.tag") if self._has_image_table else (server, "cacheserverSpec.tag")
        )
        container = Container(image=_image(holder, "lmcache/vllm-openai", label))
        apply_resources(container, server["resources"], "cacheserverSpec.resources.")
        probe = server["livenessProbe"]
        if probe or (self._has_image_table and "livenessProbe" not in server):
            container.probes = [Probe("liveness", "exec", probe.origin, _PROBE_SCRIPT)]
        template = self._template("cache-server", server, container)
        template.dropped = list(drops.of_cache_server(server, self._has_image_table))
        port = server["containerPort"].text or "8000"
        self._expose(
            template, "cache-server-service", [ServicePort(server["servicePort"].integer or 80, port, server.origin)]
        )
        renamed = not within(self._version, last="0.1.5")
        words = ("lmcache_server" if renamed else "lmcache_experimental_server", "0.0.0.0", port)
        return self._launch(template, [Argument(word, server.origin) for word in words])

    def _stated_version(self) -> Setting | None:
        if comment := _CHART_IN_COMMENT.search(self._document.text):
            return Setting("chart", comment[1], self._document.origin(comment.start()))
        return next((each.versions["chart"] for each in self._others if "chart" in each.versions), None)

    def _release_name(self) -> str:
        """As the values spell it in an address, or else a stand-in that no other values in the folder have."""
        if address := _RELEASE_IN_ADDRESS.search(self._document.text):
            return address[1]
        files = {each.origin.source for each in self._others if each.platform is Platform.HELM}
        return f"RELEASE{len(files) + 1 if files else ''}"

    def _server_schema_is_new(self) -> bool | None:
        """Chart 0.1.11 added cacheserverSpec.enabled and moved the image's keys. None when nothing tells."""
        if self._version:
            return within(self._version, "0.1.11")
        if "enabled" in self._server or "image" in self._server:
            return True
        rendered = {each.role for each in self._others if each.labels.get("app.kubernetes.io/managed-by") == "helm"}
        return Role.LEGACY_SERVER not in rendered if Role.ROUTER in rendered else None

    def _template(self, name: str, node: Node, container: Container) -> Component:
        name = f"{self._document.source}:{name}"
        return Component(
            name=name,
            role=Role.UNKNOWN,
            basis=Basis.DECLARATION,
            origin=node.origin,
            platform=Platform.HELM,
            scope=self._document.scope,
            network=name,
            labels={"declared-as": name},
            versions={"chart": self._stated} if self._stated else {},
            env_complete=True,
            container=container,
        )

    def _launch(self, template: Component, command: list[Argument]) -> list[Component]:
        return launch_container(template, command, [], Folder(self._document, self._intake))

    def _expose(self, component: Component, name: str, ports: list[ServicePort]) -> None:
        service = Service(
            f"{self._release}-{name}".lower(), "", component.origin, component.scope, component.labels, ports
        )
        self._intake.snapshot.services.append(service)

    def _engine_container(self, model: Node) -> Container:
        container = Container(image=_image(model, "", "tag"), gpus=model["requestGPU"].integer)
        container.memory_limit = quantity(model["limitMemory"], "limitMemory")
        container.memory_request = quantity(model["requestMemory"], "requestMemory")
        if model["resources"]:
            apply_resources(container, model["resources"], "resources.")
        container.host_ipc = model.at("lmcacheConfig.enablePD").true
        container.mounts = read_mounts(model["extraVolumeMounts"], model["extraVolumes"])
        if "tensorParallelSize" in model["vllmConfig"]:
            size = model["shmSize"] or Node("20Gi", model.source, model.line, f"{model.path}.shmSize")
            container.mounts.append(Mount("/dev/shm", MountKind.MEMORY, size.origin, "shm", quantity(size, "shmSize")))
        return container

    def _hash_seed(self, node: Node) -> list[Setting]:
        return (
            []
            if within(self._version, last="0.1.7")
            else [Setting("PYTHONHASHSEED", "123", node.origin, "the chart's PYTHONHASHSEED")]
        )

    def _engine_variables(self, model: Node) -> tuple[list[Setting], bool]:
        """The user's variables come before the chart's own, and so lose to them."""
        spec = self._values["servingEngineSpec"]
        variables = [value.setting(name) for name, value in spec["configs"].items()] + self._hash_seed(model)
        if model["vllmConfig"]:
            variables.append(
                Setting("PROMETHEUS_MULTIPROC_DIR", "/tmp", model.origin, "the chart's PROMETHEUS_MULTIPROC_DIR")
            )
        variables += Environment(spec, {}, {}).settings + Environment(model, {}, {}).settings
        if cache := model["lmcacheConfig"]:
            # The chart still renders the sizes of a cache that is switched off, but they are not meant to be read.
            is_off = cache["enabled"].value is False
            variables += [each for each in self._lmcache_variables(cache) if not (is_off and "LMCACHE" in each.name)]
        return variables, not model["envFromSecret"] and not model.at("lmcacheConfig.enablePD").true

    def _lmcache_variables(self, cache: Node) -> Iterator[Setting]:
        size = cache["cpuOffloadingBufferSize"]
        if drops.is_rendered_size(size):
            yield size.setting("LMCACHE_MAX_LOCAL_CPU_SIZE", "lmcacheConfig.cpuOffloadingBufferSize")
        if self.has_cache_server:
            url = f"lm://{self._release}-cache-server-service:{self._server['servicePort'].text or 80}"
            yield Setting("LMCACHE_REMOTE_URL", url, self._server.origin, "cacheserverSpec")
            if self._server["serde"].text:
                yield self._server["serde"].setting("LMCACHE_REMOTE_SERDE", "cacheserverSpec.serde")
        if "instanceId" not in cache and cache["enabled"].true:
            yield Setting("LMCACHE_LMCACHE_INSTANCE_ID", UNKNOWN, cache.origin, "the pod's name")
        for key, name in LMCACHE_VARIABLES.items():
            if key in cache:
                yield cache[key].setting(name, f"lmcacheConfig.{key}")
        urls = {
            "controllerPort": "LMCACHE_CONTROLLER_URL"
            if within(self._version, last="0.1.7")
            else "LMCACHE_CONTROLLER_PULL_URL"
        }
        if not within(self._version, last="0.1.10"):
            urls["controllerReplyPort"] = "LMCACHE_CONTROLLER_REPLY_URL"
        for key, name in urls.items():
            if port := cache[key]:
                yield Setting(name, f"{self._release}-router-service:{port.text}", port.origin, f"lmcacheConfig.{key}")


def _flags(table: Node, names: dict[str, str], prefix: str) -> list[Argument]:
    return [
        Argument(f"--{flag}={table[key].text}", table[key].origin, label=prefix + key)
        for key, flag in names.items()
        if table[key]
    ]


def _image(holder: Node, repository: str, label: str) -> Setting:
    tag = holder["tag"]
    return Setting("image", f"{holder['repository'].text or repository}:{tag.text or 'latest'}", tag.origin, label)
