"""What can be said of an error that no signature knows: what its kind means, and whose code raised it."""

import re
from collections.abc import Iterator

from msgspec import Struct

from kvdoctor.analysis.error_kinds import Kind, kind_of
from kvdoctor.analysis.features import Switch, possibly_on, spelled, switched_on
from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Evidence, LogEvent, Setting
from kvdoctor.model.units import listing
from kvdoctor.products.base import Feature

_MOST_NAMED = 4
_SHORTEST_VALUE = 4
_UNPATCHED = "If it recurs on the newest release, report it upstream."


class Interpretation(Struct, frozen=True):
    """Whole sentences. Each part is empty where nothing can be said."""

    meaning: str
    fix: str
    evidence: list[Evidence]


_NOTHING = Interpretation("", "", [])


def interpret(event: LogEvent, component: Component, scene: Scene, logged_before: str = "") -> Interpretation:
    message = f"{event.fields.get('message', event.text)} {logged_before}".rstrip()
    logger = re.findall(r"\b(?:lmcache|vllm|sglang)(?:\.\w+){2,}", event.text)
    modules = [*(event.traceback.modules if event.traceback else ()), *logger]
    kind = kind_of(message, modules) or Kind("", "")
    parts = [
        Interpretation(kind.meaning, kind.fix, []),
        _named_setting(message, component),
        _source(message, modules, component, scene, has_cause=bool(kind.fix)),
    ]
    return Interpretation(
        " ".join(part.meaning for part in parts if part.meaning),
        " ".join(part.fix for part in (parts[:1] if kind.fix else parts) if part.fix),
        [evidence for part in parts for evidence in part.evidence],
    )


def suspects(component: Component, scene: Scene) -> Interpretation:
    """For a crash in native code, which leaves no frames to go by."""
    return _blamed(None, [each for each in switched_on(component, scene) if not each.feature.usual][:_MOST_NAMED])


def settings_named_in(message: str, component: Component) -> Iterator[Setting]:
    """The settings whose path or address is in the message."""
    for setting in (*component.flags, *component.env, *(component.config or ()), *component.mooncake_config):
        place = setting.value.rpartition("://")[2].rstrip("/")
        is_place = len(place) >= _SHORTEST_VALUE and re.search(r"^/|\w\.\w+\.|:\d+$", place)
        if is_place and setting.name != "model" and re.search(rf"(?<![\w.]){re.escape(place)}(?![\w.])", message):
            yield setting


def _named_setting(message: str, component: Component) -> Interpretation:
    """The setting whose path or address is in the message, or else the flag whose name is, in any spelling."""
    for setting in settings_named_in(message, component):
        return Interpretation(f"{setting.title} is where {setting.value} comes from.", "", [setting.evidence])
    words = f" {re.sub(r'[^a-z0-9]+', ' ', message.lower())} "
    for flag in component.flags:
        if "-" in flag.name and flag.known and f" {flag.name.replace('-', ' ')} " in words:
            fix = f"Try another {flag.title}, or its default."
            return Interpretation(f"It concerns {spelled(flag)}.", fix, [flag.evidence])
    return _NOTHING


def _source(message: str, modules: list[str], component: Component, scene: Scene, has_cause: bool) -> Interpretation:
    """A feature that the message names decides, then the innermost frame. An optional one goes before a usual one."""
    switches = switched_on(component, scene)
    named = [each for each in switches if each.feature.words and re.search(each.feature.words, message, re.IGNORECASE)]
    if named:
        fix = f"Restart without {named[0].name} to confirm it. {_UNPATCHED}"
        return Interpretation(f"It concerns {named[0]}.", fix, [named[0].setting.evidence])
    inside = [each for module in reversed(modules) for each in switches if re.search(each.feature.code, module)]
    raised = next((each for each in inside if not each.feature.usual), inside[0] if inside else None)
    if not raised and (feature := _unseen_feature(modules, component)):
        return Interpretation(f"It comes from the code of {feature.title}.", "", [])
    others = [each for each in switches if not each.feature.usual and (not raised or each.setting != raised.setting)]
    return _blamed(raised, others[:_MOST_NAMED] if modules and not has_cause else [])


def _unseen_feature(modules: list[str], component: Component) -> Feature | None:
    features = possibly_on(component)
    return next((each for module in reversed(modules) for each in features if re.search(each.code, module)), None)


def _blamed(raised: Switch | None, others: list[Switch]) -> Interpretation:
    beside = listing([str(each) for each in others], _MOST_NAMED)
    if raised and not (raised.feature.usual and others):
        also = f" It runs together with {beside}." if others else ""
        fix = f"Restart without {raised.name} to confirm it. {_UNPATCHED}"
        return Interpretation(f"It comes from the code of {raised}.{also}", fix, [raised.setting.evidence])
    if not others:
        return _NOTHING
    where = f"It comes from the code of {raised}, here combined with" if raised else "The process runs with"
    names = listing([each.name for each in others], _MOST_NAMED)
    fix = f"Restart without {names}{', one at a time,' if len(others) > 1 else ''} to confirm it. {_UNPATCHED}"
    return Interpretation(f"{where} {beside}.", fix, [each.setting.evidence for each in others])
