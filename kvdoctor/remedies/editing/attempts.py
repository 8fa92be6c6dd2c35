"""The edits that might carry out an intent, the least intrusive first."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.model import Action, Basis, Component, Origin, Role, Setting
from kvdoctor.products.vllm.engine import TRANSFER_FLAG
from kvdoctor.remedies.editing import commands, lines, tree_settings
from kvdoctor.remedies.editing.declared import SHARED_MEMORY, Kind
from kvdoctor.remedies.editing.intent import AT_AN_ORIGIN, Intent
from kvdoctor.remedies.editing.launchers import Launcher, launcher_of, whole_units
from kvdoctor.remedies.editing.yaml_document import OverridingDocument, YamlDocument
from kvdoctor.remedies.editing.yaml_spots import Shape
from kvdoctor.remedies.editing.yaml_writing import inline, typed

Form = type[YamlDocument]
Attempt = tuple[Origin, Callable[[str], Iterator[str]]]
"""A place, and a function from the text of its file to edited texts. The function may raise InputError."""


def attempts(intent: Intent, written_at: Origin) -> Iterator[Attempt]:
    """Where the setting is written, and then for this component alone."""
    if intent.subject and written_at != intent.origin:
        yield written_at, partial(_changed, replace(intent.subject.setting, origin=written_at), intent, YamlDocument)
    for form in (YamlDocument, OverridingDocument):
        yield from _in_place(intent, form)
    subject, origin = intent.subject, intent.component.origin
    if override := intent.override:
        yield origin, partial(_added, override, YamlDocument)
        yield origin, partial(_added, override, OverridingDocument)
    elif subject and subject.kind is Kind.VARIABLE and intent.change.action is Action.REMOVE:
        yield origin, partial(_unset, subject.setting.name, origin)


def tree_at(text: str, origin: Origin, form: Form = YamlDocument) -> YamlDocument | None:
    """None for a script, also where the origin has a field because it lies in a here-document."""
    try:
        document = form(text) if origin.field and not text.startswith("#!") else None
    except InputError:
        return None
    is_tree = document and any(each.shape is not Shape.SCALAR for each in document.root.children.values())
    return document if is_tree else None


def _in_place(intent: Intent, form: Form) -> Iterator[Attempt]:
    change, subject, component = intent.change, intent.subject, intent.component
    if subject:
        yield subject.setting.origin, partial(_changed, subject.setting, intent, form)
    if change.action in AT_AN_ORIGIN:
        return
    if change.action is Action.SET_TRANSFER_FIELD:
        if not subject and (flag := component.declared_flag(TRANSFER_FLAG)):
            yield flag.origin, partial(_with_transfer_field, flag.origin, intent, form)
        return
    if change.action is Action.SET_VARIABLE and intent.config_key and component.config and not subject:
        entry = next((each for each in component.config if each.name == intent.config_key), None)
        neighbour = component.config[0]
        if entry:
            yield entry.origin, partial(_replaced, entry, change.value, form)
        else:
            yield neighbour.origin, partial(_with_key, neighbour, intent.config_key, change.value)
    yield component.origin, partial(_added, intent, form)


def _unset(name: str, origin: Origin, text: str) -> Iterator[str]:
    if document := tree_at(text, origin):
        return _texts(tree_settings.inside(document, origin, partial(commands.without_variable, name=name)))
    return commands.without_variable(text, origin.line or 1, name)


def _texts(documents: Iterator[YamlDocument]) -> Iterator[str]:
    return (document.text for document in documents)


def _replaced(setting: Setting, value: str, form: Form, text: str) -> Iterator[str]:
    if document := tree_at(text, setting.origin, form):
        return _texts(tree_settings.replaced(document, setting, value))
    return lines.replaced(text, setting.origin.line or 1, setting, value)


def _changed(setting: Setting, intent: Intent, form: Form, text: str) -> Iterator[str]:
    action, value = intent.change.action, intent.change.value
    document, line = tree_at(text, setting.origin, form), setting.origin.line or 1
    is_flag = setting.title.startswith("-")
    if is_flag and action is not Action.REMOVE and {value, setting.value} == {"true", "false"}:
        action, value = Action.RENAME, f"{'no-' * (value == 'false')}{setting.name}"
    if action is Action.REMOVE:
        yield from _texts(tree_settings.removed(document, setting)) if document else lines.removed(text, line, setting)
    elif action is not Action.RENAME:
        yield from _replaced(setting, value, form, text)
    elif document and intent.is_rendered and setting.origin.field.endswith(setting.title):
        if path := document.locate(setting.origin):
            field = setting.origin.field.removesuffix(setting.title) + value
            yield tree_settings.moved(document, path, tree_settings.path_of(field, path[:1])).text
    else:
        name = f"--{value.lstrip('-')}" if is_flag else value
        if document:
            yield from _texts(tree_settings.renamed(document, setting, name))
        else:
            yield from lines.renamed(text, line, setting, name)


def _with_transfer_field(origin: Origin, intent: Intent, form: Form, text: str) -> Iterator[str]:
    def edits(written: str, line: int) -> Iterator[str]:
        return lines.with_json_field(written, line, intent.change.name, intent.change.value)

    if intent.is_rendered and "extraArgs" not in origin.field:
        raise InputError(f"the chart writes --{TRANSFER_FLAG} itself, so the field needs a post-renderer")
    if document := tree_at(text, origin, form):
        yield from _texts(tree_settings.inside(document, origin, edits))
    yield from edits(text, origin.line or 1)


def _with_key(neighbour: Setting, key: str, value: str, text: str) -> Iterator[str]:
    def edits(written: str, line: int) -> Iterator[str]:
        for match in lines.nearest(rf"^([ \t]*){re.escape(neighbour.name)}:", written, line)[:1]:
            yield lines.spliced(written, (match.start(), match.start()), f"{match[1]}{key}: {inline(typed(value))}\n")

    document = tree_at(text, neighbour.origin)
    if not document:
        yield from edits(text, neighbour.origin.line or 1)
    elif path := document.locate(neighbour.origin):
        yield document.set((*path[:-1], key), typed(value)).text
    else:
        yield from _texts(tree_settings.inside(document, neighbour.origin, edits))


def _added(intent: Intent, form: Form, text: str) -> Iterator[str]:
    component = intent.component
    origin = component.origin
    document = form(text) if component.basis is Basis.DECLARATION else tree_at(text, origin, form)
    if not document:
        return _added_to_script(text, origin.line or 1, intent, component)
    if launcher := launcher_of(document, component):
        return _texts(_added_by(launcher, intent))
    return _texts(
        tree_settings.inside(document, origin, lambda script, line: _added_to_script(script, line, intent, component))
    )


def _added_by(launcher: Launcher, intent: Intent) -> Iterator[YamlDocument]:
    change = intent.change
    match change.action:
        case Action.SET_VARIABLE:
            yield launcher.with_variable(change.name, change.value)
        case Action.SET_VARIABLE_TO_POD_NAME:
            yield launcher.with_pod_name_in(change.name)
        case Action.SET_FLAG | Action.SET_STORE_CONFIG:
            yield from launcher.with_flag(_flag_words(intent))
        case Action.SET_SHARED_MEMORY:
            yield launcher.with_shared_memory(int(change.value))
        case Action.USE_TCP_PROBE:
            yield launcher.with_tcp_probe(change.name, change.value)
        case Action.DISABLE_SERVICE_LINKS:
            yield launcher.without_service_links()


def _added_to_script(text: str, line: int, intent: Intent, component: Component) -> Iterator[str]:
    change = intent.change
    match change.action:
        case Action.SET_VARIABLE:
            yield from commands.with_variable(text, line, change.name, change.value)
        case Action.SET_FLAG | Action.SET_STORE_CONFIG:
            if component.role is Role.STORE and not component.command:  # A redis.conf.
                yield text.removesuffix("\n") + f"\n{change.name} {change.value}\n"
            yield from commands.with_flag(text, line, _flag_words(intent))
        case Action.SET_SHARED_MEMORY:
            size = whole_units(int(change.value), "g", "m")
            mount = next((each for each in component.container.mounts if each.path == SHARED_MEMORY), None)
            if mount and mount.size:
                yield from lines.replaced(text, line, mount.size.setting, size)
            yield from commands.with_docker_option(text, line, f"--shm-size {size}")


def _flag_words(intent: Intent) -> list[str]:
    name, value = intent.change.name, intent.change.value
    return {"true": [f"--{name}"], "false": [f"--no-{name}"]}.get(value, [f"--{name}", value])
