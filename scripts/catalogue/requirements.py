"""Whether pip can install two releases into one environment, going by what they require directly."""

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

_ENVIRONMENT = {"python_version": "3.12", "platform_machine": "x86_64", "sys_platform": "linux", "extra": ""}


def _by_name(lines: list[str]) -> dict[str, SpecifierSet]:
    wanted = (each for each in map(Requirement, lines) if not each.marker or each.marker.evaluate(_ENVIRONMENT))
    return {canonicalize_name(each.name): each.specifier for each in wanted}


def _is_satisfiable(both: SpecifierSet) -> bool:
    """A range that holds any version holds one of its bounds, or what comes just after one."""
    bounds = [each.version.removesuffix(".*") for each in both]
    numbers = [Version(bound).release for bound in bounds]
    following = [each for number in numbers for each in ((*number, 0, 0, 1), (*number[:-1], number[-1] + 1))]
    candidates = ["0", *bounds, *(".".join(map(str, number)) for number in following)]
    return any(both.contains(candidate, prereleases=True) for candidate in candidates)


def conflict(engine: list[str], lmcache: list[str]) -> list[str] | None:
    """The first package that the two want in ranges that do not meet, with the engine's range and LMCache's."""
    first, second = _by_name(engine), _by_name(lmcache)
    for name in sorted(first.keys() & second.keys()):
        if not _is_satisfiable(first[name] & second[name]):
            return [name, str(first[name]), str(second[name])]
    return None
