"""`diff`: two bundles or folders, each diagnosed, and what differs between them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher

from msgspec.structs import replace

from kvdoctor.analysis.facts import Fact, Facts, facts_of
from kvdoctor.analysis.scene import Scene
from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.diagnosis import diagnose
from kvdoctor.inputs.files import FileSource
from kvdoctor.model import Component, Finding, Role
from kvdoctor.model.differences import Comparison, Difference
from kvdoctor.model.units import format_duration, format_number
from kvdoctor.redaction import Redactor

_MOST_GUESSED = 50
"""Of more renamed workloads than this, none is paired by the likeness of its name."""
_RATE_STEP = 0.05
_RATIO = 1.25
"""A vital that moves by less is noise."""


class _Side:
    def __init__(self, path: str, options: Options) -> None:
        with Observer([FileSource((path,), options.assumptions)], options) as observer:
            self.snapshot = observer.observe()
        self.scene = Scene(self.snapshot, options.rules)
        self.report = diagnose(self.snapshot, options.rules)
        self._prefix = re.compile(rf"^{re.escape(os.path.normpath(path))}/")
        self.workloads = {
            name: components for name, components in self.scene.replicas.items() if components[0].role is not Role.HOST
        }

    def name(self, workload: str) -> str:
        return self._prefix.sub("", workload)

    def facts(self, workload: str) -> Facts:
        """Of replicas or a script's branches that differ, all the values."""
        by_name: dict[tuple[str, str], dict[str, Fact]] = defaultdict(dict)
        for component in self.workloads[workload]:
            for name, fact in facts_of(component, self.scene).items():
                by_name[name].setdefault(fact.value, fact)
        return {name: _joined([facts[value] for value in sorted(facts)]) for name, facts in by_name.items()}


def _joined(facts: list[Fact]) -> Fact:
    value, shown = (" or ".join(getattr(each, field) for each in facts) for field in ("value", "shown"))
    return replace(facts[0], value=value, shown=shown)


def compare(before_path: str, after_path: str, options: Options) -> Comparison:
    before, after = _Side(before_path, options), _Side(after_path, options)
    successors = _pair_workloads(before, after)
    new, resolved = _changed_findings(before, after, successors)
    differences = list(_lone_workloads(before, after, successors))
    for old, current in successors.items():
        differences += _changed_facts(after.name(current), before.facts(old), after.facts(current), resolved, new)
    differences += _changed_vitals(before, after, successors)
    differences.sort(key=lambda each: (not each.checks, not each.affects_cache))
    known = {gap.why for gap in before.report.not_checked}
    return Comparison(
        before=before.report.status,
        after=after.report.status,
        new_findings=new,
        resolved_findings=resolved,
        unchanged_findings=len(after.report.findings) - len(new),
        differences=Redactor(before.snapshot).redact(Redactor(after.snapshot).redact(differences)),
        not_checked=[gap for gap in after.report.not_checked if gap.why not in known],
    )


def _pair_workloads(before: _Side, after: _Side) -> dict[str, str]:
    """By name. What is left, as when a line has moved or a file was renamed, by kind and the likeness of the names."""
    by_name = {after.name(each): each for each in after.workloads}
    pairs = {old: by_name[before.name(old)] for old in before.workloads if before.name(old) in by_name}
    gone = [each for each in before.workloads if each not in pairs]
    added = sorted(after.workloads.keys() - pairs.values())
    candidates = [
        (SequenceMatcher(None, before.name(old), after.name(current)).ratio(), old, current)
        for old in gone[:_MOST_GUESSED]
        for current in added[:_MOST_GUESSED]
        if _is_same_kind(before.workloads[old][0], after.workloads[current][0])
    ]
    for _, old, current in sorted(candidates, reverse=True):
        if old not in pairs and current not in pairs.values():
            pairs[old] = current
    return pairs


def _is_same_kind(old: Component, current: Component) -> bool:
    return old.role is current.role and (old.program == current.program or not old.program or not current.program)


def _changed_findings(before: _Side, after: _Side, successors: dict[str, str]) -> tuple[list[Finding], list[Finding]]:
    """The new ones and the resolved ones."""

    def identity(finding: Finding, workload: str) -> tuple[str, str, str]:
        return finding.check, after.name(workload), finding.id.removeprefix(f"{finding.check}:{finding.workload}")

    earlier = {
        identity(each, successors.get(each.workload, before.name(each.workload))): each
        for each in before.report.findings
    }
    current = {identity(each, each.workload): each for each in after.report.findings}
    new = [
        each for key, each in current.items() if key not in earlier or each.severity.rank > earlier[key].severity.rank
    ]
    return new, [each for key, each in earlier.items() if key not in current]


def _lone_workloads(before: _Side, after: _Side, successors: dict[str, str]) -> Iterator[Difference]:
    for side, paired in ((before, successors.keys()), (after, set(successors.values()))):
        for workload, (component, *_) in side.workloads.items():
            if workload not in paired:
                role, gone = str(component.role), side is before
                yield Difference(
                    subject=side.name(workload),
                    kind="component",
                    name=component.program or role,
                    before=role if gone else None,
                    after=None if gone else role,
                    affects_cache=True,
                )


def _changed_facts(
    subject: str, before: Facts, after: Facts, resolved: list[Finding], new: list[Finding]
) -> Iterator[Difference]:
    for kind, name in before | after:
        old, current = before.get((kind, name)), after.get((kind, name))
        if (old and old.value) == (current and current.value):
            continue
        citing = [each for each in resolved if _cites(each, name, old)]
        citing += [each for each in new if _cites(each, name, current)]
        yield Difference(
            subject=subject,
            kind=kind,
            name=name,
            before=old.shown if old else None,
            after=current.shown if current else None,
            affects_cache=any(each and each.affects_cache for each in (old, current)),
            checks=list(dict.fromkeys(each.check for each in citing)),
        )


def _cites(finding: Finding, name: str, fact: Fact | None) -> bool:
    """A setting that is absent has no line, and is named in the advice."""
    if fact and fact.origin and fact.origin.line:
        return any((each.source, each.line) == (fact.origin.source, fact.origin.line) for each in finding.evidence)
    return bool(re.search(rf"(?i)(?<![a-z]){re.escape(name)}(?![\w-])", f"{finding.summary} {finding.fix}"))


def _changed_vitals(before: _Side, after: _Side, successors: dict[str, str]) -> Iterator[Difference]:
    current = {each.workload: each for each in after.report.vitals}
    for old in before.report.vitals:
        if not (now := current.get(successors.get(old.workload, ""))):
            continue
        for name, first, second, written in (
            ("hit rate", old.hit_rate, now.hit_rate, "{:.0%}".format),
            ("time to first token", old.first_token_seconds, now.first_token_seconds, format_duration),
            ("requests a second", old.requests_per_second, now.requests_per_second, format_number),
        ):
            if first is None or second is None:
                continue
            low, high = sorted((first, second))
            if high - low >= _RATE_STEP if name == "hit rate" else high > low * _RATIO:
                yield Difference(
                    subject=after.name(now.workload),
                    kind="vital",
                    name=name,
                    before=written(first),
                    after=written(second),
                    affects_cache=True,
                )
