"""How a check is declared, and what it returns."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Change, Component, Evidence, Gap, Role, Severity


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
    caused_by: tuple[str, ...] = ()
    """The checks whose findings can cause this one's, the most direct cause first."""
    explains: tuple[str, ...] = ()
    """The checks whose findings this one can cause."""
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
            caused_by=caused_by,
            explains=explains,
            judge=judge,
        )

    return declare


ENGINES = (Role.ENGINE,)
PROCESSES = tuple(role for role in Role if role is not Role.HOST)
