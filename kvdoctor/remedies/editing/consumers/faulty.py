"""Which statements and YAML parts start a workload that has the fault."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from kvdoctor.model import Component, Platform
from kvdoctor.products.programs import LAUNCH_COMMAND
from kvdoctor.remedies.editing.intent import Intent
from kvdoctor.remedies.editing.statements import Script, Statement
from kvdoctor.remedies.editing.yaml_parts import Part, PartKind

IGNORE_THE_ENVIRONMENT = frozenset(
    """. [ [[ apt-get awk break cat cd chmod chown continue cp curl cut date df docker echo exit false free getopts grep
    head hostname kill let ln ls mkdir module mv nc nvidia-smi pip pip3 pkill podman printf pwd return rm sed seq set
    shift shopt sleep sort source tail tee test touch tr trap true ulimit umask unset wait wc wget which
    COPY EXPOSE FROM LABEL USER VOLUME WORKDIR""".split()  # noqa: SIM905 - a list of so many would fill the page
)


class Faulty:
    def __init__(self, components: Sequence[Component], launches: Counter[tuple[str, int | None]]) -> None:
        """`launches` counts all components, faulty or not, by file and line."""
        self.components = components
        self._launches = launches
        self._own_launches = Counter((each.origin.source, each.origin.line) for each in components)

    def owns(self, source: str, part: Part, intent: Intent | None = None) -> bool:
        if part.kind is PartKind.SERVICE:
            return any(
                each.platform is not Platform.HELM and part.name in each.hostnames and _same_folder(source, each)
                for each in self.components
            )
        origins = [each.origin for each in self.components]
        origins += [each.container.image.origin for each in self.components if each.container.image]
        if intent and intent.subject and (part.name or part.field):
            origins.append(intent.subject.setting.origin)
        return any(
            each.source == source and each.line in part.lines and each.field and each.field.startswith(part.field)
            for each in origins
        )

    def launches_own(self, source: str, script: Script) -> bool:
        return any(name == source and line and script.at_line(line) for name, line in self._own_launches)

    def is_own(self, source: str, statement: Statement) -> bool:
        if self.starts_another(source, statement):
            return False
        if self._launches and any(name == source for name, _ in self._own_launches):
            is_launch = any(self._own_launches[source, line] for line in statement.lines)
            return (is_launch and can_launch(statement)) or statement.program in ("CMD", "ENTRYPOINT")
        return bool(LAUNCH_COMMAND.search(" ".join(statement.words))) or statement.program in ("CMD", "ENTRYPOINT")

    def starts_another(self, source: str, statement: Statement) -> bool:
        places = [(source, line) for line in statement.lines]
        return can_launch(statement) and any(self._launches[each] > self._own_launches[each] for each in places)


def _same_folder(source: str, component: Component) -> bool:
    return PurePath(source).parent == PurePath(component.origin.source).parent


def can_launch(statement: Statement) -> bool:
    """A launch may share its line with other commands."""
    is_container = statement.program in ("docker", "podman") and "run" in statement.command[1:3]
    return is_container or not (statement.only_assigns or statement.program in IGNORE_THE_ENVIRONMENT)
