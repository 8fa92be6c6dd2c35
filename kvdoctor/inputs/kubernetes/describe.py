"""The output of `kubectl describe`, rebuilt as the objects that it describes."""

import re
from email.utils import parsedate_to_datetime
from typing import Any

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes.outline import Entry, outlines
from kvdoctor.syntax.tree import LinedDict, LinedList, Node

_EVENT = re.compile(r"(Normal|Warning) +\S+ +\S+(?: \(.*?\))? +(?:\S+(?:, \S+)?  +|kubelet )?(.*)")
_PROBE = re.compile(r"(exec|http-get|tcp-socket) +(.*?) delay=(\d+)s .*period=(\d+)s.*#failure=(\d+)")
_INDIRECT = re.compile(
    r"<set to the key '(.*)' (?:of|in) (config map|secret) '(.*)'>.*|\(v1:.*\)|.* \((?:v1:|limits\.|requests\.).*\)"
)


def read(document: Document, intake: Intake) -> bool:
    objects = [found for outline in outlines(document) for found in _objects(outline)]
    intake.kubernetes[document.scope] += [Node(value, document.source, line) for value, line in objects]
    return bool(objects)


def _mapping(entry: Entry, **fields: Any) -> LinedDict:
    """Each field is an entry, whose text and line it takes, or a ready value."""
    mapping = LinedDict()
    for name, value in fields.items():
        if isinstance(value, Entry):
            if value.text:
                mapping.put(name, value.text, value.line)
        elif value is not None:
            mapping.put(name, value, min(getattr(value, "lines", {}).values(), default=entry.line))
    return mapping


def _pairs(entry: Entry) -> dict[str, str]:
    lines = [entry.text, *(child.raw for child in entry.children)]
    return {
        key: value
        for line in lines
        for pair in line.split(",")
        for key, sign, value in [pair.strip().partition("=")]
        if sign
    }


def _objects(top: Entry) -> list[tuple[LinedDict, int]]:
    kind, _, owner = top["Controlled By"].text.partition("/")
    metadata = _mapping(
        top,
        name=top["Name"],
        namespace=top["Namespace"],
        labels=_pairs(top["Labels"]),
        ownerReferences=[{"kind": kind, "name": owner}],
    )
    template = top["Pod Template"]
    if template.children:
        pod = _mapping(template, metadata={"labels": _pairs(template["Labels"])}, spec=_pod_spec(template))
        spec = _mapping(top, replicas=top["Replicas"].text.partition(" ")[0], template=pod)
        return [(_mapping(top, kind="Deployment", metadata=metadata, spec=spec), top.line)]
    if top["TargetPort"].text:
        targets = [entry for entry in top.children if entry.key == "TargetPort"]
        ports = [
            _mapping(
                port, port=port.text.rpartition(" ")[2].partition("/")[0], targetPort=target.text.partition("/")[0]
            )
            for port, target in zip((entry for entry in top.children if entry.key == "Port"), targets, strict=False)
        ]
        spec = _mapping(top, selector=_pairs(top["Selector"]), clusterIP=top["IP"], ports=ports)
        return [(_mapping(top, kind="Service", metadata=metadata, spec=spec), top.line)]
    if not top["Containers"].children:
        return []
    status = _mapping(top, podIP=top["IP"], containerStatuses=[_status(each) for each in top["Containers"].children])
    objects = [(_mapping(top, kind="Pod", metadata=metadata, spec=_pod_spec(top), status=status), top.line)]
    for row in top["Events"].descendants():
        if event := _EVENT.match(row.raw):
            objects.append(
                (_mapping(row, kind="Event", involvedObject=metadata, type=event[1], message=event[2]), row.line)
            )
    return objects


def _pod_spec(pod: Entry) -> LinedDict:
    containers = LinedList()
    for container in pod["Containers"].children:
        containers.add(_container(container), container.line)
    volumes = LinedList()
    for volume in pod["Volumes"].children:
        volumes.add(_volume(volume), volume.line)
    node = pod["Node"].text.partition("/")[0]
    return _mapping(
        pod, nodeName=node, runtimeClassName=pod["Runtime Class Name"], containers=containers, volumes=volumes
    )


def _container(container: Entry) -> LinedDict:
    resources = {
        part.lower(): _mapping(container[part], **{entry.key: entry for entry in container[part].children})
        for part in ("Limits", "Requests")
    }
    mounts = [re.match(r"(\S+) from (\S+)", entry.raw) for entry in container["Mounts"].children]
    ports = re.findall(r"(\d+)/TCP(?: \(([\w-]+)\))?", (container["Port"].text or container["Ports"].text))
    return _mapping(
        container,
        name=container.key,
        image=container["Image"],
        command=_words(container["Command"]),
        args=_words(container["Args"]),
        env=[_variable(entry) for entry in container["Environment"].children],
        envFrom=[_variables_from(entry) for entry in container["Environment Variables from"].children],
        resources=resources,
        ports=[{"containerPort": number, "name": name} for number, name in ports],
        volumeMounts=[{"mountPath": mount[1], "name": mount[2]} for mount in mounts if mount],
        **{f"{purpose.lower()}Probe": _probe(container[purpose]) for purpose in ("Startup", "Liveness", "Readiness")},
    )


def _words(entry: Entry) -> LinedList:
    """An argument that holds a script is printed like several; all that follows `-c` is taken as one."""
    words, lines = LinedList(), list(entry.descendants())
    for position, line in enumerate(lines):
        is_script = not position and re.search(r"\s", line.raw) and len(lines) > 1 and not line.raw.startswith("-")
        if is_script or (position and re.fullmatch(r"-\w*c", lines[position - 1].raw) and lines[0].raw.endswith("sh")):
            words.add("\n".join(rest.raw for rest in lines[position:]), line.line)
            break
        words.add(line.raw, line.line)
    return words


def _variable(entry: Entry) -> LinedDict:
    indirect = _INDIRECT.fullmatch(entry.text)
    if not indirect:
        return _mapping(
            entry, name=entry.key, value="\n".join([entry.text, *(line.raw for line in entry.descendants())]).strip()
        )
    reference = {"configMapKeyRef": {"key": indirect[1], "name": indirect[3]}} if indirect[2] == "config map" else {}
    return _mapping(entry, name=entry.key, valueFrom=reference)


def _variables_from(entry: Entry) -> dict[str, Any]:
    name, kind, *_ = [*entry.raw.split(), ""]
    return {"configMapRef": {"name": name}} if kind == "ConfigMap" else {}


def _probe(entry: Entry) -> LinedDict | None:
    match = _PROBE.match(entry.text)
    if not match:
        return None
    address = re.search(r":([\w-]+)(/.*)?$", match[2])
    port, path = address.groups() if address else (None, None)
    action = {
        "exec": {"exec": {"command": match[2].strip("[]").split()}},
        "http-get": {"httpGet": {"port": port, "path": path}},
        "tcp-socket": {"tcpSocket": {"port": port}},
    }[match[1]]
    return _mapping(entry, initialDelaySeconds=match[3], periodSeconds=match[4], failureThreshold=match[5], **action)


def _volume(volume: Entry) -> LinedDict:
    kind = volume["Type"].text.partition(" ")[0]
    return _mapping(
        volume,
        name=volume.key,
        emptyDir=_mapping(volume, medium=volume["Medium"], sizeLimit=volume["SizeLimit"])
        if kind == "EmptyDir"
        else None,
        hostPath=_mapping(volume, path=volume["Path"], type=volume["HostPathType"]) if kind == "HostPath" else None,
        configMap=_mapping(volume, name=volume["Name"]) if kind == "ConfigMap" else None,
    )


def _status(container: Entry) -> LinedDict:
    return _mapping(
        container,
        name=container.key,
        ready=container["Ready"],
        restartCount=container["Restart Count"],
        state=_state(container["State"]),
        lastState=_state(container["Last State"]),
    )


def _state(state: Entry) -> dict[str, LinedDict]:
    times = {"startedAt": _time(state["Started"]), "finishedAt": _time(state["Finished"])}
    return {state.text.lower(): _mapping(state, reason=state["Reason"], exitCode=state["Exit Code"], **times)}


def _time(entry: Entry) -> str | None:
    try:
        return parsedate_to_datetime(entry.text).isoformat()
    except ValueError:
        return None
