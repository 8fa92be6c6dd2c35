"""One container that a custom resource, a chart's values or a fragment of a manifest asks for."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.kubernetes.containers import read_container
from kvdoctor.inputs.kubernetes.environment import Environment
from kvdoctor.inputs.kubernetes.pods import qualified
from kvdoctor.inputs.launch.processes import LaunchContext, launch_container
from kvdoctor.model import Basis, Component, Platform, Role, Service, ServicePort, Setting
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node

_DEEPEST_POD = 10


class Declaration(LaunchContext):
    """`resource` holds the metadata. `container` and `pod` are read as Kubernetes' own, as far as they go."""

    def __init__(self, resource: Node, scope: str, intake: Intake, container: Node, pod: Node, part: str = "") -> None:
        super().__init__(intake.snapshot, intake.assumptions.variables)
        self._container = container
        self.name = resource.at("metadata.name").text
        namespace = resource.at("metadata.namespace").text
        self._config_maps = {
            each.at("metadata.name").text: each["data"]
            for each in sorted(intake.kubernetes.get(scope, ()), key=lambda each: each.source == resource.source)
            if each.value["kind"] == "ConfigMap" and each.at("metadata.namespace").text in (namespace, "")
        }
        self.environment = Environment(container, self._config_maps, self.assumed)
        name = qualified(namespace, "-".join(filter(None, (self.name, part))))
        name = name if self.name else f"{resource.source}:{part}"
        self.template = Component(
            name=name,
            role=Role.UNKNOWN,
            basis=Basis.DECLARATION,
            origin=container.origin,
            platform=Platform.OPERATOR,
            scope=scope,
            network=name,
            namespace=namespace,
            annotations={
                key: text
                for key, text in resource.at("metadata.annotations").strings.items()
                if "last-applied" not in key
            },
            selector={"declared-as": name},
            container=read_container(container, pod),
        )

    def file(self, path: str) -> Argument | None:
        mounted = (self._config_maps.get(mount.source) for mount in self.template.container.mounts)
        found = (data[PurePosixPath(path).name] for data in mounted if data)
        return next((text.argument() for text in found if text), None)

    def selects(self, labels: Mapping[str, str]) -> None:
        """The labels of the pods that are rendered from it."""
        if labels:
            self.template.selector, self.template.labels = dict(labels), dict(labels)

    def expose(self, ports: Mapping[int, str]) -> None:
        """The Service of the resource's name that its operator makes, unless the inputs hold it."""
        template = self.template
        identity = (self.name, template.namespace, template.scope)
        if all((each.name, each.namespace, each.scope) != identity for each in self.snapshot.services):
            listed = [ServicePort(port, target, template.origin) for port, target in ports.items()]
            self.snapshot.services.append(
                Service(self.name, template.namespace, template.origin, template.scope, template.selector, listed)
            )

    def words(self, field: str) -> list[Argument]:
        return [Argument(self.environment.expand(word.text), word.origin) for word in self._container[field]]

    def start(
        self, command: Sequence[Argument] = (), defaults: Sequence[Setting] = (), complete: bool = False
    ) -> list[Component]:
        """The container's own `command` replaces the operator's, and its variables win over `defaults`.

        `complete` says that the operator is known to add no other variables.
        """
        template = replace(
            self.template,
            env=[*defaults, *self.environment.settings],
            env_complete=complete and self.environment.complete,
        )
        return launch_container(template, self.words("command") or command, self.words("args"), self)


def pod_specs(node: Node, depth: int = 0) -> Iterator[tuple[Node, Node]]:
    """Each mapping with `containers` at or below `node`, and the mapping that holds it."""
    if depth == 0 and isinstance(node["containers"].value, list):
        yield node, node
    elif depth < _DEEPEST_POD:
        for child in (*(value for key, value in node.items() if key != "status"), *node):
            if isinstance(child["containers"].value, list):
                yield child, node
            elif isinstance(child.value, dict | list):
                yield from pod_specs(child, depth + 1)


def literal(node: Node, text: str) -> list[Argument]:
    """Words that the operator supplies."""
    return [Argument(word, node.origin) for word in text.split()]


def flags_from(node: Node, flags: Mapping[str, str]) -> list[Argument]:
    """`flags` maps the path of each field to the flag that it becomes."""
    return [
        Argument(f"--{flag}={value.text}", value.origin, label=path)
        for path, flag in flags.items()
        if (value := node.at(path)).text
    ]
