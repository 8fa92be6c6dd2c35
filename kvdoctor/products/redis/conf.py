"""redis.conf and valkey.conf, whose directives are the server's flags."""

from kvdoctor.model import Setting
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.variables import numbered_lines


def read_directives(file: Argument) -> tuple[list[Setting], bool]:
    """The directives, and whether they are all that there are."""
    directives = []
    for origin, line in numbered_lines(file):
        name, *values = line.split() or ["#"]
        if values and name[0].isalpha():
            directives.append(Setting(name.lower(), " ".join(value.strip("\"'") for value in values), origin))
    return directives, all(directive.name != "include" for directive in directives)
