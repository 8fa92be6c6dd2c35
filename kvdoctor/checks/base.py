"""How a check is declared, and what it returns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Certainty, Change, Component, Evidence, Gap, Role, Severity
from kvdoctor.model.effects import Effect, with_consequences


class Problem(Struct, frozen=True, kw_only=True):
    """One fault of one component. `summary` and `fix` are a sentence or two, in the deployment's own terms."""

    summary: str
    fix: str
    certainty: Certainty
    evidence: list[Evidence]
    severity: Severity | None = None
    """Where it differs from the check's. What is only possible is always info."""
    key: str = ""
    """Tells apart the problems that one check finds in one component. It must not change while the fault lasts."""
    changes: list[Change] = []


Verdicts = Iterable[Problem | Gap]
Judge = Callable[[Component, Scene], Verdicts]


class Check(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    title: str
    severity: Severity
    needs: str
    why: str
    remedy: str
    roles: tuple[Role, ...] = ()
    """The components that `judge` is called on."""
    reports: tuple[Effect, ...] = ()
    """What its findings are a sign of, the most telling first. Any check with such an effect can be their cause."""
    effects: tuple[Effect, ...] = ()
    caused_by: tuple[str, ...] = ()
    """For a link that no effect describes: the checks that can cause this one, the most direct first."""
    explains: tuple[str, ...] = ()
    """The same from the other side, for plug-ins and site signatures, which cannot change a built-in check."""
    judge: Judge | None = None
    """None for a check that only log signatures, probes or other agents raise."""


def check(
    check_id: str,
    *,
    title: str,
    severity: Severity,
    roles: tuple[Role, ...],
    needs: str,
    why: str,
    remedy: str,
    reports: tuple[Effect, ...] = (),
    effects: tuple[Effect, ...] = (),
    caused_by: tuple[str, ...] = (),
    explains: tuple[str, ...] = (),
) -> Callable[[Judge], Check]:
    """Declare a check. Every `Check` in a module of this package is found and run."""

    def declare(judge: Judge) -> Check:
        return Check(
            id=check_id,
            title=title,
            severity=severity,
            roles=roles,
            needs=needs,
            why=why,
            remedy=remedy,
            reports=reports,
            effects=effects,
            caused_by=caused_by,
            explains=explains,
            judge=judge,
        )

    return declare


def possible_causes(checks: Collection[Check]) -> dict[str, list[str]]:
    """For each check, those whose findings can cause its own, the most direct first."""
    having: dict[Effect, list[str]] = defaultdict(list)
    explaining: dict[str, list[str]] = defaultdict(list)
    for each in checks:
        for effect in with_consequences(each.effects):
            having[effect].append(each.id)
        for check_id in each.explains:
            explaining[check_id].append(each.id)
    causes = {}
    for each in checks:
        found = (*each.caused_by, *(cause for effect in each.reports for cause in having[effect]), *explaining[each.id])
        causes[each.id] = [cause for cause in dict.fromkeys(found) if cause != each.id]
    return causes


ENGINES = (Role.ENGINE,)
PROCESSES = tuple(role for role in Role if role not in (Role.HOST, Role.TRAFFIC))
