"""The tables of `kubectl get`, `docker ps` and `helm list`."""

import re
from collections.abc import Callable, Iterator

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.logs.scanning import scan
from kvdoctor.model import Basis, Instance, Origin, Role, Service, ServicePort, Setting, Termination

Row = dict[str, str]

_HEADER = re.compile(r"^[ \t]*(?:NAME|NAMESPACE|LAST SEEN|CONTAINER ID)\s+[A-Z][A-Z()\t -]+$", re.MULTILINE)
_HEADING = re.compile(r"LAST SEEN|CONTAINER ID|APP VERSION|NOMINATED NODE|READINESS GATES|\S+")
_CELL = re.compile(r"\S+(?: \S+)*")
_SQUEEZED_CELL = re.compile(r"\S+(?: \([^)]*\))?")
_HEADLESS_POD = re.compile(r"^[ \t]*[a-z][\w./-]+ +\d+/\d+ +[A-Z][\w:/]+ +\d+ ", re.MULTILINE)
_POD_HEADINGS = ["NAME", "READY", "STATUS", "RESTARTS", "AGE", "IP", "NODE"]
_ENDED = ("OOMKilled", "Error", "StartError", "ContainerCannotRun", "Evicted")


def read(document: Document, intake: Intake) -> bool:
    if not _HEADER.search(document.text) and not _HEADLESS_POD.search(document.text):
        return False
    recognised = False
    for row, origin in _rows(document):
        for heading, read_row in _ROW_READERS.items():
            if heading in row:
                recognised |= read_row(row, origin, document, intake)
    return recognised


def _rows(document: Document) -> Iterator[tuple[Row, Origin]]:
    headings: list[str] = []
    for origin, line in document.lines():
        if _HEADER.match(line):
            headings = _HEADING.findall(line)
        elif not line.strip():
            headings = []
        elif headings or _HEADLESS_POD.match(line):
            # Chat tools squeeze the spaces between columns.
            cells = (_CELL if "  " in line.strip() or "\t" in line else _SQUEEZED_CELL).findall(line)
            row = dict(zip(headings or _POD_HEADINGS, cells, strict=False))
            yield row | ({"NAMES": cells[-1]} if "NAMES" in headings else {}), origin


def _sight(instance: Instance, namespace: str, document: Document, intake: Intake) -> bool:
    component = document.component(Role.UNKNOWN, Basis.SIGNALS)
    component.instances, component.namespace = [instance], namespace
    intake.sightings.append(component)
    return True


def _pod(row: Row, origin: Origin, document: Document, intake: Intake) -> bool:
    ready = re.fullmatch(r"(\d+)/(\d+)", row.get("READY", ""))
    restarts = re.match(r"\d{1,9}", row["RESTARTS"])
    status = row.get("STATUS", "")
    if not ready or not restarts or status in ("Completed", "Terminating"):
        return False
    instance = Instance(
        name=row.get("NAME", "").removeprefix("pod/"),
        origin=origin,
        node=row.get("NODE", "").replace("<none>", ""),
        address=row.get("IP", "").replace("<none>", ""),
        ready=ready[1] == ready[2],
        restarts=int(restarts[0]),
        waiting="" if status in ("Running", *_ENDED) else status,
        last_termination=Termination(status, None, origin) if status in _ENDED else None,
    )
    return _sight(instance, row.get("NAMESPACE", ""), document, intake)


def _container(row: Row, origin: Origin, document: Document, intake: Intake) -> bool:
    status = row.get("STATUS", "")
    ended = re.match(r"(Exited|Restarting) \(([1-9]\d{0,2})\)", status)
    if not ended and not status.startswith("Up "):
        return False
    instance = Instance(
        name=row.get("NAMES") or row.get("NAME", ""),
        origin=origin,
        ready=not ended and "unhealthy" not in status,
        waiting="Restarting" if status.startswith("Restarting") else "",
        last_termination=Termination("Error", int(ended[2]), origin) if ended else None,
    )
    return _sight(instance, "", document, intake)


def _event(row: Row, origin: Origin, document: Document, intake: Intake) -> bool:
    kind, _, name = row["OBJECT"].partition("/")
    if kind.lower() == "pod" and row.get("TYPE") == "Warning":
        _sight(Instance(name, origin), row.get("NAMESPACE", ""), document, intake)
        found = scan([row.get("MESSAGE", "").encode(errors="replace")], origin.source, "", origin.line or 1)
        intake.sightings[-1].events = [event for each in found for event in each.events]
    return True


def _service(row: Row, origin: Origin, document: Document, intake: Intake) -> bool:
    """The table shows no target ports, so they stay unknown."""
    numbers = re.findall(r"(\d{1,5})(?::\d+)?/TCP", row.get("PORT(S)", ""))
    service = Service(
        name=row.get("NAME", "").removeprefix("service/"),
        namespace=row.get("NAMESPACE", ""),
        origin=origin,
        scope=document.scope,
        ports=[ServicePort(int(number), "", origin) for number in numbers],
        headless=row["CLUSTER-IP"] == "None",
    )
    intake.listed_services.append(service)
    return True


def _release(row: Row, origin: Origin, document: Document, intake: Intake) -> bool:
    if not row["CHART"].startswith("vllm-stack-"):
        return False
    context = document.component(Role.UNKNOWN, Basis.CONTEXT)
    context.versions = {"chart": Setting("chart", row["CHART"].removeprefix("vllm-stack-"), origin)}
    context.hostnames = [row.get("NAME", "")]
    intake.add(context)
    return True


_ROW_READERS: dict[str, Callable[[Row, Origin, Document, Intake], bool]] = {
    "RESTARTS": _pod,
    "COMMAND": _container,
    "OBJECT": _event,
    "CLUSTER-IP": _service,
    "CHART": _release,
}
