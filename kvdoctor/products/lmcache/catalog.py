"""The settings that each LMCache release reads.

With an unknown version a name can be both a key and an alias, so look among the keys first.
"""

from collections.abc import Mapping
from functools import cache
from typing import Literal

import msgspec

from kvdoctor.model.versions import Version
from kvdoctor.products.catalogue import catalogue

Kind = Literal["bool", "int", "float", "str", "int_list", "float_list", "str_list", "json"]


class Key(msgspec.Struct, frozen=True):
    """An in-process config key. `until` is the last release that has it, or None if the newest does."""

    name: str
    kind: Kind
    default: object
    since: Version
    until: Version | None


_CATALOGUE = catalogue("lmcache")
OLDEST, NEWEST = _CATALOGUE.oldest, _CATALOGUE.newest


@cache
def config_keys(version: Version | None) -> Mapping[str, Key]:
    """The in-process keys. Each is also read from the variable `LMCACHE_<KEY>`."""
    keys = {}
    for name, (kind, stored) in _CATALOGUE.section("keys", version).items():
        default = float("inf") if (kind, stored) == ("float", "inf") else stored
        releases = _CATALOGUE.releases_with("keys", name)
        keys[name] = Key(name, kind, default, releases[0], None if releases[-1] == NEWEST else releases[-1])
    return keys


@cache
def newest_possible(day: str) -> Version:
    """For an image built on that day. A nightly one has parts of the release that follows it."""
    later = (release for release in _CATALOGUE.releases if _CATALOGUE.section("dates", release)["built"] >= day)
    return next(later, NEWEST)


def predates_catalogue(day: str) -> bool:
    return bool(day < _CATALOGUE.section("dates", OLDEST)["built"])


@cache
def keys_up_to(newest: Version) -> Mapping[str, Key]:
    """For an unknown version that cannot be newer than this one."""
    return {name: key for name, key in config_keys(None).items() if key.since <= newest} | {**config_keys(newest)}


def mapped_aliases(version: Version | None) -> Mapping[str, str]:
    """Old key names that still work, each with the key it sets."""
    return _CATALOGUE.section("mapped_aliases", version)


def dead_aliases(version: Version | None) -> Mapping[str, str]:
    """Old key names that LMCache lists as aliases yet drops as unknown, each with the key it was meant for."""
    return _CATALOGUE.section("dead_aliases", version)


@cache
def other_variables(version: Version | None) -> frozenset[str]:
    """The `LMCACHE_*` variables read outside the key table, less those that are a prefix plus a key."""
    return frozenset(name for name in _CATALOGUE.section("variables", version) if not name.endswith("_"))


def is_other_variable(name: str, version: Version | None) -> bool:
    """Whether the variable is read outside the key table, the encoder cache's `LMCACHE_EC_<KEY>` included."""
    if name in other_variables(version):
        return True
    for prefix in _CATALOGUE.section("variables", version):
        if prefix.endswith("_") and name.startswith(prefix):
            key = name.removeprefix(prefix).lower()
            # Behind a prefix, LMCache follows the dead aliases too.
            return key in config_keys(version) or key in mapped_aliases(version) or key in dead_aliases(version)
    return False


@cache
def connector_keys(version: Version | None) -> frozenset[str]:
    """The MP connector's `lmcache.mp.*` keys, without that prefix."""
    return frozenset(_CATALOGUE.section("connector_keys", version))
