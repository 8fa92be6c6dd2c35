"""What else an edit of a YAML or JSON file would reach."""

import re
from pathlib import PurePath

from kvdoctor.model import Action, Origin
from kvdoctor.remedies.editing.consumers.faulty import Faulty
from kvdoctor.remedies.editing.consumers.in_scripts import REFERENCE, ScriptConsumers, SharedUse
from kvdoctor.remedies.editing.consumers.input_texts import InputTexts
from kvdoctor.remedies.editing.excerpts import excerpt
from kvdoctor.remedies.editing.intent import Intent
from kvdoctor.remedies.editing.splices import splice_between
from kvdoctor.remedies.editing.yaml_parts import Part, PartKind, entry, parts_of

_SERVICE_LINK = re.compile(r"(?!KUBERNETES_)\w+_(?:SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_(?:TCP|UDP)\w*)")


class YamlConsumers:
    def __init__(self, inputs: InputTexts, faulty: Faulty) -> None:
        self._inputs = inputs
        self._faulty = faulty
        self._scripts = ScriptConsumers(inputs, faulty)

    def check(self, intent: Intent, origin: Origin, text: str, edited: str) -> None:
        source, splice = origin.source, splice_between(text, edited)
        first, last = (text.count("\n", 0, offset) + 1 for offset in (splice.start, splice.end))
        # What is added at the end of an entry can seem to start on the first line of the next.
        part = excerpt(text, [first - 1, first, last], with_aliases=True)
        before = parts_of(part)
        after = parts_of(part[: splice.start] + splice.text + part[splice.end :])
        if len(before) != len(after):
            raise SharedUse("the edit would change other objects too")
        changed = [(old, new) for old, new in zip(before, after, strict=True) if old.data != new.data]
        users: list[tuple[str, Part]] = []
        for old, new in changed:
            if old.kind is PartKind.SETTINGS:
                users += self._users_of_settings(source, old, new)
            elif self._faulty.owns(source, old, intent):
                users += [(source, each) for each in ([new] if old.field else after)]
                self._check_extenders(source, old)
            elif old.kind is PartKind.REST and len(before) == 1 and not old.name:
                self._scripts.check_file_users(source, includers_pass=False)
            else:
                raise SharedUse(f"{old.title} shares the setting and does not have the fault")
            self._scripts.check_embedded(intent, source, old.texts, new.texts)
        rewritten = {each for old, new in changed for each in set(new.texts) - set(old.texts)}
        texts = set(self._inputs.texts_run_by(users)) - rewritten
        self._scripts.check_references(intent.variable, texts, intent.change.action in (Action.RENAME, Action.REMOVE))
        if intent.change.action is Action.DISABLE_SERVICE_LINKS:
            assigned = {each.name for component in self._faulty.components for each in component.env}
            for name in sorted({name for text in texts for name in REFERENCE.findall(text)} - assigned):
                if _SERVICE_LINK.fullmatch(name) or (name.endswith("_PORT") and name in self._inputs.service_ports()):
                    raise SharedUse(f"the pod uses {name}, which a service link sets")

    def _users_of_settings(self, source: str, old: Part, new: Part) -> list[tuple[str, Part]]:
        keys = set(old.data or ())
        changed = {key for key in keys | set(new.data or ()) if entry(old.data, key) != entry(new.data, key)}
        users = []
        for other in self._inputs.sources_with(old.name):
            parts = self._inputs.parts(other)
            has_its_own = any(each.kind is PartKind.SETTINGS and each.name == old.name for each in parts)
            if has_its_own and PurePath(other).parent != PurePath(source).parent:
                continue
            for part in parts:
                if part.kind not in (PartKind.CONTAINER, PartKind.SERVICE) or old.name not in part.mentions:
                    continue
                picks_others = (
                    keys & part.mentions and not changed & part.mentions and "configMapRef" not in part.mentions
                )
                if picks_others or len({old.namespace, part.namespace} - {""}) > 1:
                    continue
                if not self._faulty.owns(other, part):
                    raise SharedUse(f"{part.title} also uses {old.name}, and does not have the fault")
                users.append((other, part))
        return users

    def _check_extenders(self, source: str, service: Part) -> None:
        for other in self._inputs.sources_with("extends") if service.kind is PartKind.SERVICE else ():
            for part in self._inputs.parts(other):
                extends = entry(part.data, "extends")
                file = PurePath(entry(extends, "file") or other).name
                is_child = service.name in (extends, entry(extends, "service")) and file == PurePath(source).name
                if is_child and not self._faulty.owns(other, part):
                    raise SharedUse(f"{part.title} extends {service.name}, and does not have the fault")
