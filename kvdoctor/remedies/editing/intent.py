"""What one change is meant to do to the model, and whether an edit did that."""

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.model import Action, Change, Component, Origin, Platform
from kvdoctor.products.addresses import find_listeners
from kvdoctor.products.lmcache.config import PREFIX
from kvdoctor.products.vllm.engine import TRANSFER_FLAG
from kvdoctor.redaction import MASK
from kvdoctor.remedies.editing.declared import SHARED_MEMORY, Declared, Kind, Reading, declarations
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

    @property
    def origin(self) -> Origin:
        return self.subject.setting.origin if self.subject else self.component.origin

    @property
    def is_masked(self) -> bool:
        """A report's snapshot hides secret values, and a reading of the files does not."""
        return bool(self.subject and MASK in self.subject.setting.value)

    @property
    def is_rendered(self) -> bool:
        return self.component.platform is Platform.HELM

    @property
    def variable(self) -> str:
        """The environment variable that it changes, if it changes one."""
        if self.subject:
            return self.subject.setting.name if self.subject.kind is Kind.VARIABLE else ""
        return self.change.name if self.change.action in (Action.SET_VARIABLE, Action.SET_VARIABLE_TO_POD_NAME) else ""

    @property
    def old_port(self) -> int | None:
        """The port that it moves a listener from."""
        listeners = find_listeners(self.component) if self.change.action is Action.SET_FLAG else ()
        return next((each.port for each in listeners if each.flag == self.change.name), None)

    @property
    def override(self) -> "Intent | None":
        """The same new value, given at the launch, for when others use the place where it is written now."""
        if not self.subject or self.change.action is not Action.REPLACE_VALUE:
            return None
        kind, name, _ = self.subject.identity
        if kind is Kind.CONFIG:
            kind, name = Kind.VARIABLE, PREFIX + name.upper()
        action = {Kind.VARIABLE: Action.SET_VARIABLE, Kind.FLAG: Action.SET_FLAG}.get(kind)
        return Intent(Change(action, name, self.change.value), self.component, None) if action else None

    @property
    def names(self) -> set[str]:
        """The settings that it may change."""
        names = {self.change.name, self.config_key, TRANSFER_FLAG, self.subject.setting.name if self.subject else ""}
        if self.change.action is Action.RENAME:
            names.add(self.change.value.lstrip("-"))
        return names | self.override.names if self.override else names

    def located_in(self, reading: Reading) -> "Intent":
        """With the lines that its component and its setting have in that reading. Raises NoSafeChange."""
        component = self.component_in(reading)
        subject = self.subject_in(component)
        if self.subject and not subject and self.change.action in AT_AN_ORIGIN:
            raise NoSafeChange(f"{self.change.name} is not in the files when they are read again")
        return Intent(self.change, component, subject)

    def component_in(self, reading: Reading) -> Component:
        if component := reading.counterpart(self.component):
            return component
        raise NoSafeChange(f"{self.component.name} is not in the files when they are read again")

    def is_met_in(self, reading: Reading) -> bool:
        component = reading.counterpart(self.component)
        return bool(component and self.is_met(component))

    def subject_in(self, component: Component) -> Declared | None:
        compared = 2 if self.is_masked else 3
        wanted = self.subject.identity[:compared] if self.subject else None
        found = [each for each in declarations(component) if each.identity[:compared] == wanted]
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
        if (override := self.override) and override.is_met(component) and not override.is_met(self.component):
            return True
        before = [each.identity for each in declarations(self.component)].count(self.subject.identity)
        if present.count(self.subject.identity) >= max(before, 1):
            return False
        kind, name, old = self.subject.identity
        if change.action is Action.REMOVE or kind is Kind.DROPPED:
            return True
        if change.action is Action.RENAME:
            # A value that is hidden under an unknown name may be shown under the known one.
            earlier = {each.identity for each in declarations(self.component) if each.setting.value != old}
            settings = [each.setting for each in declarations(component) if each.identity not in earlier]
            return any(change.value.lstrip("-") in (each.name, each.title.lstrip("-")) for each in settings)
        return any(each[:2] == (kind, name) and _same(each[2], change.value) for each in present)


def intent_of(change: Change, candidates: list[Component]) -> Intent:
    """`candidates` are the components that the change may be about, as they were diagnosed."""
    if MASK in change.value:
        raise NoSafeChange("the new value holds a secret")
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
