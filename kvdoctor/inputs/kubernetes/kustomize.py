"""Kustomize overlays. They are built here, since the output of `kustomize` has lost each value's file and line."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePath

from msgspec import Struct

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes.objects import TEMPLATES
from kvdoctor.inputs.kubernetes.patches import json_patch, merge_patch
from kvdoctor.model import limits
from kvdoctor.syntax.merged import Merged, at_place_of, overlaid, rewritten, with_entry
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.variables import read_env_file
from kvdoctor.syntax.yaml_text import parse_trees

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_TAG = re.compile(r":[^:/@]*+(?:@.*)?$|@.*")
_PLAIN_NAME = re.compile(r"[\w-]+")
_NOT_FOLLOWED = ("generators", "replacements", "transformers", "vars")
_BUILT_IN_KINDS = {"Pod", "Service", *TEMPLATES} - {"LeaderWorkerSet", "Rollout"}
_CONFIG_MAP_REFERENCES = ("configMap", "configMapRef", "configMapKeyRef")


class _Object(Struct):
    node: Node
    names: set[str]
    """A patch may call it by any name that it has had."""


class Unmatched(Struct):
    """A patch that finds no object of its name, although all objects are known."""

    patch: Node
    name: Node
    has_target: bool
    of_its_kind: list[Node]


class Overlay:
    """What one kustomization builds. `load` gives a file by its path, or None."""

    def __init__(self, file: Document, load: Callable[[str], Document | None], intake: Intake) -> None:
        self.used: set[str] = set()
        self.patches: set[str] = set()
        self.complete = True
        self.why_partial = ""
        self.unmatched: list[Unmatched] = []
        self._load = load
        self._intake = intake
        self._builds = 0
        self.objects = [each.node for each in self._build(file, [], ())]

    def _build(self, file: Document, objects: list[_Object], above: tuple[str, ...]) -> list[_Object]:
        self._builds += 1
        if file.source in above or len(above) > limits.NESTING_DEPTH or self._builds > limits.KUSTOMIZATIONS:
            raise InputError(f"its bases lead in a circle, or to more than {limits.KUSTOMIZATIONS:,} folders")
        spec = next(iter(self._trees(file)), Node(None, file.source))
        for entry in (*spec["bases"], *spec["resources"]):
            if base := self._kustomization(file, entry):
                objects += self._build(base, [], (*above, file.source))
            elif found := self._file(file, entry):
                objects += [_Object(each, {_name(each)}) for tree in self._trees(found) for each in _listed(tree)]
        for generator in spec["configMapGenerator"]:
            self._generate(generator, file, objects)
        for entry in spec["components"]:
            if component := self._kustomization(file, entry):
                objects = self._build(component, objects, (*above, file.source))
            else:
                self._missing(file, entry)
        self.complete &= not any(spec[key] for key in _NOT_FOLLOWED)
        for chart in spec["helmCharts"]:
            self._missing(file, chart)
        for entry in (*spec["patchesStrategicMerge"], *spec["patches"], *spec["patchesJson6902"]):
            for patch in self._patches(entry, file):
                self._apply(patch, entry["target"], objects, spec["kind"].text == "Component")
        renamed = {_name(each.node) for each in objects if each.node["kind"].text == "ConfigMap"}
        for each in objects:
            each.node = _transformed(each, spec, renamed)
            each.names.add(_name(each.node))
        return objects

    def _kustomization(self, file: Document, entry: Node) -> Document | None:
        paths = (os.path.normpath(PurePath(file.folder, entry.text, name)) for name in FILE_NAMES)
        return None if entry.text.endswith((".yaml", ".yml")) else next(filter(None, map(self._load, paths)), None)

    def _file(self, file: Document, entry: Node, path: str = "") -> Document | None:
        found = self._load(os.path.normpath(PurePath(file.folder, path or entry.text)))
        if not found:
            self._missing(file, entry)
        return found

    def _missing(self, file: Document, entry: Node) -> None:
        self._partial(f"the part at {file.source}:{entry.line} is remote or missing")

    def _partial(self, why: str) -> None:
        self.complete = False
        self.why_partial = self.why_partial or why

    def _trees(self, file: Document) -> list[Node]:
        try:
            trees = self._intake.once(_parsed, file)
        except InputError:
            self._partial(f"{file.source} is not valid YAML")
            return []  # Its own reading says why.
        self.used.add(file.source)
        return trees

    def _patches(self, entry: Node, file: Document) -> list[Node]:
        inline = entry["patch"] or entry
        if isinstance(inline.value, str) and (entry["patch"] or "\n" in inline.text):
            return parse_trees(inline.text, file.source, inline.line or 1)
        found = self._file(file, entry["path"] or entry)
        self.patches.update([found.source] if found else [])
        return self._trees(found) if found else []

    def _apply(self, patch: Node, target: Node, objects: list[_Object], is_in_component: bool) -> None:
        wanted = target or Merged({"kind": patch["kind"], "name": patch.at("metadata.name")}, patch)
        targets = [each for each in objects if _selects(wanted, each)]
        if patch["$patch"].text == "delete":
            objects[:] = [each for each in objects if not _selects(wanted, each)]
            return
        # A component serves many overlays, and its targets need not be in each.
        if not targets and self.complete and not (target and is_in_component):
            self._note_unmatched(patch, wanted, bool(target), objects)
        if not targets and "kind" in patch and not (target and self.complete):
            self._partial(f"the patch at {patch.source}:{patch.line} matches no object by its kind and name")
            objects.append(_Object(patch, {_name(patch)}))  # It is all that is known of what it patches.
        for each in targets:
            if isinstance(patch.value, list):
                each.node = json_patch(each.node, patch)
                each.names.add(_name(each.node))
            else:
                name, kind = each.node.at("metadata.name"), each.node["kind"]
                merged = merge_patch(each.node, patch, kind.text in _BUILT_IN_KINDS)
                each.node = with_entry(with_entry(merged, "metadata.name", name), "kind", kind)

    def _note_unmatched(self, patch: Node, wanted: Node, has_target: bool, objects: list[_Object]) -> None:
        name = wanted["name"]
        of_its_kind = [each for each in objects if _matches(wanted["kind"], {each.node["kind"].text})]
        if _PLAIN_NAME.fullmatch(name.text) and not any(_matches(name, each.names) for each in of_its_kind):
            self.unmatched.append(Unmatched(patch, name, has_target, [each.node for each in of_its_kind]))

    def _generate(self, generator: Node, file: Document, objects: list[_Object]) -> None:
        data = {}
        for entry in generator["literals"]:
            key, _, value = entry.text.partition("=")
            data[key] = at_place_of(entry, value[1:-1] if value[:1] in ("'", '"') else value)
        for entry in (*generator["files"], *generator["envs"]):
            key, _, path = entry.text.rpartition("=")
            if not (found := self._file(file, entry, path)):
                continue
            self.used.add(found.source)
            if ".envs[" in entry.path:
                lines = read_env_file(found.file, literal=True)
                data |= {each.name: Node(each.value, found.source, each.origin.line) for each in lines}
            else:
                data[key or found.filename] = Node(found.text, found.source, 1)
        name = generator["name"]
        old = next(
            (each for each in objects if each.node["kind"].text == "ConfigMap" and name.text in each.names), None
        )
        if old:
            kept = dict(old.node["data"].items()) if generator["behavior"].text == "merge" else {}
            old.node = with_entry(old.node, "data", Merged(kept | data, generator))
        else:
            entries = {"kind": at_place_of(name, "ConfigMap"), "metadata": Merged({"name": name}, generator)}
            objects.append(_Object(Merged({**entries, "data": Merged(data, generator)}, generator), {name.text}))


def parts_of(file: Document, intake: Intake) -> Iterator[str]:
    """The folders that a kustomization builds on."""
    try:
        trees = intake.once(_parsed, file)
    except InputError:
        return
    for entry in (each for tree in trees for key in ("bases", "resources", "components") for each in tree[key]):
        if (folder := os.path.normpath(PurePath(file.folder, entry.text))) != file.folder:
            yield folder


def _parsed(_: Intake, file: Document) -> list[Node]:
    return [] if "\nkind: CustomResourceDefinition" in file.text[:500] else parse_trees(file.text, file.source)


def _listed(tree: Node) -> list[Node]:
    return list(tree["items"]) if tree["kind"].text.endswith("List") else [tree]


def _name(node: Node) -> str:
    return node.at("metadata.name").text


def _selects(target: Node, candidate: _Object) -> bool:
    node = candidate.node
    if not _matches(target["kind"], {node["kind"].text}) or not _matches(target["name"], candidate.names):
        return False
    for key, field in (("labelSelector", "labels"), ("annotationSelector", "annotations")):
        held = node["metadata"][field].strings
        for term in re.finditer(r"(!?)([\w./-]+)(?: *(!=|==?|notin\b|in\b) *(\([^)]*\)|[\w.-]*))?", target[key].text):
            holds = held.get(term[2]) in re.findall(r"[\w.-]+", term[4]) if term[3] else term[2] in held
            if holds is (bool(term[1]) or term[3] in ("!=", "notin")):
                return False
    return True


def _matches(pattern: Node, names: set[str]) -> bool:
    """The patterns that people write are `a|b` and `a.*`. A full regular expression could take for ever to match."""
    choices = pattern.text.strip("^$()").replace(".*", "*").replace(".+", "?*").split("|")
    return not pattern.text or any(fnmatchcase(name, choice) for name in names for choice in choices)


def _transformed(each: _Object, spec: Node, config_maps: set[str]) -> Node:
    node, prefix, suffix = each.node, spec["namePrefix"].text, spec["nameSuffix"].text

    def renamed(holder: Node) -> Node:
        return with_entry(holder, "name", at_place_of(holder["name"], prefix + holder["name"].text + suffix))

    def change(key: str, value: Node) -> Node | None:
        if key in _CONFIG_MAP_REFERENCES and value["name"].text in config_maps:
            return renamed(value)
        return _image(value, spec["images"]) if key == "image" and isinstance(value.value, str) else None

    if prefix or suffix or spec["images"]:
        node = with_entry(rewritten(node, change), "metadata", renamed(node["metadata"]))
    if spec["namespace"]:
        node = with_entry(node, "metadata.namespace", spec["namespace"])
    for entry in (entry for entry in spec["replicas"] if entry["name"].text in each.names):
        node = with_entry(node, "spec.replicas", entry["count"])
    kind = node["kind"].text
    selecting = (
        ["spec.selector"] if kind == "Service" else [f"{path}.metadata.labels" for path in TEMPLATES.get(kind, ())]
    )
    for entry in (*spec["labels"], Merged({"pairs": spec["commonLabels"]}, spec)):
        everywhere = entry["includeSelectors"].true or entry["pairs"].path == "commonLabels"
        in_pods = everywhere or (entry["includeTemplates"].true and kind != "Service")
        for path in ("metadata.labels", *(selecting if in_pods else ())) if entry["pairs"] else ():
            node = with_entry(node, path, overlaid(node.at(path), entry["pairs"]))
    return node


def _image(image: Node, changes: Node) -> Node:
    for change in changes:
        name, tag = _TAG.sub("", image.text), "".join(_TAG.findall(image.text))
        if change["name"].text == name:
            tag = f":{change['newTag'].text}" if change["newTag"] else "" if change["digest"] else tag
            image = at_place_of(change["newTag"] or change, (change["newName"].text or name) + tag)
    return image
