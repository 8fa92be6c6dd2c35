"""A finding, with what it was found in."""

from collections.abc import Hashable

from msgspec import Struct

from kvdoctor.model import Change, Component, Finding, Snapshot
from kvdoctor.options import Options
from kvdoctor.redaction import Redactor


class Baseline(Struct, frozen=True):
    """What some texts declare before any edit, and the findings on that by id."""

    declared: Snapshot
    findings: dict[str, Finding]


class Case(Struct, frozen=True):
    finding: Finding
    snapshot: Snapshot
    options: Options
    redactor: Redactor
    by_name: dict[str, list[Component]]
    """The snapshot's components, by their names as a report shows them."""
    baselines: dict[Hashable, Baseline]
    """Shared by the cases of one plan, since nothing is edited while it is made."""

    def components(self, change: Change) -> list[Component]:
        names = [self.redactor.text(change.component)] if change.component else self.finding.components
        return [component for name in names for component in self.by_name.get(name, [])]
