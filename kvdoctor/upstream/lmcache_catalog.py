"""The settings that each LMCache release reads, from the data that scripts/extract_lmcache_settings.py writes.

A version is a tuple such as (0, 5, 7), and covers that release's post releases. One that was never published counts
as the nearest earlier release (or the oldest). None means unknown: every name that any release has had, with its
newest facts. A name can then be both a key and an alias, so look among the keys first.
"""

from bisect import bisect_right
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec

Version = tuple[int, ...]
Kind = Literal["bool", "int", "float", "str", "int_list", "float_list", "str_list", "json"]
_Value = TypeVar("_Value")


class Key(msgspec.Struct, frozen=True):
    """An in-process config key. `until` is the last release that has it, or None if the newest does."""

    name: str
    kind: Kind
    default: object
    since: Version
    until: Version | None


class _Span(msgspec.Struct, Generic[_Value], array_like=True):
    """Consecutive releases in which a name has one value. The file lists each name's spans oldest first."""

    name: str
    since: Version
    until: Version | None
    value: _Value


class _Catalog(msgspec.Struct):
    format: Literal[1]
    releases: list[Version]
    keys: list[_Span[tuple[Kind, object]]]
    mapped_aliases: list[_Span[str]]
    dead_aliases: list[_Span[str]]
    variables: list[_Span[None]]
    server_flags: list[_Span[object]]
    coordinator_flags: list[_Span[object]]
    connector_keys: list[_Span[None]]


_CATALOG = msgspec.json.decode(Path(__file__).with_name("lmcache_settings.json").read_bytes(), type=_Catalog)

OLDEST: Version = _CATALOG.releases[0]
NEWEST: Version = _CATALOG.releases[-1]


def _in_release(spans: list[_Span[_Value]], version: Version | None) -> dict[str, _Value]:
    if version is None:
        return {span.name: span.value for span in spans}
    # Pad, so that (0, 5) means 0.5.0 and does not sort before it.
    position = bisect_right(_CATALOG.releases, (*version, 0, 0))
    release = _CATALOG.releases[max(position - 1, 0)]
    return {span.name: span.value for span in spans if span.since <= release <= (span.until or NEWEST)}


@cache
def config_keys(version: Version | None) -> Mapping[str, Key]:
    """The in-process keys. Each is also read from the variable `LMCACHE_<KEY>`."""
    first = {span.name: span.since for span in reversed(_CATALOG.keys)}
    last = {span.name: span.until for span in _CATALOG.keys}
    keys = {}
    for name, (kind, stored) in _in_release(_CATALOG.keys, version).items():
        default = float("inf") if (kind, stored) == ("float", "inf") else stored
        keys[name] = Key(name, kind, default, first[name], last[name])
    return keys


@cache
def mapped_aliases(version: Version | None) -> Mapping[str, str]:
    """Old key names that still work, each with the key it sets."""
    return _in_release(_CATALOG.mapped_aliases, version)


@cache
def dead_aliases(version: Version | None) -> Mapping[str, str]:
    """Old key names that LMCache lists as aliases yet drops as unknown, each with the key it was meant for."""
    return _in_release(_CATALOG.dead_aliases, version)


@cache
def other_variables(version: Version | None) -> frozenset[str]:
    """The `LMCACHE_*` variables read outside the key table, less those that are a prefix plus a key."""
    return frozenset(name for name in _in_release(_CATALOG.variables, version) if not name.endswith("_"))


def is_other_variable(name: str, version: Version | None) -> bool:
    """Whether the variable is read outside the key table, the encoder cache's `LMCACHE_EC_<KEY>` included."""
    if name in other_variables(version):
        return True
    for prefix in _in_release(_CATALOG.variables, version):
        if prefix.endswith("_") and name.startswith(prefix):
            key = name.removeprefix(prefix).lower()
            # Behind a prefix, LMCache follows the dead aliases too.
            return key in config_keys(version) or key in mapped_aliases(version) or key in dead_aliases(version)
    return False


@cache
def server_flags(version: Version | None) -> Mapping[str, object]:
    """The MP server's long flags (`l1-size-gb`, `no-l1-use-lazy`) and their defaults; None where there is none."""
    return _in_release(_CATALOG.server_flags, version)


@cache
def coordinator_flags(version: Version | None) -> Mapping[str, object]:
    """The long flags of `lmcache coordinator` and their defaults; None where there is none or it is not known."""
    return _in_release(_CATALOG.coordinator_flags, version)


@cache
def connector_keys(version: Version | None) -> frozenset[str]:
    """The MP connector's `lmcache.mp.*` keys, without that prefix."""
    return frozenset(_in_release(_CATALOG.connector_keys, version))
