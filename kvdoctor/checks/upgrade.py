"""What `kvdoctor upgrade` finds changed between the installed release and a planned one, short of a failure."""

import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import PROCESSES, Check, Problem, Verdicts
from kvdoctor.checks.wording import evidence_for, predicted_if, version_evidence
from kvdoctor.model import Certainty, Component, Evidence, Gap, Role, Setting, Severity
from kvdoctor.model.units import listing, parse_number
from kvdoctor.model.versions import Version, format_version
from kvdoctor.products.catalogue import Catalogue, catalogue
from kvdoctor.products.catalogue.flags import COMPUTED, command_line_of
from kvdoctor.products.lmcache.catalog import config_keys
from kvdoctor.products.pairs import Pair, integrations, nearest_working
from kvdoctor.products.vllm.engine import TRANSFER_FLAG, Mode
from kvdoctor.products.vllm.renamed_metrics import RENAMED_METRICS
from kvdoctor.syntax.json_values import as_text

_NEEDS = "`kvdoctor upgrade`, with the settings and the installed versions."
DEFAULT_CHANGES = Check(
    id="upgrade-changes-default",
    title="A setting that is left unset has another default after the upgrade",
    severity=Severity.WARNING,
    needs=_NEEDS,
    why=(
        "Nothing in the manifest changes, so a review does not show it. Sizes and hashes decide what a stored entry is "
        "called, and addresses who can reach the server. Other changes are info."
    ),
    remedy="Set it to the old value, or accept the new one on every replica and on what talks to them.",
)
VARIABLE_IGNORED = Check(
    id="upgrade-ignores-variable",
    title="A variable is no longer read after the upgrade",
    severity=Severity.WARNING,
    needs=_NEEDS,
    why="The engine starts, and what the variable chose goes back to its default.",
    remedy="Look for its successor in the release notes, and remove it.",
)
SERIES_GONE = Check(
    id="upgrade-drops-series",
    title="Series are renamed or dropped by the upgrade",
    severity=Severity.INFO,
    needs=_NEEDS,
    why="An alert or a panel on an absent series shows nothing, and no error.",
    remedy="Search the alert rules, dashboards and autoscalers for the old names.",
)
PAIR_UNCERTAIN = Check(
    id="upgrade-pair-uncertain",
    title="The planned engine and LMCache may not install or start together",
    severity=Severity.WARNING,
    needs=_NEEDS,
    why="Each release of an engine fits only some of LMCache's, and the two also pin the packages that they share.",
    remedy="Plan both versions, and take a pair that works.",
)
NEWEST_WORKING = Check(
    id="upgrade-newest-working",
    title="The newest releases that work with these settings",
    severity=Severity.INFO,
    needs=_NEEDS,
    why="They accept these settings, import each other and can be installed together. LMCache is chosen first.",
    remedy="Try them on one replica, and prove a hit with `kvdoctor probe cache`.",
)

_DISRUPTIVE = re.compile(r"(block|page|chunk)[-_]size|.*hash[-_]algo\w*|(http-)?(host|port)|kv_load_failure_policy")
_OF_MEMORY = re.compile("memory|mem-|cache")


class Step(Struct, frozen=True):
    """One package of one component, before and after."""

    catalogue: Catalogue
    before: Component
    after: Component
    old: Version | None
    new: Version

    @property
    def package(self) -> str:
        return self.catalogue.package


class _Default(Struct, frozen=True):
    name: str
    title: str
    old: object
    new: object
    known_unset: bool

    @property
    def changes(self) -> bool:
        """None leaves the choice to the program, which mostly chooses what the default was."""
        freed = self.new is None and isinstance(self.old, float) and _OF_MEMORY.search(self.name)
        stated = all(value not in (None, COMPUTED) for value in (self.old, self.new))
        return self.old != self.new and bool(stated or freed)

    def __str__(self) -> str:
        return f"from {as_text(self.old)} to {'one chosen at start' if self.new is None else as_text(self.new)}"


def _differs(reported: Setting, default: object) -> bool:
    if isinstance(default, int | float) and not isinstance(default, bool):
        return parse_number(reported.value) != default
    return reported.value.lower() != as_text(default).lower()


def _flag_defaults(step: Step) -> Iterator[_Default]:
    component, command = step.before, command_line_of(step.before)
    if not command or command.package != step.package:
        return
    after = command.defaults(step.new)
    for name, old in command.defaults(step.old).items():
        names = command.synonyms(name)
        reported = next(filter(None, map(component.reported_flags.get, names)), None)
        if (
            name in after
            and not any(map(component.declared_flag, names))
            and not (reported and _differs(reported, old))
        ):
            yield _Default(name, f"--{name}", old, after[name], component.flags_complete or bool(reported))


def _connector_defaults(step: Step, scene: Scene) -> Iterator[_Default]:
    engine, config = scene.engine(step.after), scene.in_process(step.after)
    if step.package == "vllm" and engine.transfer:
        after = step.catalogue.section("transfer_fields", step.new)
        for name, old in step.catalogue.section("transfer_fields", step.old).items():
            if name in after and name not in engine.transfer:
                yield _Default(name, f"{name} in --{TRANSFER_FLAG}", old, after[name], True)
    elif step.package == "lmcache" and config and engine.mode is Mode.IN_PROCESS:
        for name, key in config_keys(step.old).items():
            value = config[name] if name in config.keys else None
            if value and (not value.setting or as_text(value.value) == as_text(key.default)):
                if value.setting and name not in step.before.reported_config:
                    continue
                yield _Default(name, config.name_for(name), key.default, config.keys[name].default, value.known)


def _changed_defaults(step: Step, scene: Scene) -> Verdicts:
    if not step.old:
        why = f"the installed {step.catalogue.title} is unknown; give a package list or a log"
        yield Gap("defaults and series that change", why)
        return
    if step.old < step.catalogue.oldest:
        why = f"kvdoctor knows them from {step.catalogue.name(step.catalogue.oldest)}"
        yield Gap("earlier changes of defaults and series", why)
    changed = [each for each in (*_flag_defaults(step), *_connector_defaults(step, scene)) if each.changes]
    release, evidence = step.catalogue.name(step.new), _both_versions(step)
    disruptive = [each for each in changed if _DISRUPTIVE.fullmatch(each.name)]
    for each in disruptive:
        yield Problem(
            summary=f"{each.title} is not set, and {release} changes its default {each}.",
            fix=f"To keep what runs today, set {each.title} to {as_text(each.old)}.",
            certainty=predicted_if(each.known_unset),
            evidence=evidence,
            key=each.name,
        )
    if others := [f"{each.title} {each}" for each in changed if each not in disruptive]:
        yield Problem(
            summary=f"{release} changes the default of {listing(others, len(others))}.",
            fix="Set those that you rely on.",
            certainty=Certainty.PREDICTED,
            severity=Severity.INFO,
            evidence=evidence,
            key=step.package,
        )


def _both_versions(step: Step) -> list[Evidence]:
    return evidence_for(step.before.versions.get(step.package), step.after.versions.get(step.package))


def _ignored_variables(step: Step, scene: Scene) -> Verdicts:
    """The checks of LMCache's settings cover its variables."""
    if step.package == "lmcache":
        return
    before, after = (step.catalogue.section("variables", each) for each in (step.old, step.new))
    for name in dict.fromkeys(each.name for each in step.before.env if each.name in before and each.name not in after):
        last = step.catalogue.releases_with("variables", name)[-1]
        flag = name.partition("_")[2].lower().replace("_", "-")
        when = f", which was last in {format_version(last)}" if last < step.new else ""
        yield Problem(
            summary=f"{step.catalogue.name(step.new)} does not read {name}{when}.",
            fix=(
                f"Pass --{flag} in its place."
                if flag in step.catalogue.section("flags", step.new)
                else "Remove it, after looking for its successor in the release notes."
            ),
            certainty=Certainty.PREDICTED,
            evidence=[*evidence_for(step.before.variable(name)), *_both_versions(step)],
            key=name,
        )


def _dropped_series(step: Step, scene: Scene) -> Verdicts:
    if not step.old:
        return
    before, after = (step.catalogue.section("series", each) for each in (step.old, step.new))
    # LMCache's in-process series come from the engine, and the others from its servers.
    in_process = scene.engine(step.after).mode is Mode.IN_PROCESS
    prefix = {Role.MP_SERVER: "lmcache_mp", Role.COORDINATOR: "lmcache_coordinator"}.get(step.before.role)
    prefix = prefix or (f"{step.package}:" if step.package != "lmcache" or in_process else None)
    gone = [name for name in before if name not in after and prefix and name.startswith(prefix)]
    added = [name for name in after if name not in before]

    def fate(name: str) -> str:
        if (successor := RENAMED_METRICS.get(name)) in after:
            return f"{name} (now {successor})"
        alike = get_close_matches(name, added, 1, 0.9)
        return f"{name} (probably now {alike[0]})" if alike else name

    if gone:
        yield Problem(
            summary=f"{step.catalogue.name(step.new)} no longer exports {listing([*map(fate, gone)], len(gone))}.",
            fix="Change the alerts and dashboards that read them.",
            certainty=Certainty.PREDICTED,
            evidence=_both_versions(step),
            key=step.package,
        )


def _ranges(known: Catalogue, releases: list[Version]) -> str:
    runs = (list(run) for inside, run in groupby(known.releases, releases.__contains__) if inside)
    return listing([" to ".join(dict.fromkeys(map(format_version, (run[0], run[-1])))) for run in runs], 9)


def _uncertain_pair(step: Step, scene: Scene) -> Verdicts:
    component = step.after
    package = "sglang" if component.program == "sglang" else "vllm"
    other = catalogue("lmcache" if step.package == package else package)
    evidence = version_evidence(component, package, "lmcache")
    for integration, setting in integrations(scene.engine(component)).items():
        version = component.version(other.package)
        pairs = {
            release: Pair(package, step.new, release) if step.package == package else Pair(package, release, step.new)
            for release in ([version] if version and other.covers(version) else other.releases)
        }
        if version in pairs:
            pair = pairs[version]
            if not pair.conflict or not pair.runs(integration):
                continue
            shared, engine_wants, cache_wants = pair.conflict
            nearest = nearest_working(integration, pair)
            summary = f"pip cannot install {pair}: they require {shared}{engine_wants} and {shared}{cache_wants}."
            fix = (f"Use {nearest}, or install" if nearest else "Install") + f" the two in turn and test {shared}."
        else:
            able = [release for release, pair in pairs.items() if pair.runs(integration)]
            fits = f"only with {other.title} {_ranges(other, able)}" if able else f"with no known {other.title}"
            state = f"{other.name(version)} is outside what kvdoctor knows" if version else "its version is unknown"
            summary = f"{step.catalogue.name(step.new)} starts this connector {fits}, and {state}."
            fix = f"Say which one will run, with --to {other.package}=VERSION."
        yield Problem(summary=summary, fix=fix, certainty=Certainty.PREDICTED, evidence=[*evidence, setting.evidence])


_Comparison = Callable[[Step, Scene], Verdicts]


def comparisons(steps: Mapping[Component, list[Step]]) -> dict[str, Check]:
    """These checks, made to judge each planned component by its steps."""

    def judge(compare: _Comparison, component: Component, scene: Scene) -> Verdicts:
        return [verdict for step in steps.get(component, ()) for verdict in compare(step, scene)]

    judges: list[tuple[Check, _Comparison]] = [
        (DEFAULT_CHANGES, _changed_defaults),
        (VARIABLE_IGNORED, _ignored_variables),
        (SERIES_GONE, _dropped_series),
        (PAIR_UNCERTAIN, _uncertain_pair),
    ]
    return {check.id: replace(check, roles=PROCESSES, judge=partial(judge, compare)) for check, compare in judges}
