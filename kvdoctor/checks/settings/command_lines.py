"""Command lines that the program in front of them does not take."""

from collections.abc import Collection, Iterator
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import predicted_if, version_evidence
from kvdoctor.model import Component, Effect, Role, Setting, Severity
from kvdoctor.model.component import REQUIREMENTS_FILE
from kvdoctor.model.units import listing
from kvdoctor.model.versions import Version, format_version, within
from kvdoctor.products.catalogue.builds import build_of
from kvdoctor.products.catalogue.flags import CommandLine, command_line_of
from kvdoctor.products.images import is_upstream_image, split_image
from kvdoctor.products.vllm.engine import TRANSFER_FLAG

_DYNAMO_CONNECTORS = {"nixl": "NixlConnector", "lmcache": "LMCacheConnectorV1"}


@check(
    "flag-not-accepted",
    title="This release does not accept the command line",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE, Role.MP_SERVER, Role.COORDINATOR),
    needs="The command line and the program's version.",
    why="The program exits at once. It commonly follows a new image under an old manifest.",
    remedy="Drop or rename the flag, or pin a release that has it.",
    effects=(Effect.MP_SERVER_UNUSABLE,),
)
def flag_not_accepted(component: Component, scene: Scene) -> Verdicts:
    command = command_line_of(component)
    if not command:
        return
    yield from _absent_module(component, command)
    flags = _Flags(component, command)
    yield from _merged([problem for flag in component.flags if (problem := flags.refusal(flag))])
    yield from _removed_from_dynamo(component, scene)
    if component.role is Role.MP_SERVER and component.flags:
        yield from _required_by_mp_server(component)


def _merged(problems: list[Problem]) -> Collection[Problem]:
    """A flag may be repeated."""
    return {problem.key: problem for problem in problems}.values()


def _when(having: list[Version], version: Version | None) -> str:
    earlier = [each for each in having if not version or each < version]
    return f"was last in {format_version(earlier[-1])}" if earlier else f"came in {format_version(having[0])}"


def _absent_module(component: Component, command: CommandLine) -> Iterator[Problem]:
    package, catalogue = command.package, command.catalogue
    build, version = build_of(component, package), component.version(package)
    for module in catalogue.section("entry_modules", None).keys() & component.command:
        having = catalogue.releases_with("entry_modules", module)
        if set(having).isdisjoint(build.releases):
            serve = "`vllm serve`" if component.role is Role.ENGINE else "a release that has it"
            yield Problem(
                summary=(
                    f"{catalogue.name(version)} cannot be started as {module}, which {_when(having, version)}, so it "
                    "exits at once."
                ),
                fix=f"Start it with {serve}.",
                certainty=predicted_if(build.known and not component.started),
                evidence=[component.origin.shows(module), *version_evidence(component, package)],
                key=module,
            )


class _Flags:
    """One component's flags, against the releases that it may be."""

    def __init__(self, component: Component, command: CommandLine) -> None:
        self._component, self._command = component, command
        self._version = component.version(command.package)
        self._build = build_of(component, command.package)
        self._release = command.catalogue.name(self._version)
        # Where the version is unknown, it is most likely a recent one.
        self._releases = self._build.releases if self._version else self._build.releases[-1:]
        # A wrapper, such as Dynamo's, has flags of its own.
        self._wrapped = any(word.startswith("dynamo.") for word in component.command)

    def refusal(self, flag: Setting) -> Problem | None:
        command, on_command_line = self._command, self._as_written(flag)
        written = (on_command_line or flag.name).partition(".")[0]
        name = written.replace("_", "-")
        if name.startswith("-") or not name.isascii():
            return None
        if name != written and command.package != "vllm" and not self._wrapped and command.matches(name, None):
            return self._problem(flag, written, "has no flag --{}", f"Write --{name}.", sure=True)
        matches = [command.matches(name, release) for release in self._releases]
        # Without the written form, the name is the usual one, and may stand for any of its aliases.
        if not on_command_line and any(command.synonyms(name) & command.flags(each).keys() for each in self._releases):
            return None
        if any(len(each) == 1 for each in matches) or not command.flags(self._releases[-1]):
            return None
        if having := command.releases_with(name):
            return self._in_other_releases(flag, name, having, bool(on_command_line))
        if self._component.started:
            return None
        if all(matches) and not self._wrapped:
            meant = listing([f"--{each}" for each in matches[-1]], 4)
            fix = f"Write it in full: it is the start of {meant}."
            return self._problem(flag, name, "cannot tell what --{} is short for", fix, self._build.known)
        return self._in_no_release(flag, name, bool(on_command_line))

    def _as_written(self, flag: Setting) -> str | None:
        """Without `--`. None for a key of a config file, a value of a chart or an argument in Python."""
        words = (word.partition("=")[0] for word in self._component.command)
        same = (word for word in words if word.replace("_", "-") in (f"--{flag.name}", f"--no-{flag.name}"))
        written = flag.label if flag.label.startswith("-") else next(same, None)
        return written.removeprefix("--") if written else None

    def _in_other_releases(self, flag: Setting, name: str, having: list[Version], typed: bool) -> Problem | None:
        catalogue = self._command.catalogue
        too_new = bool(self._version and having[0] > self._version)
        # The name may be the wrapper's own, or an argument that Python callers had before it was a flag.
        if too_new and (self._wrapped or not (typed or self._component.command)):
            return None
        if not self._version and (self._component.started or not _takes_newest(self._component, catalogue.package)):
            return None
        successors = catalogue.section("successors", self._releases[-1]).get(name)
        aliases = sorted(self._command.synonyms(name) & self._command.flags(self._releases[-1]).keys())
        if aliases := [f"--{each}" for each in aliases if not each.startswith("-")]:
            fix = f"Write {aliases[0]}."
        elif too_new:
            fix = f"Upgrade to {catalogue.name(having[0])}, or remove {flag.title}."
        elif successors:
            fix = f"Replace {flag.title} with {' '.join(successors)}."
        else:
            fix = f"Remove {flag.title}."
        refuses = f"does not accept --{{}}, which {_when(having, self._version)}"
        subject = "" if self._version else f"The newest {catalogue.title}"
        return self._problem(flag, name, refuses, fix, self._build.known, subject)

    def _in_no_release(self, flag: Setting, name: str, typed: bool) -> Problem | None:
        command, component = self._command, self._component
        known = command.spellings(self._releases[-1])
        if not self._build.exact and command.matches(name, None):
            return None
        if name.startswith("no-") and name.removeprefix("no-") in known:
            return self._problem(flag, name, "has no flag --{}", f"Remove {flag.title}.", self._build.known)
        if meant := _misspelling_of(name, command, self._releases[-1]):
            # Real flags also differ by one letter in a short word (fp4, fp8), so an unknown release may have this.
            in_a_word = all(len(word) > 3 for word in set(meant.split("-")) - set(name.split("-")))
            sure = self._build.exact or (not self._version and in_a_word)
            return self._problem(flag, name, "has no flag --{}", f"Did you mean --{meant}?", sure)
        if not typed or self._wrapped or _has_plugins(component, command.package):
            return None
        close = _closest(name, command, self._releases[-1], 0.75)
        fix = f"Did you mean --{close}?" if close else "Remove it, or use a build that has it."
        if self._build.exact and self._cannot_be_added(name):
            return self._problem(flag, name, "has no flag --{}", fix, sure=True)
        return self._problem(flag, name, "has no flag --{} unless a plug-in or a fork adds it", fix, sure=False)

    def _cannot_be_added(self, name: str) -> bool:
        """A plug-in can be installed in ways that leave no trace here, but not into upstream's image as it is."""
        component, image = self._component, self._component.container.image
        # `sglang serve` also starts diffusion models, which have other flags.
        if "sglang serve" in " ".join(component.command) or (image and not is_upstream_image(image.value)):
            return False
        of_other_engine = any(name in CommandLine(each).flags(None) for each in ("vllm", "sglang"))
        untouched = self._command.package == "lmcache" or (image and not component.installs)
        return bool(untouched or of_other_engine or _closest(name, self._command, self._releases[-1], 0.85))

    def _problem(self, flag: Setting, name: str, fault: str, fix: str, sure: bool, subject: str = "") -> Problem:
        return Problem(
            summary=f"{subject or self._release} {fault.format(name)}, so it exits at once.",
            fix=fix,
            certainty=predicted_if(sure and not self._component.started),
            evidence=[flag.evidence, *version_evidence(self._component, self._command.package)],
            key=name,
        )


@lru_cache(maxsize=1024)
def _closest(name: str, command: CommandLine, release: Version, cutoff: float) -> str | None:
    return next(iter(get_close_matches(name, command.spellings(release), 1, cutoff)), None)


def _misspelling_of(name: str, command: CommandLine, release: Version) -> str | None:
    """The flag that it differs from by a slip of the hand: one letter, or two neighbours, in a long name."""
    if len(name) < 10:
        return None
    if candidate := _closest(name.lower(), command, release, 0.85):
        changes = [each for each in SequenceMatcher(None, name.lower(), candidate).get_opcodes() if each[0] != "equal"]
        letters = sum(max(end - start, other_end - other_start) for _, start, end, other_start, other_end in changes)
        if letters <= 1 or (letters == 2 and sorted(name.lower()) == sorted(candidate)):
            return candidate
    return None


def _takes_newest(component: Component, package: str) -> bool:
    """Whether its next pull or install brings the newest release."""
    if image := component.container.image:
        return is_upstream_image(image.value) and split_image(image.value)[1] in ("", "latest", "nightly", "dev")
    return any(each.package == package for each in component.installs)


def _has_plugins(component: Component, package: str) -> bool:
    """vllm-ascend, vllm-omni and their like add flags."""
    installed = {*component.versions, *(each.package for each in component.installs)} - {package}
    named = any(package in each or each == REQUIREMENTS_FILE for each in installed)
    return named or bool(component.variable("VLLM_PLUGINS"))


def _required_by_mp_server(component: Component) -> Iterator[Problem]:
    given = {flag.name for flag in component.flags}
    missing = [
        f"--{name}" for name in ("l1-size-gb", "eviction-policy") if not any(name.startswith(each) for each in given)
    ]
    if component.flags_complete and missing and not given & {"l1-manager", "help", "h"}:
        sure = within(component.version("lmcache"), "0.4.3") and build_of(component, "lmcache").exact
        yield Problem(
            summary=f"The MP server requires {listing(missing)}, and exits at once without.",
            fix="Pass --l1-size-gb with the tier's size in GiB, and --eviction-policy LRU.",
            certainty=predicted_if(sure and not component.started),
            evidence=[component.origin.shows(" ".join(component.command))],
            key="required",
        )


def _removed_from_dynamo(component: Component, scene: Scene) -> Iterator[Problem]:
    if "dynamo.vllm" not in component.command or not within(component.version("ai-dynamo"), "1.0"):
        return
    mode = component.flag("disaggregation-mode")
    prefills = mode if mode and mode.value == "prefill" else component.switched_on("is-prefill-worker")
    if setting := component.declared_flag("connector") or component.variable("DYN_CONNECTOR"):
        summary = f"From 1.0 Dynamo's vLLM worker refuses {setting.title}"
        connector = _DYNAMO_CONNECTORS.get(setting.value.lower())
        fix = f"Remove {setting.title}."
        if setting.value.lower() not in ("none", "null"):
            fix = f"Replace {setting.title} with {_transfer_flag(connector) if connector else f'--{TRANSFER_FLAG}'}."
    elif (setting := prefills) and scene.engine(component).transfer == {}:
        summary = f"From 1.0 Dynamo has no default connector, and refuses a prefill worker without --{TRANSFER_FLAG}"
        fix = f"Pass {_transfer_flag('NixlConnector')} to the prefill and the decode workers."
    else:
        return
    yield Problem(
        summary=f"{summary}, so it exits at once.",
        fix=fix,
        certainty=predicted_if(not any(each.ready for each in component.instances)),
        evidence=[setting.evidence, *version_evidence(component, "ai-dynamo")],
        key="dynamo-connector",
    )


def _transfer_flag(connector: str) -> str:
    return f"""--{TRANSFER_FLAG} '{{"kv_connector":"{connector}","kv_role":"kv_both"}}'"""
