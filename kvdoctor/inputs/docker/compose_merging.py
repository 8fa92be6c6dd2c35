"""Compose's `extends`, `include` and override files. Each merged value keeps the file and line that it came from."""

import os
from pathlib import PurePath

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import limits
from kvdoctor.syntax.merged import Merged
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.yaml_text import parse_trees

_MAIN_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDE_FILES = tuple(name.replace(".", ".override.") for name in _MAIN_FILES)
_REPLACED = ("command", "entrypoint", "test")
_ASSIGNMENTS = ("environment", "args", "labels")


def merged_services(tree: Node, document: Document, intake: Intake) -> dict[str, Node]:
    """The file's services, laid over the folder's main file where it overrides that. The main file then gives way."""
    files = _Files(intake)
    own = files.extended(tree["services"], document)
    main = next(filter(None, (intake.documents.get((document.folder, name)) for name in _MAIN_FILES)), None)
    partial = [name for name, each in own.items() if not any(key in each for key in ("image", "build", "extends"))]
    automatic = document.filename in _OVERRIDE_FILES
    if not main or document.filename in _MAIN_FILES or not (automatic or partial):
        return own
    base = files.extended(files.services(main), main)
    if not automatic and not base.keys() & partial:
        return own
    intake.referenced[main.source].add(document.source)
    return dict(_merge(Merged(base, tree), Merged(own, tree), tags=_tags(tree["services"])).items())


def included_services(entry: Node, document: Document, intake: Intake) -> dict[str, Node]:
    """The services of one entry of `include`, whose files then give way. One in another folder is read there."""
    paths = [os.path.normpath(each.text) for each in one_or_many(entry["path"] or entry)]
    found = [each for path in paths if (each := intake.documents.get((document.folder, path)))]
    if len(found) < len(paths) or any(each.source == document.source for each in found):
        return {}
    files = _Files(intake)
    merged: Node = Merged({}, entry)
    for each in found:
        intake.referenced[each.source].add(document.source)
        services = files.services(each)
        merged = _merge(merged, Merged(files.extended(services, each), services), tags=_tags(services))
    return dict(merged.items())


class _Files:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._parsed: dict[str, Node] = {}

    def services(self, document: Document) -> Node:
        if document.source not in self._parsed:
            try:
                trees = parse_trees(document.text, document.source)
            except InputError:
                trees = []  # Its own reading reports that.
            self._parsed[document.source] = trees[0]["services"] if trees else Node(None, document.source)
        return self._parsed[document.source]

    def extended(self, services: Node, document: Document) -> dict[str, Node]:
        return {name: self._extend(service, services, document) for name, service in services.items()}

    def _extend(self, service: Node, services: Node, document: Document) -> Node:
        """`extends` stays in a service whose chain leads out of the inputs, or in a circle."""
        chain = [service]
        while extends := chain[-1]["extends"]:
            if extends["file"]:
                found = self._file(document, extends["file"].text)
                document, services = (found, self.services(found)) if found else (document, Node(None, ""))
            parent = services[(extends["service"] or extends).text]
            if not parent or any(parent.value is each.value for each in chain) or len(chain) > limits.NESTING_DEPTH:
                self._intake.skip(f"{service.source}: {service.path}", "the service that it extends was not found")
                break
            chain.append(parent)
        if len(chain) == 1:
            return service
        merged, unresolved = chain[-1], "extends" in chain[-1]
        for child in reversed(chain[:-1]):
            merged = _merge(merged, child, tags=_tags(child))
        entries = {key: each for key, each in merged.items() if key != "extends" or unresolved}
        return Merged(entries, service)

    def _file(self, document: Document, path: str) -> Document | None:
        relative = PurePath(os.path.normpath(PurePath(document.folder, path)))
        if relative.name in _MAIN_FILES or relative.name == document.filename:
            # It is a project of its own, and does not give way.
            return self._intake.documents.get((str(relative.parent), relative.name))
        return self._intake.sibling(document, path)


def _tags(node: Node) -> dict[str, str]:
    return dict(getattr(node.value, "tags", {}))


def _merge(base: Node, over: Node, key: str = "", *, tags: dict[str, str]) -> Node:
    if key in _ASSIGNMENTS:
        base, over = _by_name(base), _by_name(over)
    if isinstance(base.value, dict) and isinstance(over.value, dict):
        entries = dict(base.items())
        for name, each in over.items():
            if tags.get(name) == "!reset":
                entries.pop(name, None)
            elif name not in entries or name in _REPLACED or key in _ASSIGNMENTS or tags.get(name) == "!override":
                entries[name] = each
            elif each:
                entries[name] = _merge(entries[name], each, name, tags=_tags(each))
        return Merged(entries, base)
    if key == "volumes":
        return Merged(list({_target(each): each for each in (*base, *over)}.values()), base)
    if key in ("env_file", "tmpfs") or (isinstance(base.value, list) and isinstance(over.value, list)):
        return Merged([*one_or_many(base), *one_or_many(over)], base)
    return over


def _by_name(node: Node) -> Node:
    """A list of `NAME=VALUE` as a mapping."""
    pairs = ((each, *each.text.partition("=")) for each in node)
    entries = {name: Node(text if sign else None, at.source, at.line, at.path) for at, name, sign, text in pairs}
    return Merged(entries or dict(node.items()), node)


def _target(volume: Node) -> str:
    # A default such as ${DIR:-/data} has a colon of its own.
    parts = volume.text.replace(":-", "").split(":")
    return volume["target"].text or parts[min(1, len(parts) - 1)]


def one_or_many(node: Node) -> list[Node]:
    return [node] if isinstance(node.value, str) else list(node)
