"""Taking the secrets out of a snapshot as it comes in, before any check, screen or bundle sees it."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from msgspec.structs import replace

from kvdoctor.model import UNKNOWN, Component, LogEvent, Origin, Reading, Resource, Scrape, Setting, Snapshot, Usage
from kvdoctor.redaction.free_text import replaced, secrets_in
from kvdoctor.redaction.names import MASK, has_opaque_word, is_empty
from kvdoctor.redaction.prompts import without_prompt
from kvdoctor.redaction.rewriting import Replacer, rewritten
from kvdoctor.redaction.salts import shown_salt
from kvdoctor.redaction.values import Judged, judged, judged_command, settings_of, with_settings

_SALT_LABEL = "cache_salt"
_SHORTEST_SECRET = 6  # Masking a shorter value wherever it occurs would garble ordinary words.


def redacted(snapshot: Snapshot, pause: Callable[[], None] = lambda: None) -> Snapshot:
    """A copy without secrets, prompts and cache salts. The sources keep their own objects between readings."""
    return _Redaction(snapshot, pause).of_snapshot(snapshot)


def known_secrets(snapshot: Snapshot) -> dict[str, str]:
    """What any part of the snapshot shows to be a secret, and what stands for it wherever else it occurs."""
    components = snapshot.components
    settings = {(each.name, each.value) for component in components for each in settings_of(component)}
    settings |= {(each.name, each.value) for file in snapshot.config_files for each in file.settings}
    known: dict[str, str] = {}
    for name, value in settings:
        known |= judged(name, value).secrets
    for component in components:
        known |= _command(tuple(component.command)).secrets
        known |= {salt: shown_salt(salt) for salt in _salts(component)}
    return {
        secret: stand_in
        for secret, stand_in in known.items()
        if len(secret) >= _SHORTEST_SECRET and secret != stand_in and UNKNOWN not in secret and secret not in MASK
    }


@lru_cache(maxsize=1024)
def _command(words: tuple[str, ...]) -> Judged:
    return judged_command(list(words))


@lru_cache(maxsize=8192)
def _scrubbed(text: str) -> str:
    """Remembered, since an agent sees the same lines in every cycle."""
    return replaced(text, list(secrets_in(text)))


def _salts(component: Component) -> set[str]:
    salts = {event.fields["salt"].strip("'\"") for event in component.events if "salt" in event.fields}
    for page in component.pages.values():
        for name in _salted_series(page[-1]) if page else ():
            salts |= {sample.labels.get(_SALT_LABEL, "") for sample in page[-1].series[name]}
    return salts


def _salted_series(scrape: Scrape) -> list[str]:
    if _SALT_LABEL not in scrape.label_names:
        return []
    return [name for name, samples in scrape.series.items() if any(_SALT_LABEL in each.labels for each in samples)]


class _Redaction:
    def __init__(self, snapshot: Snapshot, pause: Callable[[], None]) -> None:
        self._pause = pause
        known = known_secrets(snapshot)
        in_prose = Replacer(known)
        # A password such as `lmcache` must not change the names and addresses by which components are joined.
        self._in_values = Replacer({key: each for key, each in known.items() if not _could_be_a_name(key)})
        self._prose: Callable[[str], str] = cache(lambda text: _scrubbed(in_prose(without_prompt(text))))
        self._components: dict[int, Component] = {}
        self._settings: dict[tuple[str, str], str] = {}
        self._by_type: dict[type, Callable[[Any], Any]] = {Setting: self._setting, Origin: _same, Reading: _same}

    def of_snapshot(self, snapshot: Snapshot) -> Snapshot:
        return replace(
            snapshot,
            components=[self._component(each) for each in snapshot.components],
            config_files=[
                replace(each, settings=[*map(self._setting, each.settings)]) for each in snapshot.config_files
            ],
            gaps=self._all_text(snapshot.gaps),
            sources=rewritten(snapshot.sources, self._in_values, {}),
            findings=self._all_text(snapshot.findings),
        )

    def _all_text(self, value: Any) -> Any:
        return rewritten(value, self._prose, self._by_type)

    def _component(self, component: Component) -> Component:
        """Replicas share an owner, and so do their copies."""
        if id(component) not in self._components:
            self._pause()
            container, contact = component.container, component.contact
            words = _command(tuple(component.command)).kept.split("\0")[:-1]
            probes = [replace(each, target=self._prose(each.target)) for each in container.probes]
            self._components[id(component)] = replace(
                with_settings(component, self._setting),
                name=self._in_values(component.name),
                workload=self._in_values(component.workload),
                command=[*map(self._in_values, words)],
                scenario=_scrubbed(self._in_values(component.scenario)),
                owner=component.owner and self._component(component.owner),
                container=replace(container, probes=probes),
                contact=contact and replace(contact, detail=self._prose(contact.detail)),
                pages={name: [*map(_without_salts, page)] for name, page in component.pages.items()},
                events=[*map(self._event, component.events)],
                runs=self._all_text(component.runs),
                usage=[*map(self._usage, component.usage)],
            )
        return self._components[id(component)]

    def _setting(self, setting: Setting) -> Setting:
        key = (setting.name, setting.value)
        if key not in self._settings:
            self._settings[key] = self._in_values(judged(*key).kept)
        value = self._settings[key]
        return setting if value == setting.value else replace(setting, value=value)

    def _usage(self, usage: Usage) -> Usage:
        shown = shown_salt if usage.resource is Resource.TENANT_QUOTA else self._in_values
        return replace(usage, name=shown(usage.name))

    def _event(self, event: LogEvent) -> LogEvent:
        # A field is a part of the line, without the words before it that show it to be a secret.
        in_line = {event.text[start:end]: stand_in for start, end, stand_in in secrets_in(event.text)}
        fields = {name: self._field(name, in_line.get(text, text)) for name, text in event.fields.items()}
        return replace(
            event,
            text=self._prose(event.text),
            fields=fields,
            cleared_by=self._all_text(event.cleared_by),
        )

    def _field(self, name: str, text: str) -> str:
        if name == "salt":
            salt = text.strip("'\"")
            return text.replace(salt, shown_salt(salt))
        if is_empty(text) or " " not in text:
            return _scrubbed(self._in_values(text))
        return self._prose(text)


def _could_be_a_name(secret: str) -> bool:
    return secret == secret.lower() and bool(re.fullmatch(r"[\w.-]+", secret)) and not has_opaque_word(secret)


def _same(value: Any) -> Any:
    return value


def _without_salts(scrape: Scrape) -> Scrape:
    salted = {
        name: [
            replace(each, labels=each.labels | {_SALT_LABEL: shown_salt(each.labels[_SALT_LABEL])})
            if _SALT_LABEL in each.labels
            else each
            for each in scrape.series[name]
        ]
        for name in _salted_series(scrape)
    }
    return replace(scrape, series=scrape.series | salted) if salted else scrape
