"""Resources that hold plain pod templates: AIBrix's, Ray's and the like."""

from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.kubernetes.declarations import Declaration, pod_specs
from kvdoctor.model import Component
from kvdoctor.syntax.tree import Node


def declare(resource: Node, scope: str, intake: Intake) -> list[Component]:
    pods = list(pod_specs(resource["spec"]))
    components = []
    for number, (pod, template) in enumerate(pods, 1):
        role = _role(resource, template)
        part = role["name"].text or role["groupName"].text or (str(number) if len(pods) > 1 else "")
        for container in pod["containers"]:
            declaration = Declaration(resource, scope, intake, container, pod, part)
            declaration.selects(template.at("metadata.labels").strings)
            if resource["kind"].text == "StormService":
                declaration.selects({"storm-service-name": declaration.name, "role-name": part})
            declaration.template.replicas = role["replicas"].integer
            # A serving runtime is only the defaults that each InferenceService adds to.
            is_whole = not resource["kind"].text.endswith("ServingRuntime")
            for component in declaration.start(complete=is_whole):
                component.flags_complete &= is_whole
                components.append(component)
    return components


def _role(resource: Node, template: Node) -> Node:
    """The entry of a list of roles or worker groups that holds this pod template."""
    lists = ("spec.roles", "spec.template.spec.roles", "spec.workerGroupSpecs", "spec.template.spec.workerGroupSpecs")
    roles = (role for path in lists for role in resource.at(path))
    return next((role for role in roles if template.path.startswith(f"{role.path}.")), Node(None, resource.source))
