"""Strategic-merge and JSON patches, applied so that each value keeps its file and line."""

from kvdoctor.errors import InputError
from kvdoctor.syntax.merged import Merged
from kvdoctor.syntax.tree import Node

_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), ("name",)),
    "volumeMounts": ("mountPath",),
    "ports": ("containerPort", "port"),
}


def merge_patch(base: Node, patch: Node, by_key: bool, name: str = "") -> Node:
    """`by_key` is for Kubernetes' own kinds. In a custom resource, a list is replaced."""
    if isinstance(patch.value, dict):
        entries = {} if patch["$patch"].text == "replace" else dict(base.items())
        for key, each in patch.items():
            if not each or each["$patch"].text == "delete":
                entries.pop(key, None)
            elif not key.startswith("$"):
                entries[key] = merge_patch(base[key], each, by_key, key)
        return Merged(entries, base or patch)
    if not (by_key and name in _MERGE_KEYS and isinstance(patch.value, list)):
        return patch

    def identity(item: Node) -> str:
        return next((item[key].text for key in _MERGE_KEYS[name] if item[key]), "")

    named = [each for each in patch if identity(each)]
    is_replaced = any(each["$patch"].text == "replace" and not identity(each) for each in patch)
    old = {} if is_replaced else {identity(each): each for each in base}
    paired = [(old.pop(identity(each), base[""]), each) for each in named]
    merged = [merge_patch(before, each, by_key) for before, each in paired if each["$patch"].text != "delete"]
    return Merged([*merged, *old.values()], base or patch)


def json_patch(tree: Node, operations: Node) -> Node:
    """Raises InputError for a path that leads nowhere."""
    for operation in operations:
        verb, value = operation["op"].text, operation["value"]
        if verb in ("copy", "move"):
            value = tree
            for step in _steps(operation["from"]):
                value = _entries(value).get(step, value[""])
            tree = _changed(tree, _steps(operation["from"]), "remove", operation) if verb == "move" else tree
        if verb != "test":
            tree = _changed(tree, _steps(operation["path"]), verb if verb in ("remove", "replace") else "add", value)
    return tree


def _steps(pointer: Node) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.text.split("/")[1:]]


def _entries(node: Node) -> dict[str, Node]:
    return {str(index): each for index, each in enumerate(node)} | dict(node.items())


def _changed(node: Node, steps: list[str], verb: str, value: Node) -> Node:
    if not steps:
        return value
    step, entries, is_list = steps[0], _entries(node), isinstance(node.value, list)
    is_inserted = is_list and verb == "add" and len(steps) == 1 and step in (*entries, "-", str(len(entries)))
    if is_inserted:
        items = list(node)
        items.insert(len(items) if step == "-" else int(step), value)
        return Merged(items, node)
    if step not in entries and (is_list or len(steps) > 1 or verb == "remove"):
        raise InputError(f"a patch names {step}, which is not there", value.line)
    if verb == "remove" and len(steps) == 1:
        del entries[step]
    else:
        entries[step] = _changed(entries.get(step, value), steps[1:], verb, value)
    return Merged(list(entries.values()) if is_list else entries, node)
