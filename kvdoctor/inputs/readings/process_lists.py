"""The command lines in the output of `ps aux` and `ps -ef`."""

import re

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.launch.processes import running
from kvdoctor.model import Component, Role
from kvdoctor.products.programs import find_program, invoke
from kvdoctor.syntax.flags import Argument

_ROW = re.compile(r"^[\w.+-]++ ++(\d++) ++\d[\d.]*+ ++(?:\S++ ++){3,6}[\d-]*+:\d\d(?::\d\d)? ++(\S.*)", re.MULTILINE)
_CONNECTOR_FLAGS = ("kv-transfer-config", "kv-offloading-size")


def read(document: Document, intake: Intake) -> bool:
    """Forked workers repeat their parent's command line, and count as one process."""
    components: list[Component] = []
    for line, row in {row[2]: row for row in _ROW.finditer(document.text)}.items():
        words = _words(line)
        found = find_program(words)
        # Redis overwrites its own command line.
        if not found or found[0].role is Role.STORE:
            continue
        origin = document.origin(row.start())
        invocation = invoke(found[0], [Argument(word, origin) for word in words[found[1] :]])
        name = f"{document.source}:{row[1]}"
        template = replace(document.launch_template(), name=name, workload=name, origin=origin, env_complete=False)
        # `ps` cuts lines at the terminal's edge without a mark.
        is_whole = any(flag.name in _CONNECTOR_FLAGS for flag in invocation.flags)
        if line.count("{") == line.count("}"):
            components.append(running(template, replace(invocation, complete=invocation.complete and is_whole), words))
    intake.offer(document, components)
    return bool(components)


def _words(line: str) -> list[str]:
    """`ps` prints no quotes, so the parts of a JSON argument are joined again by their braces."""
    words: list[list[str]] = []
    open_braces = 0
    for part in line.split():
        if open_braces > 0:
            words[-1].append(part)
        else:
            words.append([part])
        open_braces = max(0, open_braces + part.count("{") - part.count("}"))
    return [" ".join(word) for word in words]
