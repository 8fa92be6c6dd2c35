"""A finding, with what it was found in."""

from msgspec import Struct

from kvdoctor.model import Change, Component, Finding, Snapshot
from kvdoctor.redaction import Redactor
from kvdoctor.remedies.options import FixOptions


class Case(Struct, frozen=True):
    finding: Finding
    snapshot: Snapshot
    options: FixOptions
    redactor: Redactor
    by_name: dict[str, list[Component]]
    """The snapshot's components, by their names as a report shows them."""

    def components(self, change: Change) -> list[Component]:
        names = [self.redactor.text(change.component)] if change.component else self.finding.components
        return [component for name in names for component in self.by_name.get(name, [])]
