"""Steps as a unified diff that is safe to show."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from kvdoctor.redaction import Redactor
from kvdoctor.remedies.patches import common_length
from kvdoctor.remedies.targets import Step

_CONTEXT_LINES = 2


def diff_of(steps: Iterable[Step], redactor: Redactor) -> str:
    return "\n".join(line for step in steps for line in _diff(step, redactor))


def _diff(step: Step, redactor: Redactor) -> Iterator[str]:
    old, new = (_lines(step.target.shown(state)) for state in (step.before, step.after))
    name = redactor.text(step.target.name)
    yield from (f"--- {name}", f"+++ {name}")
    # The lines are compared before they are masked, so that a change inside a secret still shows as a change.
    for hunk in _hunks(old, new):
        yield f"@@ -{_range(hunk[0][1], hunk[-1][2])} +{_range(hunk[0][3], hunk[-1][4])} @@"
        for kind, first, last, start, stop in hunk:
            mark = " " if kind == "equal" else "-"
            yield from (mark + redactor.line_of(old, index) for index in range(first, last))
            if kind != "equal":
                yield from (f"+{redactor.line_of(new, index)}" for index in range(start, stop))


def _hunks(old: list[str], new: list[str]) -> Iterator[list[tuple[str, int, int, int, int]]]:
    """Without the common start and end, since difflib is slow and wayward where lines repeat."""
    start = max(0, common_length(old, new) - _CONTEXT_LINES)
    end = max(0, common_length(old[start:][::-1], new[start:][::-1]) - 2 * _CONTEXT_LINES)
    matcher = SequenceMatcher(None, old[start : len(old) - end], new[start : len(new) - end], autojunk=False)
    for hunk in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        yield [(kind, a + start, b + start, c + start, d + start) for kind, a, b, c, d in hunk]


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _range(start: int, stop: int) -> str:
    return f"{start + (stop > start)},{stop - start}"
