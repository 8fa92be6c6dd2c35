"""Release numbers as comparable tuples."""

import re

Version = tuple[int, ...]

_RELEASE = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?!\d)")


def parse_version(text: str) -> Version | None:
    """The release that `v0.4.3`, `0.5.7.post1-g1181bea5` or `0.32.0+cpu` belongs to."""
    match = _RELEASE.match(text.strip())
    return tuple(int(part or 0) for part in match.groups()) if match else None


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


def within(version: Version | None, first: str = "", last: str = "") -> bool | None:
    """Whether a version lies in an inclusive range, or None when it is unknown. A `last` of `0.21` covers 0.21.x."""
    if version is None:
        return None
    lowest = tuple(int(part) for part in first.split(".") if part)
    highest = tuple(int(part) for part in last.split(".") if part)
    return version >= lowest and version[: len(highest)] <= highest
