"""What `pip install` lines say is installed."""

import re
from collections.abc import Callable, Sequence

from kvdoctor.model import UNKNOWN, Install, Setting
from kvdoctor.model.component import REQUIREMENTS_FILE
from kvdoctor.products.programs import executable_name
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.variables import numbered_lines

_REQUIREMENT = re.compile(r"([A-Za-z][\w.-]*)(?:\[[^\]]*\])?\s*(?:===?\s*([\w.+!-]+)\s*(?:;.*)?$|[<>=~!@;\ufffc]|$)")
_WHEEL = re.compile(r"([A-Za-z][\w.]*)-(\d[\w.+%]*)-.*\.whl")
_REPOSITORY = re.compile(r"git\+.*/([\w-]+)(?:\.git)?(?:@v?(\d+\.\d[\w.]*)|@.*)?(?:#.*)?")
_TAKES_VALUE = re.compile(
    r"-[icft]|--(?:extra-)?index(?:-url)?|--(?:constraint|find-links|target|python|prefix|torch-backend)"
)


def package_name(written: str) -> str:
    return re.sub(r"[-_.]+", "-", written).lower()


def parse_requirement(text: str) -> tuple[str, str] | None:
    """The package and its pinned version, which may be empty."""
    match = _WHEEL.fullmatch(executable_name(text)) or _REPOSITORY.fullmatch(text) or _REQUIREMENT.match(text)
    return (package_name(match[1]), match[2] or "") if match else None


def is_pip_install(words: Sequence[str]) -> bool:
    # A function from a library that is not among the inputs is known only by its name.
    if words and re.search(r"pip\d*[_-]install$", words[0]):
        return True
    if "install" not in words[1:6] or words[0] in ("echo", "printf"):
        return False
    if words[0] == UNKNOWN and "--no-deps" in words:
        return True
    return any(re.fullmatch(r"pip[\d.]*", executable_name(word)) for word in words[: words.index("install", 1)])


def read_pip_install(
    arguments: Sequence[Argument], file: Callable[[str], Argument | None]
) -> tuple[list[Install], dict[str, Setting]]:
    """A package that is replaced by one of no stated version gets a version that is not `known`."""
    words = [argument.text for argument in arguments]
    no_deps = next((argument for argument in arguments if argument.text in ("--no-deps", "--no-dependencies")), None)
    installs: list[Install] = []
    versions: dict[str, Setting] = {}
    upgrades = not {"-U", "--upgrade", "--force-reinstall"}.isdisjoint(words)
    wanted: list[Argument] = []
    for position in range(words.index("install") + 1 if "install" in words else 1, len(words)):
        argument, previous = arguments[position], words[position - 1]
        if previous not in ("-r", "--requirement"):
            wanted += [] if _TAKES_VALUE.fullmatch(previous) else [argument]
        elif listed := file(argument.text):
            wanted += [Argument(line.partition(" #")[0].strip(), origin) for origin, line in numbered_lines(listed)]
        else:
            installs.append(Install(REQUIREMENTS_FILE, argument.origin))
    for argument in wanted:
        if requirement := parse_requirement(argument.text):
            package, version = requirement
            installs.append(Install(package, (no_deps or argument).origin, with_dependencies=not no_deps))
            if version or upgrades or re.search(r"[<>=@/]", argument.text):
                versions[package] = Setting(package, version or UNKNOWN, argument.origin)
    return installs, versions
