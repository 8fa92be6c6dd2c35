"""What one change is meant to do to the model, and whether an edit did that and nothing more."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.effective.engine import TRANSFER_FLAG
from kvdoctor.effective.lmcache import PREFIX
from kvdoctor.model import Action, Change, Component, Platform, Snapshot
from kvdoctor.remedies.editing.declared import Declared, Kind, declarations
from kvdoctor.remedies.editing.launchers import SHARED_MEMORY
from kvdoctor.remedies.targets.servers import evicts
from kvdoctor.remedies.work import NoSafeChange

AT_AN_ORIGIN = (Action.REPLACE_VALUE, Action.RENAME, Action.REMOVE)
_KINDS = {
    Action.SET_VARIABLE: Kind.VARIABLE,
    Action.SET_FLAG: Kind.FLAG,
    Action.SET_STORE_CONFIG: Kind.FLAG,
    Action.SET_TRANSFER_FIELD: Kind.TRANSFER,
}


class Intent(Struct, frozen=True):
    change: Change
    component: Component
    """As it was before any edit."""
    subject: Declared | None
    """The setting to change, where there is one already."""

    @property
    def config_key(self) -> str:
        """The key of LMCache's config file that does what the variable does."""
        name = self.change.name
        return name.removeprefix(PREFIX).lower() if name.startswith(PREFIX) else ""

    @property
    def evicts(self) -> bool:
        setting = self.subject.setting if self.subject else None
        name, old = (setting.name, setting.value) if setting else (self.change.name, "")
        return self.change.action is not Action.REMOVE and evicts(name, old, self.change.value)

    def component_in(self, snapshot: Snapshot) -> Component:
        wanted = self.component
        same = [each for each in snapshot.components if (each.name, each.role) == (wanted.name, wanted.role)]
        if not same:
            raise NoSafeChange(f"{wanted.name} is not in the files when they are read again")
        return max(same, key=lambda each: each.scenario == wanted.scenario)

    def subject_in(self, component: Component) -> Declared | None:
        found = [each for each in declarations(component) if self.subject and each.identity == self.subject.identity]
        return max(reversed(found), key=lambda each: each == self.subject, default=None)

    def is_met(self, component: Component) -> bool:
        change, container = self.change, component.container
        match change.action:
            case Action.SET_VARIABLE_TO_POD_NAME:
                variable = component.variable(change.name)
                return bool(variable and not variable.known)
            case Action.SET_SHARED_MEMORY:
                sizes = [mount.size.size for mount in container.mounts if mount.path == SHARED_MEMORY and mount.size]
                return max(sizes, default=0) >= int(change.value)
            case Action.USE_TCP_PROBE:
                return all(probe.method == "tcp" for probe in container.probes if probe.purpose == change.name)
            case Action.DISABLE_SERVICE_LINKS:
                return not container.service_links and component.platform is not Platform.HELM
        present = [each.identity for each in declarations(component)]
        if change.action in _KINDS:
            last = {(kind, name): value for kind, name, value in present}
            in_file = last.get((Kind.CONFIG, self.config_key))
            return _same(last.get((_KINDS[change.action], change.name), in_file), change.value)
        if not self.subject:
            return False
        before = [each.identity for each in declarations(self.component)].count(self.subject.identity)
        if present.count(self.subject.identity) >= max(before, 1):
            return False
        kind, name, old = self.subject.identity
        if change.action is Action.REMOVE or kind is Kind.DROPPED:
            return True
        if change.action is Action.RENAME:
            settings = [each.setting for each in declarations(component) if each.setting.value == old]
            return any(change.value.lstrip("-") in (each.name, each.title.lstrip("-")) for each in settings)
        return any(each[:2] == (kind, name) and _same(each[2], change.value) for each in present)

    def has_side_effects(self, before: Snapshot, after: Snapshot) -> bool:
        """A setting that shares a variable with the changed one may follow it. No other may change, come or go."""
        if len(before.components) != len(after.components) or len(after.gaps) > len(before.gaps):
            return True
        if self.component.platform is Platform.HELM:
            return False  # One value may be rendered into several settings.
        change, setting = self.change, self.subject.setting if self.subject else None
        names = {change.name, self.config_key, TRANSFER_FLAG, setting.name if setting else ""}
        if change.action is Action.RENAME:
            names.add(change.value.lstrip("-"))
        old, new = _settings(before), _settings(after)
        followed = Counter(
            (name, value.replace(setting.value, change.value) if setting and setting.value else value)
            for name, value in (old - new).elements()
            if name not in names
        )
        return followed != Counter(each for each in (new - old).elements() if each[0] not in names)


def intent_of(change: Change, candidates: list[Component]) -> Intent:
    """`candidates` are the components that the change may be about, as they were diagnosed."""
    if change.action not in AT_AN_ORIGIN:
        for component in candidates:
            named = [
                each
                for each in declarations(component.owner or component)
                if (each.kind, each.setting.name) == (_KINDS.get(change.action), change.name)
            ]
            intent = Intent(change, _editable(component), named[-1] if named else None)
            if not intent.is_met(intent.component):
                return intent
        raise NoSafeChange("what was asked for is right already, and is not what runs")
    for component in candidates:
        every = [*declarations(component), *(declarations(component.owner) if component.owner else ())]
        there = [each for each in every if each.setting.origin == change.origin]
        named = [each for each in there if change.name in (each.setting.name, each.setting.title)]
        if subject := next(iter(named or (there if len(there) == 1 else [])), None):
            return Intent(change, _editable(component), subject)
    raise NoSafeChange(f"{change.name} is set at {change.origin}, which is not a file to edit")


def _editable(component: Component) -> Component:
    """What is rendered is changed through what it is rendered from."""
    return replace(component.owner, name=component.name) if component.owner else component


def _same(written: str | None, wanted: str) -> bool:
    return written == wanted or (wanted.lower() in ("true", "false") and (written or "").lower() == wanted.lower())


def _settings(snapshot: Snapshot) -> Counter[tuple[str, str]]:
    return Counter(
        (each.setting.name, each.setting.value)
        for component in snapshot.components
        for each in declarations(component)
        if each.kind not in (Kind.CONTAINER, Kind.DROPPED)
    )
