"""The flags of a command, matched as argparse matches them."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from msgspec import Struct

from kvdoctor.model import Component, Role
from kvdoctor.model.versions import Version
from kvdoctor.products.catalogue import Catalogue, catalogue

COMPUTED = "?"
"""Stands for a default that only running the program would give."""


class Flag(Struct, frozen=True):
    kind: str
    """`switch`, `toggle` (a switch that also has a --no- form), `int`, `float`, `list` or `text`."""
    default: object = None
    alias_of: str = ""


class CommandLine(Struct, frozen=True):
    """Names are written without their `--`. A short form keeps its one dash: `-tp`."""

    package: str
    section: str = "flags"

    @property
    def catalogue(self) -> Catalogue:
        return catalogue(self.package)

    def flags(self, version: Version | None) -> Mapping[str, Flag]:
        return _flags(self, version)

    def defaults(self, version: Version | None) -> dict[str, object]:
        return {name: flag.default for name, flag in self.flags(version).items() if not flag.alias_of}

    def spellings(self, version: Version | None) -> Mapping[str, str]:
        """Everything that may be written, --no- forms included, each with the flag that it sets."""
        return _spellings(self, version)

    def matches(self, written: str, version: Version | None) -> list[str]:
        """The flags that it names or abbreviates. The command line is accepted only if there is exactly one."""
        spellings = self.spellings(version)
        if written in spellings:
            return [spellings[written]]
        # The parser has these only to refuse them, so they abbreviate nothing.
        if version and written in self.catalogue.section("successors", version):
            return []
        return sorted({flag for spelling, flag in spellings.items() if spelling.startswith(written)})

    def releases_with(self, written: str) -> list[Version]:
        """Those that have this very spelling."""
        if written.startswith("no-"):
            return [release for release in self.catalogue.releases if written in self.spellings(release)]
        return self.catalogue.releases_with(self.section, written)

    def synonyms(self, name: str) -> frozenset[str]:
        """The name and its aliases in any release."""
        return _synonyms(self).get(name) or frozenset([name])


def command_line_of(component: Component) -> CommandLine | None:
    if component.role is Role.ENGINE:
        return CommandLine(component.program) if component.program in ("vllm", "sglang") else None
    section = {Role.MP_SERVER: "server_flags", Role.COORDINATOR: "coordinator_flags"}.get(component.role)
    return CommandLine("lmcache", section) if section else None


class UsualNames(Mapping[str, str]):
    """The name that checks know a flag by, for each of its aliases, short forms and abbreviations.

    That is the one among `preferred`'s values, or else the oldest.
    """

    def __init__(self, command: CommandLine, preferred: Mapping[str, str] | None = None) -> None:
        self._command, self._preferred = command, preferred or {}
        self._lookup = lru_cache(maxsize=1024)(self._usual_name)

    def __getitem__(self, written: str) -> str:
        if name := self._lookup(written):
            return name
        raise KeyError(written)

    def __iter__(self) -> Iterator[str]:
        return (name.lstrip("-") for name in self._command.flags(None))

    def __len__(self) -> int:
        return len(self._command.flags(None))

    def _usual_name(self, written: str) -> str | None:
        if written in self._preferred:
            return self._preferred[written]
        command, flags = self._command, self._command.flags(None)
        exact = [name for name in (written, f"-{written}") if name in flags]
        groups = {command.synonyms(name) for name in exact[:1] or flags if name.lstrip("-").startswith(written)}
        if len(groups) != 1 or not written:
            return None
        names = sorted(name for name in groups.pop() if not name.startswith("-"))
        first = command.catalogue.releases_with
        return min(names, key=lambda name: (name not in self._preferred.values(), first(command.section, name)[0]))


@cache
def _flags(command: CommandLine, version: Version | None) -> dict[str, Flag]:
    return {name: Flag(*value) for name, value in command.catalogue.section(command.section, version).items()}


@cache
def _spellings(command: CommandLine, version: Version | None) -> dict[str, str]:
    flags = command.flags(version)
    toggles = {name for name, flag in flags.items() if flag.kind == "toggle"}
    if not version:
        earlier = command.catalogue.values_of
        toggles = {name for name in flags if any(value[0] == "toggle" for value in earlier(command.section, name))}
    negated = {f"no-{name}": flags[name].alias_of or name for name in toggles if not name.startswith("-")}
    return negated | {name: flag.alias_of or name for name, flag in flags.items()} | {"help": "help"}


@cache
def _synonyms(command: CommandLine) -> dict[str, frozenset[str]]:
    groups: dict[str, frozenset[str]] = {}
    for name in command.catalogue.section(command.section, None):
        for _, _, *alias_of in command.catalogue.values_of(command.section, name):
            if alias_of:
                group = frozenset([name, *alias_of, *groups.get(name, ()), *groups.get(alias_of[0], ())])
                groups |= dict.fromkeys(group, group)
    return groups
