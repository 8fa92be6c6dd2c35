"""Terraform modules: the objects of the Kubernetes provider, manifests, Helm values and other providers' containers."""

import re
from collections.abc import Iterator

from kvdoctor.errors import InputError
from kvdoctor.inputs import trees
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes.objects import TEMPLATES
from kvdoctor.inputs.signs import mentions_stack
from kvdoctor.model import UNKNOWN
from kvdoctor.syntax import hcl
from kvdoctor.syntax.merged import Merged, at_place_of
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.yaml_text import parse_trees

_RESOURCE = re.compile(r"kubernetes_(\w+?)(?:_v\d\w*)?")
_KINDS = {kind.lower(): kind for kind in (*TEMPLATES, "Pod", "Service", "ConfigMap")}
_LISTS = {
    **{name: f"{name}s" for name in ("container", "initContainer", "volume", "volumeMount", "port")},
    **{name: name for name in ("env", "envFrom", "items", "args", "command")},
}
"""The provider's name for each list of a pod, and Kubernetes' own. Any other block occurs once."""
_SPELT_OTHERWISE = {"hostIpc": "hostIPC", "clusterIp": "clusterIP"}
_FREE_KEYS = ("labels", "annotations", "limits", "requests", "data", "selector")
_HOLDS_A_TREE = ("manifest", "yaml_body", "values", "container_definitions")


def read(document: Document, intake: Intake) -> bool:
    """One file's resources, with the variables of the folder's other files."""
    file = hcl.parse(document.text, document.source, document.first_line)
    resources = [block for block in file.blocks if block.kind == "resource" and len(block.labels) == 2]
    if not resources:
        return False
    others = list(_module_files(document, intake)) if document.filename.endswith(".tf") else []
    inputs = {
        name: value
        for each in others
        if each.place.source.endswith(".tfvars")
        for name, value in each.attributes.items()
    }
    module = hcl.Module([file, *others], inputs)
    found = [tree for resource in resources for tree in _trees(resource, module)]
    if any(
        each.value == UNKNOWN for tree in found for node in tree.walk() for each in (*node["env"], *node["volumes"])
    ):
        intake.abridged.add(document.source)
    return trees.read(found, document, intake)


def _module_files(document: Document, intake: Intake) -> Iterator[hcl.Block]:
    """Terraform reads only these files of values by itself."""
    for other in intake.in_folder(document.folder):
        is_values = other.filename == "terraform.tfvars" or other.filename.endswith(".auto.tfvars")
        if other.source != document.source and (is_values or other.filename.endswith(".tf")):
            try:
                yield intake.once(_parsed, other)
            except InputError:
                continue  # Its own reading reports that.
            if is_values or "resource " not in other.text:
                intake.referenced[other.source].add(document.source)


def _parsed(_: Intake, document: Document) -> hcl.Block:
    return hcl.parse(document.text, document.source)


def _trees(resource: hcl.Block, module: hcl.Module) -> Iterator[Node]:
    body = module.body(resource)
    if body["count"].value == 0:
        return
    typed = _RESOURCE.fullmatch(resource.labels[0])
    if kind := _KINDS.get(typed[1].replace("_", "") if typed else ""):
        manifest = dict(_as_manifest(body).items())
        if UNKNOWN in manifest.get("metadata", body)["name"].text:
            manifest["metadata"] = Merged(
                {**dict(manifest["metadata"].items()), "name": at_place_of(body, resource.labels[1])}, body
            )
        yield Merged({**manifest, "kind": at_place_of(body, kind)}, body)
    elif held := [each for key in _HOLDS_A_TREE if body[key] for each in (list(body[key]) or [body[key]])]:
        for each in held:
            yield from _parsed_text(each) if isinstance(each.value, str) else [each]
    elif mentions_stack(body.text):
        yield Merged({".".join(resource.labels): body}, body)


def _parsed_text(node: Node) -> list[Node]:
    try:
        return parse_trees(node.text, node.source, node.line or 1)
    except InputError:
        return []  # Terraform's own directives may be what makes it valid.


def _as_manifest(node: Node) -> Node:
    entries: dict[str, Node] = {}
    for key, each in node.items():
        name = re.sub(r"_([a-z])", lambda letter: letter[1].upper(), key)
        is_block = isinstance(each.value, list) and all(isinstance(item, dict) for item in each.value)
        if name in _LISTS and isinstance(each.value, list):
            entries[_LISTS[name]] = Merged(
                [_as_manifest(it) if isinstance(it.value, dict) else it for it in each], each
            )
        elif name in ("args", "command"):
            entries[name] = Merged([each], each)
        elif is_block and each.value:
            first = next(iter(each))
            entries[_SPELT_OTHERWISE.get(name, name)] = first if name in _FREE_KEYS else _as_manifest(first)
        else:
            entries[_SPELT_OTHERWISE.get(name, name)] = each
    return Merged(entries, node)
