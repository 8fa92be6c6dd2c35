"""SkyPilot's tasks."""

import re

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.launch.scripts import installed_by, launch_script
from kvdoctor.inputs.platforms.containers import variables
from kvdoctor.model import UNKNOWN, Container, Setting
from kvdoctor.products.images import image_versions
from kvdoctor.syntax.tree import Node

_ACCELERATOR = re.compile(r"(?!tpu)[\w.-]+(?::(\d{1,3}))?", re.IGNORECASE)


def read(tree: Node, document: Document, intake: Intake) -> bool:
    if not isinstance(tree["run"].value, str) or not any(key in tree for key in ("resources", "envs", "setup")):
        return False
    resources, folder = tree["resources"], Folder(document, intake)
    gpus, nodes = _gpus(resources), tree["num_nodes"].integer or 1
    given = [
        Setting(name, str(value or UNKNOWN), place.origin)
        for name, value, place in (
            ("SKYPILOT_NUM_GPUS_PER_NODE", gpus, resources["accelerators"]),
            ("SKYPILOT_NUM_NODES", nodes, tree["num_nodes"]),
        )
    ]
    # An empty value is there to be given with --env.
    assumed = intake.assumptions.variables
    own = [*variables(tree["envs"]), *variables(tree["secrets"])]
    env = [*given, *(replace(each, value=assumed.get(each.name, each.value or UNKNOWN)) for each in own)]
    installs, versions = installed_by(tree["setup"].argument(), {each.name: each.value for each in env}, folder)
    image = Setting("image", resources["image_id"].text.removeprefix("docker:"), resources["image_id"].origin)
    name = ":".join(filter(None, (document.source, tree["name"].text)))
    template = replace(document.launch_template(), name=name, workload=name, network=name, deployment=name, env=env)
    template.container, template.nodes = Container(gpus=gpus), nodes
    template.installs, template.versions = installs, image_versions(image) | versions
    template.scope = document.scope if document.folder in intake.folders_with_logs else name
    components = launch_script(template, tree["run"].argument(), folder, (), name_by_program=True)
    intake.offer(document, components)
    return bool(components)


def _gpus(resources: Node) -> int | None:
    """The most that any of its choices has."""
    choices = []
    for each in (resources, *resources["any_of"], *resources["ordered"]):
        wanted = each["accelerators"]
        choices += [wanted.text] if isinstance(wanted.value, str) else [choice.text for choice in wanted]
        choices += [f"{name}:{count.text}" if count else name for name, count in wanted.items()]
    counts = [_ACCELERATOR.fullmatch(choice) for choice in choices]
    return max((int(each[1] or 1) for each in counts if each), default=None) if all(counts) else None
