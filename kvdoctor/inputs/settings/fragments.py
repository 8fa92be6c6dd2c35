"""Parts of a manifest or of a chart's values, as people cut them out: a pod's spec, a container, its variables."""

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes import embedded_pods, hyperpod, objects
from kvdoctor.inputs.kubernetes.declarations import Declaration, literal, pod_specs
from kvdoctor.inputs.platforms import containers
from kvdoctor.inputs.settings.env_files import is_stack_variable
from kvdoctor.model import Basis, Component, Platform, Role
from kvdoctor.syntax.merged import Merged, at_place_of
from kvdoctor.syntax.tree import Node


def read_other_kind(tree: Node, document: Document, intake: Intake) -> bool:
    """A resource of a kind that kvdoctor does not know, which holds pod templates all the same."""
    kind = tree["kind"].text
    if kind in ("", "Pod", *objects.TEMPLATES, *objects.CUSTOM_RESOURCES) or not any(pod_specs(tree["spec"])):
        return False
    components = embedded_pods.declare(tree, document.scope, intake)
    intake.offer(document, components)
    return bool(components)


def read_release(tree: Node, document: Document, intake: Intake) -> bool:
    """The values of an unknown chart in a release of Flux or Argo CD, or a resource that has a command and no pod."""
    kind = tree["kind"].text
    is_known = kind in ("", "Pod", "ConfigMap", *objects.TEMPLATES, *objects.CUSTOM_RESOURCES) or kind.endswith("List")
    return not is_known and kind != "CustomResourceDefinition" and containers.read(tree, document, intake)


def read_pod(tree: Node, document: Document, intake: Intake) -> bool:
    in_pods = [(container, pod) for pod, _ in pod_specs(tree) for container in pod["containers"]]
    bare = [(each, each) for each in (tree, *tree) if isinstance(each["image"].value, str) and _is_container(each)]
    launched = [each for container, pod in in_pods or bare for each in _start(container, pod, document, intake)]
    intake.offer(document, launched)
    return bool(launched)


def read_endpoint(tree: Node, document: Document, intake: Intake) -> bool:
    """The cache's part of a HyperPod InferenceEndpointConfig."""
    spec = tree["spec"] or tree
    if "kvCacheSpec" not in spec:
        return False
    resource = Merged({"metadata": at_place_of(tree, {"name": document.source}), "spec": spec}, tree)
    intake.offer(document, hyperpod.declare(resource, document.scope, intake))
    return True


def read_variables(tree: Node, document: Document, intake: Intake) -> bool:
    given = [*containers.variables_in(tree)] or [*containers.variables(tree["data"] or tree)]
    variables = [
        replace(each, value=intake.assumptions.variables.get(each.name, each.value)) if not each.known else each
        for each in given
        if each.name.isupper()
    ]
    if not any(is_stack_variable(setting.name) for setting in variables):
        return False
    intake.offer(document, [replace(document.component(Role.UNKNOWN, Basis.CONTEXT), env=variables)])
    return True


def _is_container(node: Node) -> bool:
    lists = [node[key] for key in ("env", "args", "command") if key in node]
    is_plain = all(isinstance(each.value, list) for each in lists) and all("name" in each for each in node["env"])
    return bool(lists) and is_plain and not any(key in node for key in ("extraArgs", "environment", "commands"))


def _start(container: Node, pod: Node, document: Document, intake: Intake) -> list[Component]:
    name = container["name"].text or "container"
    declaration = Declaration(Node(None, document.source), document.scope, intake, container, pod, name)
    # Without the pod's volumes, nothing can be said of what Kubernetes mounts.
    platform = Platform.KUBERNETES if "volumes" in pod else Platform.UNKNOWN
    declaration.template = replace(declaration.template, basis=Basis.LAUNCH, platform=platform, selector={})
    if platform is Platform.UNKNOWN:
        declaration.template.container.mounts = []
    words = declaration.words("args")
    command = literal(container, "sh -c") if len(words) == 1 and " " in words[0].text else []
    components = declaration.start(command, complete=bool(container["image"] and container["env"]))
    for component in components:
        component.flags_complete &= bool(component.flags)
    return components
