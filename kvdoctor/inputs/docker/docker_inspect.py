"""The output of `docker inspect` for containers."""

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.launch.docker import DockerContainer, amount
from kvdoctor.inputs.launch.dockerfile import Image
from kvdoctor.model import Component, Instance, Setting, Termination
from kvdoctor.syntax.tree import Node


def read(tree: Node, document: Document, intake: Intake) -> bool:
    inspected = [each for each in (tree, *tree) if "HostConfig" in each and "Config" in each]
    components = [component for each in inspected for component in _start(each, document, intake)]
    intake.offer(document, components)
    return bool(components)


def _start(inspected: Node, document: Document, intake: Intake) -> list[Component]:
    host, name = inspected["HostConfig"], inspected["Name"].text.removeprefix("/")
    outside = replace(document.launch_template(), origin=inspected.origin)
    docker = DockerContainer(outside, name, Folder(document, intake))
    docker.template.hostnames += filter(None, [inspected.at("Config.Labels")["com.docker.compose.service"].text])
    docker.container.memory_limit = amount(host["Memory"].setting("Memory"))
    docker.container.runtime_class, docker.container.privileged = host["Runtime"].text, host["Privileged"].true
    for entry in inspected.at("Config.Env"):
        docker.set_variable(entry.argument(), "")
    for request in host["DeviceRequests"]:
        ids = ",".join(each.text for each in request["DeviceIDs"])
        docker.set_gpus(Setting("DeviceRequests", f"device={ids}" if ids else request["Count"].text, request.origin))
    for mount in inspected["Mounts"]:
        docker.add_mount(mount.setting("Mounts"), mount["Source"].text, mount["Destination"].text)
    docker.set_network(host["NetworkMode"].setting("NetworkMode"))
    docker.set_ipc(host["IpcMode"].setting("IpcMode"))
    docker.set_shm_size(host["ShmSize"].setting("ShmSize"))
    command = [word.argument() for word in (inspected["Path"], *inspected["Args"])]
    components = docker.start(Image(inspected.at("Config.Image").setting("image")), command, [])
    return [replace(each, instances=[_instance(inspected, name)]) for each in components]


def _instance(inspected: Node, name: str) -> Instance:
    state = inspected["State"]
    killed, code = state["OOMKilled"], state["ExitCode"]
    reason, origin = ("OOMKilled", killed.origin) if killed.true else ("Error", code.origin)
    return Instance(
        name=name,
        origin=inspected["RestartCount"].origin,
        ready=state["Running"].true and not state["Restarting"].true,
        restarts=inspected["RestartCount"].integer or 0,
        waiting="Restarting" if state["Restarting"].true else "",
        last_termination=Termination(reason, code.integer, origin) if killed.true or code.integer else None,
    )
