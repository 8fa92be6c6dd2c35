"""Keeping secrets from leaving.

`snapshots.redacted` takes them out of what is read. `Redactor` makes text safe to show: it also covers what never
was in a snapshot, such as an exception or a file's lines, and values that were kept for the checks alone.
"""

import re
from functools import cache, cached_property
from typing import TypeVar, cast

from msgspec.structs import replace

from kvdoctor.model import UNKNOWN, Change, Report, Setting, Snapshot
from kvdoctor.redaction.free_text import scrub
from kvdoctor.redaction.names import MASK, has_opaque_word, is_secret_name
from kvdoctor.redaction.rewriting import Replacer, rewritten
from kvdoctor.redaction.snapshots import known_secrets
from kvdoctor.redaction.values import judged, settings_of

__all__ = ["MASK", "Redactor", "is_secret_name", "listed", "printable"]

T = TypeVar("T")

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NAME_AND_VALUE = (
    "{}={}",
    "{}: {}",
    "--{} {}",
    "ENV {} {}",
    "'{}': '{}'",
    '"{}": "{}"',
    '"{}":"{}"',
    "{}='{}'",
    '{}="{}"',
)


def printable(text: str) -> str:
    """One line that no terminal will act on."""
    one_line = text.replace(MASK + UNKNOWN, MASK).replace("\n", " ").replace("\t", " ").replace(UNKNOWN, "?")
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], one_line)


def listed(setting: Setting) -> Setting:
    """As a listing or a bundle holds it: its value is masked unless it is plainly harmless."""
    return replace(setting, value=judged(setting.name, setting.value).listed)


class Redactor:
    def __init__(self, snapshot: Snapshot | None = None) -> None:
        self._snapshot = snapshot or Snapshot()

    def mask(self, text: str) -> str:
        """Without its secrets, and otherwise unchanged."""
        return scrub(self._known(text))

    def text(self, text: str) -> str:
        """Safe to show."""
        return printable(self.mask(text))

    def line_of(self, lines: list[str], index: int) -> str:
        """One line of a file, safe to show."""
        from kvdoctor.redaction.file_lines import shown_line

        return printable(self._known(shown_line(lines, index, self._public)))

    def report(self, report: Report) -> Report:
        """A change that was worked out from a masked value would write the mask, so its fix is left to the user."""
        shown = self.redact(report)
        for finding in shown.findings:
            if any(MASK in change.value for change in finding.changes):
                finding.changes = []
        return shown

    def redact(self, value: T) -> T:
        """A copy of any struct, list or dict, with all of its text made safe to show."""
        # A change is never shown, and a remedy needs its values whole.
        return cast(T, rewritten(value, cache(self.text), {Change: lambda change: change}))

    def stored(self, value: T) -> T:
        """A copy without its secrets and otherwise the same, for a file that kvdoctor reads again."""
        return cast(T, rewritten(value, cache(self.mask), {}))

    @cached_property
    def _settings(self) -> set[tuple[str, str]]:
        return {(each.name, each.value) for component in self._snapshot.components for each in settings_of(component)}

    @cached_property
    def _public(self) -> set[str]:
        names = {component.name for component in self._snapshot.components}
        return names | {judged(name, value).listed for name, value in self._settings}

    @cached_property
    def _known(self) -> Replacer:
        """An unknown value is masked wherever it stands beside its name, and its random parts anywhere."""
        unknown = {each for name, value in self._settings for each in judged(name, value).unknown}
        texts = {value for _, value in unknown}
        for component in self._snapshot.components:
            texts |= {component.scenario, *(probe.target for probe in component.container.probes)}
        random = {part for text in texts for part in re.split(r"""[\s,;=/:"']+""", text) if has_opaque_word(part)}
        public = "\n".join(self._public) if random else ""
        beside_name = {
            form.format(spelling, value): form.format(spelling, MASK)
            for name, value in unknown
            for spelling in (name, name.replace("-", "_"))
            for form in _NAME_AND_VALUE
        }
        return Replacer(
            beside_name | {each: MASK for each in random if each not in public} | known_secrets(self._snapshot)
        )
