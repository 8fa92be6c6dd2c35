"""Which of the catalogue's releases an installed version behaves like."""

import re
from bisect import bisect_left, bisect_right

from msgspec import Struct

from kvdoctor.model import Component
from kvdoctor.model.versions import Version
from kvdoctor.products.catalogue import catalogue

_NUMBER = re.compile(r"v?\d+(\.\d+)*")
_PLATFORM = re.compile(
    r"post\d+|cu(da)?\d*|cpu|rocm\d*|mi\d+x?|x86|64|a[mr][dm]64|aarch64|ubuntu\d*|py\d+|runtime|lightweight|\d{1,4}"
)
_EARLIER = re.compile(r"(\d*(a|b|rc)|dev)\d*")
_LATER = re.compile(r"g?[0-9a-f]{7,40}|d?\d{8}|nightly|main")


class Build(Struct, frozen=True):
    releases: list[Version]
    """It has what all of these have, and lacks what all of them lack."""
    known: bool = True
    """False for an unknown version, and for a vendor's build or a fork, which may differ in any way."""
    exact: bool = False
    """Whether it is the one release in `releases`, as upstream published it."""


def build_of(component: Component, package: str) -> Build:
    releases, version = catalogue(package).releases, component.version(package)
    if not version:
        return Build(releases, known=False)
    suffix = _NUMBER.sub("", component.versions[package].value.strip().lower(), count=1)
    words = [word for word in re.split(r"[-+._]", suffix) if word and not _PLATFORM.fullmatch(word)]
    known = all(_EARLIER.fullmatch(word) or _LATER.fullmatch(word) for word in words)
    before, after = max(bisect_left(releases, version) - 1, 0), bisect_right(releases, version) + 1
    if version not in releases:
        return Build(releases[before:after], known)
    if not words or not known:
        return Build([version], known, exact=known)
    position = releases.index(version)
    is_earlier = any(map(_EARLIER.fullmatch, words))
    return Build(releases[before : position + 1] if is_earlier else releases[position:after])
