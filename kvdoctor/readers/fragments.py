"""Parts of a manifest or of a chart's values, as people cut them out: a pod's spec, a container, its variables."""

from collections.abc import Iterator

from msgspec.structs import replace

from kvdoctor.launch.programs import VLLM, invoke
from kvdoctor.model import Basis, Component, Platform, Role, Setting
from kvdoctor.readers.env_files import is_stack_variable
from kvdoctor.readers.intake import Document, Intake
from kvdoctor.readers.kubernetes import embedded_pods, objects
from kvdoctor.readers.kubernetes.declarations import Declaration, literal, pod_specs
from kvdoctor.readers.kubernetes.environment import Environment
from kvdoctor.readers.tree import Node


def read_other_kind(tree: Node, document: Document, intake: Intake) -> bool:
    """A resource of a kind that kvdoctor does not know, which holds pod templates all the same."""
    kind = tree["kind"].text
    if kind in ("", "Pod", *objects.TEMPLATES, *objects.CUSTOM_RESOURCES) or not any(pod_specs(tree["spec"])):
        return False
    components = embedded_pods.declare(tree, document.scope, intake)
    intake.offer(document, components)
    return bool(components)


def read(tree: Node, document: Document, intake: Intake) -> bool:
    launched = [each for container, pod in _containers(tree) for each in _start(container, pod, document, intake)]
    if launched:
        intake.offer(document, launched)
        return True
    variables = list(_variables(tree, intake))
    if not any(is_stack_variable(setting.name) for setting in variables):
        return False
    intake.offer(document, [replace(document.component(Role.UNKNOWN, Basis.CONTEXT), env=variables)])
    return True


def _containers(tree: Node) -> list[tuple[Node, Node]]:
    in_pods = [(container, pod) for pod, _ in pod_specs(tree) for container in pod["containers"]]
    bare = [each for each in (tree, *tree) if _is_container(each)]
    return in_pods or [(container, container) for container in bare]


def _is_container(node: Node) -> bool:
    starts = any(node.at(path) for path in ("args", "command", "extraArgs", "image.command"))
    return starts or bool(node["image"] and node["env"])


def _start(container: Node, pod: Node, document: Document, intake: Intake) -> list[Component]:
    name = container["name"].text or "container"
    declaration = Declaration(Node(None, document.source), document.scope, intake, container, pod, name)
    # Without the pod's volumes, nothing can be said of what Kubernetes mounts.
    platform = Platform.KUBERNETES if "volumes" in pod else Platform.UNKNOWN
    declaration.template = replace(declaration.template, basis=Basis.LAUNCH, platform=platform, selector={})
    if platform is Platform.UNKNOWN:
        declaration.template.container.mounts = []
    image = container["image"]
    if repository := image["repository"].text:
        reference = f"{repository}:{image['tag'].text or 'latest'}"
        declaration.template.container.image = Setting("image", reference, image["tag"].origin, "image.tag")
    # A chart that kvdoctor does not know may add flags and variables to its values.
    is_whole = bool(image and container["env"]) and not repository
    words = declaration.words("args")
    is_script = len(words) == 1 and " " in words[0].text
    command = literal(container, "sh -c") if is_script else [word.argument() for word in image["command"]]
    components = declaration.start(command, complete=is_whole)
    extra = declaration.words("extraArgs")
    for engine in (each for each in components if each.program == VLLM.name):
        engine.flags = [*engine.flags, *invoke(VLLM, extra).flags]
    for component in components:
        component.flags_complete &= bool(component.flags) and not repository
    return components


def _variables(tree: Node, intake: Intake) -> Iterator[Setting]:
    """A list of `name` and `value`, a list of `NAME=VALUE`, or a mapping."""
    holder = tree["env"] or tree["envs"] or tree["extraEnv"] or tree["environment"] or tree["data"] or tree
    environment = Environment(Node(None, tree.source), {}, intake.options.variables)
    for entry in holder:
        if entry["name"]:
            environment.add(entry)
        elif isinstance(entry.value, str) and "=" in entry.value:
            name, _, value = entry.value.partition("=")
            yield Setting(name, value, entry.origin)
    yield from environment.settings
    yield from (value.setting(name) for name, value in holder.items() if name.isupper() and value)
