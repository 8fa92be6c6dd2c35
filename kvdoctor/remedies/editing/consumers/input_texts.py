"""The texts of all inputs, and which of them name one another."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath

from kvdoctor.errors import InputError
from kvdoctor.model import Origin
from kvdoctor.remedies.editing.statements import Script, Statement, script_of
from kvdoctor.remedies.editing.yaml_parts import Part, PartKind, entry, parts_of

YAML_SUFFIXES = (".yaml", ".yml", ".json")
_INCLUDES = re.compile(r"(?:source|\.|eval|-?include|export) |EnvironmentFile=")


class InputTexts:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts

    def included_at(self, origin: Origin) -> Iterator[str]:
        """The files that this line of a script reads with `source`, whose settings carry that line."""
        text = self.texts.get(origin.source, "") if not origin.field else ""
        for statement in filter(includes, script_of(text).at_line(origin.line or 0)):
            names = set().union(*statement.mentions)
            yield from (
                each for each in self.texts if PurePath(each).name in names and self.can_mean(origin.source, each)
            )

    def naming(self, source: str) -> list[str]:
        named = self.sources_with(PurePath(source).name)
        return [other for other in named if other != source and self.can_mean(other, source)]

    def can_mean(self, user: str, source: str) -> bool:
        """A file name means the file in the user's own folder, if there is one and no other folder is named."""
        path = PurePath(source)
        nearer = str(PurePath(user).with_name(path.name))
        is_elsewhere = nearer != str(path) and nearer in self.texts
        return not is_elsewhere or f"{path.parent.name or '..'}/{path.name}" in self.texts.get(user, "")

    def sources_with(self, word: str) -> list[str]:
        return [source for source, text in self.texts.items() if word in text]

    def parts(self, source: str) -> list[Part]:
        with suppress(InputError):
            return parts_of(self.texts[source]) if source.endswith(YAML_SUFFIXES) else []
        return []

    def parts_using(self, source: str) -> list[tuple[str, Part]]:
        path = PurePath(source)
        name, others = path.name, self.naming(source)
        if name == "Dockerfile":
            name, others = (
                "build",
                [each for each in self.sources_with("build") if PurePath(each).parent == path.parent],
            )
        parts = [(other, part) for other in others for part in self.parts(other)]
        return [
            (other, part)
            for other, part in parts
            if part.field and part.kind is not PartKind.SETTINGS and name in part.mentions
        ]

    def sharing_variables(self, source: str, script: Script) -> dict[str, Script]:
        """The script, those that include it, and those that any of them names."""
        scripts, waiting = {source: script}, [source]
        while waiting:
            included = waiting.pop()
            for other in self.naming(included):
                if other not in scripts and not other.endswith(YAML_SUFFIXES):
                    one = script_of(self.texts[other])
                    if any(map(includes, one.mentioning(PurePath(included).name))):
                        scripts[other] = one
                        waiting.append(other)
        waiting = list(scripts)
        while waiting:
            user = waiting.pop()
            for other, text in self.texts.items():
                name = other.rpartition("/")[2]
                is_named = scripts[user].mentioning(name) and self.can_mean(user, other)
                if is_named and other not in scripts and not other.endswith(YAML_SUFFIXES):
                    scripts[other] = script_of(text)
                    waiting.append(other)
        return scripts

    def texts_run_by(self, users: list[tuple[str, Part]]) -> Iterator[str]:
        """Their own texts, and the scripts and ConfigMaps that they name."""
        names = {name for _, part in users for name in part.mentions}
        yield from (text for _, part in users for text in part.texts)
        for source, text in self.texts.items() if users else ():
            if PurePath(source).name in names and not source.endswith(YAML_SUFFIXES):
                yield text
            elif names & {"configMap", "configs"} and ("ConfigMap" in text or "configs:" in text):
                held = (each for each in self.parts(source) if each.kind is PartKind.SETTINGS and each.name in names)
                yield from (text for each in held for text in each.texts)

    def service_ports(self) -> set[str]:
        parts = (part for source in self.texts for part in self.parts(source))
        return {
            f"{each.name}_PORT".upper().replace("-", "_") for each in parts if entry(each.data, "kind") == "Service"
        }


def includes(statement: Statement) -> bool:
    return bool(_INCLUDES.match(" ".join(statement.arguments)))
