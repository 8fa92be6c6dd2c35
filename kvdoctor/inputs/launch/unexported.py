"""Variables that a script assigns, and then neither exports nor reads."""

import re
from collections.abc import Iterator

_VALUE = r"""(?:[^\s"'`;&|()\\]|"[^"\n]*"|'[^'\n]*')*+"""
_ASSIGNMENT = re.compile(rf"([A-Z][A-Z0-9_]*+)={_VALUE}")
_ONLY_ASSIGNMENTS = re.compile(
    rf"(?<!\\\n)^[ \t]*+((?:{_ASSIGNMENT.pattern}(?:[ \t]|\\\n)*+)++)(?:#.*)?$", re.MULTILINE
)
_READ = re.compile(r"\$\{?(\w+)")


def idle_assignments(script: str) -> Iterator[tuple[str, int]]:
    """The name and line offset of each assignment that no command follows and no expansion reads."""
    read = set(_READ.findall(script))
    line = position = 0
    for statement in _ONLY_ASSIGNMENTS.finditer(script):
        for found in _ASSIGNMENT.finditer(script, *statement.span(1)):
            line, position = line + script.count("\n", position, found.start()), found.start()
            if found[1] not in read:
                yield found[1], line
