"""Keeps the number of runs small: joins those that differ only in what they assumed, and drops the excess."""

from collections.abc import Hashable
from functools import reduce

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.state import Flow, State
from kvdoctor.syntax.shell.symbols import ANYTHING, Facts


def merge(context: Context, states: list[State]) -> list[State]:
    if len(states) < 2:
        return states
    context.spend(len(states) // 2)
    groups: dict[Hashable, list[State]] = {}
    for state in states:
        group = groups.setdefault(_identity(state), [])
        context.spend(len(group) // 4)
        _absorb(group, state)
    limit = max(2, limits.MAX_RUNS >> context.halvings)
    merged = [state for group in groups.values() for state in group]
    if len(merged) > limit:  # forgetting how choices went together costs less than dropping runs
        merged = [_collapse(group) for group in groups.values()]
    # A run that has exited cannot stand in for one that goes on to act on the same choices.
    going = [state for state in merged if state.flow is not Flow.EXIT]
    exited = [state for state in merged if state.flow is Flow.EXIT]
    return bounded(context, going, limit) + bounded(context, exited, limit)


def either(first: Facts, second: Facts) -> Facts:
    """What holds whichever of the two runs was taken."""
    united = {question: fact.union(second[question]) for question, fact in first.items() if question in second}
    return {question: fact for question, fact in united.items() if fact != ANYTHING}


def bounded(context: Context, states: list[State], limit: int) -> list[State]:
    """At most `limit` runs, which between them show as many commands, values and choices as possible."""
    if len(states) <= limit:
        return states
    context.truncated = True
    context.spend(4 * len(states))
    unseen = {place: _features(state) for place, state in enumerate(states)}
    chosen: list[int] = []
    while unseen and len(chosen) < limit:
        best = max(unseen, key=lambda place: len(unseen[place]))
        covered = unseen.pop(best)
        if not covered and chosen:
            break
        chosen.append(best)
        for features in unseen.values():
            features -= covered
    return [states[place] for place in sorted(chosen)]


def _features(state: State) -> set[Hashable]:
    # Single words rather than whole commands or arrays, whose combinations are what grows exponentially.
    features: set[Hashable] = {state.flow}
    features.update(word for launch in state.launches for word in launch.words)
    features.update(state.facts.items())
    features.update((name, word) for name, variable in state.variables.items() for _, word in variable.items)
    return features


def _absorb(group: list[State], state: State) -> None:
    """Add `state` to otherwise equal states, joining it with any from which nothing is lost by that."""
    while partner := next((other for other in group if _joinable(other.facts, state.facts)), None):
        group[:] = [other for other in group if other is not partner]
        partner.facts = either(partner.facts, state.facts)
        state = partner
    group.append(state)


def _collapse(group: list[State]) -> State:
    group[0].facts = reduce(either, (state.facts for state in group))
    return group[0]


def _joinable(first: Facts, second: Facts) -> bool:
    differences = first.items() ^ second.items()
    if len({question for question, _ in differences}) <= 1:
        return True
    return either(first, second) in (first, second)


def _identity(state: State) -> Hashable:
    return (
        frozenset(state.variables.items()),
        frozenset(state.files.items()),
        tuple(state.functions.values()),
        (state.shadowed, state.positionals, state.export_all, state.env_complete, state.launches),
        (state.status, state.flow, state.loops_to_leave, state.stdin, state.stdout, state.captured),
    )
