"""The values of bjw-s's app-template chart, alone or in a release of Flux or Argo CD."""

from collections.abc import Iterator

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes import objects
from kvdoctor.inputs.platforms.containers import variables
from kvdoctor.model import UNKNOWN
from kvdoctor.syntax.merged import Merged, at_place_of, overlaid
from kvdoctor.syntax.tree import Node

_LABEL = "app.kubernetes.io/controller"


def read(tree: Node, document: Document, intake: Intake) -> bool:
    """They become the objects that the chart renders."""
    holders = (tree, tree["app-template"], tree.at("spec.values"), tree.at("spec.source.helm.valuesObject"))
    values = next((each for each in holders if any(it["containers"] for _, it in each["controllers"].items())), None)
    if not values:
        return False
    release = (tree.at("spec.releaseName") or tree.at("metadata.name")).text or document.source
    namespace = tree.at("spec.targetNamespace") or tree.at("metadata.namespace")
    if tree.at("spec.valuesFrom"):
        intake.abridged.add(document.source)
    chart = _Chart(values, release, namespace)
    return all(objects.read(each, document, intake) for each in chart.objects())


class _Chart:
    def __init__(self, values: Node, release: str, namespace: Node) -> None:
        self._values = values
        self._release = release
        self._namespace = namespace

    def objects(self) -> Iterator[Node]:
        for name, controller in _enabled(self._values["controllers"]):
            containers = [self._container(name, *each) for each in _enabled(controller["containers"])]
            volumes = [self._volume(*each) for each in _enabled(self._values["persistence"])]
            options = overlaid(self._values["defaultPodOptions"], controller["pod"] or Merged({}, controller))
            spec = {"enableServiceLinks": at_place_of(controller, False), **dict(options.items())}
            spec |= {"containers": Merged(containers, controller), "volumes": Merged(volumes, controller)}
            pod = {
                "metadata": at_place_of(controller, {"labels": self._labels(name)}),
                "spec": Merged(spec, controller),
            }
            workload = Merged({"replicas": controller["replicas"], "template": Merged(pod, controller)}, controller)
            yield self._object("Deployment", self._name("controllers", name), "spec", workload)
        for name, service in _enabled(self._values["service"]):
            selected = service["controller"].text or next(iter(self._values["controllers"].value))
            ports = Merged([port for _, port in _enabled(service["ports"])], service)
            spec = {"selector": at_place_of(service, self._labels(selected)), "ports": ports}
            yield self._object("Service", self._name("service", name), "spec", Merged(spec, service))
        for name, config_map in _enabled(self._values["configMaps"]):
            yield self._object("ConfigMap", self._name("configMaps", name), "data", config_map["data"])

    def _object(self, kind: str, name: str, key: str, content: Node) -> Node:
        metadata = Merged({"name": at_place_of(content, name), "namespace": self._namespace}, content)
        return Merged({"kind": at_place_of(content, kind), "metadata": metadata, key: content}, content)

    def _name(self, section: str, name: str) -> str:
        is_alone = name == self._release or len(list(_enabled(self._values[section]))) == 1
        return self._release if is_alone else f"{self._release}-{name}"

    def _labels(self, controller: str) -> dict[str, str]:
        return {"app.kubernetes.io/instance": self._release, _LABEL: controller}

    def _container(self, controller: str, name: str, own: Node) -> Node:
        container = overlaid(self._values["controllers"][controller]["defaultContainerOptions"], own)
        image, entries = container["image"], dict(container.items())
        entries["name"] = at_place_of(own, name)
        entries["image"] = at_place_of(image["tag"], f"{image['repository'].text}:{image['tag'].text}")
        entries |= {key: Merged([own[key]], own) for key in ("command", "args") if isinstance(own[key].value, str)}
        entries["env"] = Merged(
            [
                Node(
                    {"name": each.name, "value": UNKNOWN if "{{" in each.value else each.value},
                    own.source,
                    each.origin.line,
                )
                for each in variables(container["env"])
            ],
            own,
        )
        entries["volumeMounts"] = Merged(
            [
                at_place_of(
                    mount,
                    {"name": volume, "mountPath": mount["path"].text or f"/{volume}", "subPath": mount["subPath"].text},
                )
                for volume, each in _enabled(self._values["persistence"])
                for mount in _mounts(each, controller, name)
            ],
            own,
        )
        return Merged(entries, own)

    def _volume(self, name: str, volume: Node) -> Node:
        held = volume["name"].text or self._name("configMaps", volume["identifier"].text)
        sources = {
            "emptyDir": volume,
            "hostPath": Merged({"path": volume["hostPath"]}, volume),
            "configMap": Merged({"name": at_place_of(volume, held), "items": volume["items"]}, volume),
        }
        kind = volume["type"].text
        source = dict(volume["volumeSpec"].items()) | ({kind: sources[kind]} if kind in sources else {})
        return Merged({"name": at_place_of(volume, name), **source}, volume)


def _mounts(volume: Node, controller: str, container: str) -> list[Node]:
    if not volume["globalMounts"] and not volume["advancedMounts"]:
        return [volume]
    return [*volume["globalMounts"], *volume["advancedMounts"][controller][container]]


def _enabled(section: Node) -> Iterator[tuple[str, Node]]:
    return ((name, each) for name, each in section.items() if each["enabled"].value is not False)
