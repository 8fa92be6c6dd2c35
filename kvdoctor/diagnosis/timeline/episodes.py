"""One thing that happened or lasted, before it is put in order with the others."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from kvdoctor.model import Evidence, Severity
from kvdoctor.model.timeline import EventKind


class Episode(Struct, kw_only=True, eq=False):
    kind: EventKind
    severity: Severity
    subject: str
    summary: str
    start: float
    earliest: float | None = None
    end: float | None = None
    """None while it lasts."""
    recovery: str = ""
    """What to say at its end. Empty for what happens in a moment."""
    workload: str = ""
    namespace: str = ""
    affects_others: bool = True
    """False for what befalls an engine, which says nothing of other workloads."""
    is_effect: bool = False
    check: str = ""
    evidence: list[Evidence] = []

    @property
    def last(self) -> float:
        return self.start if not self.recovery else float("inf") if self.end is None else self.end


class Spell(Struct):
    """Indexes of the samples over which something was wrong."""

    first: int
    last: int
    well_before: int | None
    well_again: int | None = None


def spells(states: Iterable[bool | None], shortest_pause: int = 1) -> Iterator[Spell]:
    """True is wrong, False is well, and None shows neither. Fewer well samples than `shortest_pause` end nothing."""
    spell, well, pause = None, None, 0
    for index, wrong in enumerate(states):
        if wrong:
            spell, pause = Spell(spell.first, index, spell.well_before) if spell else Spell(index, index, well), 0
        elif wrong is not None:
            well, pause = index, pause + 1
            if spell and spell.well_again is None:
                spell.well_again = index
            if spell and pause >= shortest_pause:
                yield spell
                spell = None
    if spell:
        yield spell
