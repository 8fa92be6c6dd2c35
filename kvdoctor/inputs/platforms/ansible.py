"""Ansible: templates and tasks, filled in from their role's defaults and the inventory's variables."""

import re
from collections import defaultdict
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import UNKNOWN
from kvdoctor.syntax.jinja import Template
from kvdoctor.syntax.merged import at_place_of, rewritten
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.yaml_text import parse_trees

_INVENTORY = re.compile(r"(?:^|/)(?:group|host)_vars/(all\b)?")
_PLAY = re.compile(r"^(?:- |  )hosts:", re.MULTILINE)
_ROLE_FOLDERS = ("templates", "tasks", "handlers")


def rendered(template: Document, intake: Intake) -> Document:
    filling = Template(_variables(template, intake))
    text = filling.render(template.text)
    if not filling.complete:
        intake.abridged.add(template.source)
    return replace(template, text=text)


def filled(tree: Node, document: Document, intake: Intake) -> Node:
    """The tree with its `{{ }}` filled in. Those of any other template language become unknown."""
    filling = Template(_variables(document, intake))

    def change(_: str, node: Node) -> Node | None:
        is_templated = isinstance(node.value, str) and "{{" in node.value
        return at_place_of(node, filling.render(node.value.replace("${{", "{{"))) if is_templated else None

    return rewritten(tree, change)


def _variables(document: Document, intake: Intake) -> dict[str, Any]:
    """In Ansible's order of precedence."""
    path = PurePath(document.source)
    role = next((folder.parent for folder in path.parents if folder.name in _ROLE_FOLDERS), None)
    if role is None and not _PLAY.search(document.text):
        return {}
    own: dict[str, dict[str, Any]] = {"defaults": {}, "vars": {}}
    for part, values in own.items() if role else ():
        for name in ("main.yml", "main.yaml"):
            if file := intake.documents.get((str(PurePath(role or "", part)), name)):
                intake.referenced[file.source].add(document.source)
                values.update({key: each.value for tree in _trees(file) for key, each in tree.items()})
    outer = intake.once(_set_outside_roles)
    return own["defaults"] | outer | own["vars"] | intake.assumptions.variables


def _set_outside_roles(intake: Intake) -> dict[str, Any]:
    """A variable that hosts or plays set to different values is unknown."""
    for_all: dict[str, Any] = {}
    for_some: dict[str, list[Any]] = defaultdict(list)
    for file in intake.documents.values():
        inventory = _INVENTORY.search(file.source)
        if not inventory and not (file.filename.endswith((".yml", ".yaml")) and _PLAY.search(file.text)):
            continue
        for tree in _trees(file):
            holders = [tree] if inventory else [each["vars"] for play in tree for each in (play, *play["roles"])]
            for name, each in (pair for holder in holders for pair in holder.items()):
                if inventory and inventory[1]:
                    for_all[name] = each.value
                else:
                    for_some[name].append(each.value)
    return for_all | {name: each[0] if each.count(each[0]) == len(each) else UNKNOWN for name, each in for_some.items()}


def _trees(file: Document) -> list[Node]:
    try:
        return parse_trees(file.text, file.source)
    except InputError:
        return []  # It may be encrypted.
