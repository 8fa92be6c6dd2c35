"""LMCache settings that do not do what they say."""

import difflib
import re
from functools import lru_cache

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import release
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Severity
from kvdoctor.model.units import GIB, listing, parse_binary_size
from kvdoctor.model.versions import format_version, within
from kvdoctor.products.lmcache import catalog
from kvdoctor.products.lmcache.config import PREFIX, Entry, Layer, LMCacheConfig
from kvdoctor.products.lmcache.renamed_keys import FIRST_FORMAT, RETIRED, SUCCESSORS

# Kubernetes injects these for a Service whose name starts with lmcache.
_SERVICE_LINK = re.compile(r"(?:^|_)(?:service_(?:host|port)|port_\d+_(?:tcp|udp))(?:_|$)")


def _spelt_for(layer: Layer, key: str) -> str:
    return {Layer.ENVIRONMENT: PREFIX + key.upper(), Layer.CONNECTOR: f"lmcache.{key}"}.get(layer, key)


def _meant_key(entry: Entry, config: LMCacheConfig) -> str | None:
    written = entry.key.lower().replace("-", "_").removeprefix("lmcache_" if entry.key not in config.keys else "")
    if written == "local_device" and entry.setting.value == "cpu":
        return None  # The CPU tier is on by default.
    if written == "max_local_cache_size" and not any(
        "/" in each.setting.value for each in config.entries if each.key.startswith("local_d")
    ):
        return "max_local_cpu_size"
    known = catalog.dead_aliases(config.version).get(entry.key) or SUCCESSORS.get(written) or written
    if known in config.keys:
        return known
    return _closest_key(written, tuple(config.keys)) if entry.key not in catalog.config_keys(None) else None


@lru_cache(maxsize=256)
def _closest_key(written: str, keys: tuple[str, ...]) -> str | None:
    return next(iter(difflib.get_close_matches(written, keys, 1, 0.85)), None)


def _is_harmless(entry: Entry, config: LMCacheConfig) -> bool:
    encoder_cache = entry.key == "ec" or entry.key.startswith("ec_")
    injected = _SERVICE_LINK.search(entry.key) or (
        entry.key.endswith("port") and entry.setting.value.startswith("tcp://")
    )
    return bool(encoder_cache or injected or entry.key == "use_experimental")


@check(
    "setting-unknown",
    title="LMCache does not know a setting",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's variables or config file. LMCache's version sharpens it.",
    why=(
        "A misspelt variable is ignored without a word, and most old aliases are dropped although LMCache still "
        "lists them."
    ),
    remedy="Use the name that this version reads.",
    effects=(Effect.SETTING_IGNORED,),
)
def setting_unknown(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    if not config:
        return
    yield from _of_old_releases(config)
    unknown = [
        entry for entry in config.unrecognised if not _is_harmless(entry, config) and not entry.key.startswith("mp.")
    ]
    if config.predates_catalogue:
        # The keys of these releases are not known, but from 0.3.0 they are not those of the first format.
        unknown = [entry for entry in unknown if entry.key in FIRST_FORMAT and within(config.version, "0.3")]
    meant = {entry.setting.name: _meant_key(entry, config) for entry in unknown}
    newer = bool(config.version and config.version > catalog.NEWEST)
    # A name matters when something can be said of what it was meant to do, and nothing else does that already.
    lost = [
        entry
        for entry in unknown
        if ((key := meant[entry.setting.name]) and key not in config.values) or (not key and _of_other_release(entry))
    ]
    for group, severity in ((lost, None), ([entry for entry in unknown if entry not in lost], Severity.INFO)):
        if not group:
            continue
        renames = {
            entry: _spelt_for(entry.layer, key)
            for entry in group
            if group is lost and (key := meant[entry.setting.name])
        }
        advice = [f"rename {entry.setting.title} to {name}" for entry, name in renames.items()]
        advice += [_without_successor(entry) for entry in group if entry not in renames]
        yield Problem(
            summary=(
                f"{release(component)} does not read {listing([entry.setting.title for entry in group])}, so "
                f"{'it has' if len(group) == 1 else 'they have'} no effect."
            ),
            fix=_sentence(listing(advice)),
            certainty=Certainty.POSSIBLE if newer else Certainty.PREDICTED,
            evidence=[entry.setting.evidence for entry in group],
            severity=severity,
            key="" if group is lost else "unused",
            changes=[
                Change(Action.RENAME, entry.setting.name, name, entry.setting.origin) for entry, name in renames.items()
            ],
        )


def _of_old_releases(config: LMCacheConfig) -> Verdicts:
    """With no version to go by, the names that only old releases read."""
    last = {entry: key.until for entry in config.entries if (key := config.keys.get(entry.key)) and key.until}
    if last and not config.version:
        successors = {entry: catalog.dead_aliases(None).get(entry.key) or SUCCESSORS.get(entry.key) for entry in last}
        advice = [
            f"use {_spelt_for(entry.layer, key)} for {entry.setting.title}" if key else f"remove {entry.setting.title}"
            for entry, key in successors.items()
        ]
        yield Problem(
            summary=(
                f"No LMCache after {format_version(max(last.values()))} reads "
                f"{listing([entry.setting.title for entry in last])}."
            ),
            fix=f"On a later release, {listing(advice)}.",
            certainty=Certainty.POSSIBLE,
            evidence=[entry.setting.evidence for entry in last],
            key="retired",
        )


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _of_other_release(entry: Entry) -> bool:
    return entry.key in catalog.config_keys(None) and entry.key not in RETIRED


def _without_successor(entry: Entry) -> str:
    if not _of_other_release(entry):
        return f"remove {entry.setting.title}"
    key = catalog.config_keys(None)[entry.key]
    releases = f"{format_version(key.since)} " + (f"to {format_version(key.until)}" if key.until else "and later")
    return f"use LMCache {releases} for {entry.setting.title}"


@check(
    "setting-unparsable",
    title="A value parses to something else than was meant",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's variables or config file.",
    why=(
        "Sizes are bare numbers of GiB, and only `true` and `1` are true. A unit makes the value None or the "
        "default, and `yes` means false."
    ),
    remedy="Write sizes without a unit, booleans as true or false, and lists with commas and no brackets.",
    effects=(Effect.SETTING_IGNORED, Effect.CACHE_START_FAILS),
)
def setting_unparsable(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    if not config:
        return
    for entry in config.unparsable:
        setting, actual = entry.setting, config[entry.key]
        kind = config.keys[entry.key].kind if entry.key in config.keys else "json"
        corrected = _corrected(entry, kind)
        breaks = actual.setting is setting and entry.key in ("max_local_cpu_size", "chunk_size")
        outcome = (
            "becomes None"
            if actual.setting is setting
            else f"is discarded, and {actual.value if actual.known else 'the earlier value'} applies"
        )
        wanted = {"json": "valid JSON", "int": "a whole number", "float": "a bare number"}.get(
            kind, "a comma-separated list"
        )
        yield Problem(
            summary=(
                f"{setting.title}={setting.value} is not {wanted}, so it "
                f"{outcome}{', which breaks LMCache at start' if breaks else ''}."
            ),
            fix=(
                "Write "
                f"{corrected or wanted}{' (sizes are in GiB)' if kind == 'float' and 'size' in entry.key else ''}."
            ),
            certainty=Certainty.PREDICTED,
            evidence=[setting.evidence],
            severity=None if breaks else Severity.WARNING,
            key=entry.key,
            changes=[Change(Action.REPLACE_VALUE, setting.name, corrected, setting.origin)] if corrected else [],
        )
    for value in config.values.values():
        if value.layer is Layer.CONNECTOR and value.value is True and value.setting and not value.setting.enabled:
            yield Problem(
                summary=(
                    f'{value.title} is the string "{value.setting.value}", which {release(component)} does not '
                    "convert, so it counts as true."
                ),
                fix="Write true or false without quotes.",
                certainty=Certainty.PREDICTED,
                evidence=value.evidence,
                severity=Severity.WARNING
                if value.setting.value.lower() in ("false", "0", "no", "off")
                else Severity.INFO,
                key=value.key,
            )
    for entry in config.read_as_false:
        yield Problem(
            summary=(
                f"{entry.setting.title}={entry.setting.value} is read as false: LMCache takes only true and 1 as true."
            ),
            fix="Write true.",
            certainty=Certainty.PREDICTED,
            evidence=[entry.setting.evidence],
            severity=Severity.WARNING,
            key=entry.key,
            changes=[Change(Action.REPLACE_VALUE, entry.setting.name, "true", entry.setting.origin)],
        )


def _corrected(entry: Entry, kind: str) -> str:
    text = entry.setting.value
    if kind.endswith("_list") and text.startswith("["):
        return text.strip("[]").replace(" ", "")
    size = parse_binary_size(text)
    if not size or "size" not in entry.key or entry.key == "chunk_size":
        return ""
    return f"{size / GIB:g}" if kind == "float" else str(size) if kind == "int" else ""
