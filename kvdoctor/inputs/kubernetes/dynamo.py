"""NVIDIA Dynamo's DynamoGraphDeployment."""

from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.kubernetes.containers import apply_resources, quantity
from kvdoctor.inputs.kubernetes.declarations import Declaration, literal
from kvdoctor.inputs.kubernetes.environment import Environment
from kvdoctor.model import Component, Mount, MountKind
from kvdoctor.syntax.tree import Node


def declare(resource: Node, scope: str, intake: Intake) -> list[Component]:
    """v1alpha1 has a mapping of services, and v1beta1 a list of components with pod templates."""
    spec = resource["spec"]
    services = [*spec["services"].items(), *((each["name"].text, each) for each in spec["components"])]
    return [each for name, service in services for each in _service(name, service, resource, scope, intake)]


def _service(name: str, service: Node, resource: Node, scope: str, intake: Intake) -> list[Component]:
    pod = service["extraPodSpec"] or service.at("podTemplate.spec")
    main = next((each for each in pod["containers"] if each["name"].text == "main"), pod["mainContainer"])
    declaration = Declaration(resource, scope, intake, main, pod, name.lower())
    declaration.selects(
        {"nvidia.com/dynamo-graph-deployment-name": declaration.name, "nvidia.com/dynamo-component": name}
    )
    declaration.template.replicas = service["replicas"].integer
    declaration.template.nodes = service.at("multinode.nodeCount").integer
    container = declaration.template.container
    if resources := service["resources"]:
        apply_resources(container, resources, "resources.")
        container.gpus = (resources.at("limits.gpu") or resources.at("requests.gpu")).integer or container.gpus
    size = service.at("sharedMemory.size") or service["sharedMemorySize"]
    if not service.at("sharedMemory.disabled").true and all(mount.path != "/dev/shm" for mount in container.mounts):
        container.mounts.append(
            Mount("/dev/shm", MountKind.MEMORY, size.origin, "shared-memory", quantity(size, "sharedMemory.size"))
        )
    shared = Environment(resource["spec"], {}, declaration.assumed)
    for entry in (*resource.at("spec.envs"), *service["envs"]):
        shared.add(entry)
    arguments = declaration.words("args")
    if not arguments and "frontend" in (service["componentType"].text, service["type"].text):
        return declaration.start(literal(service, "python3 -m dynamo.frontend"), shared.settings)
    is_script = len(arguments) == 1 and " " in arguments[0].text
    return declaration.start(literal(service, "/bin/sh -c") if is_script else (), shared.settings)
