"""What keeps a prompt from reusing an earlier one: short or movable changes with shared text after them."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate, compress, count
from operator import eq

from msgspec import Struct

from kvdoctor.model.traffic import Cause
from kvdoctor.traffic.prompts import TOKENS, TOOLS, Prompt

SMALLEST_GAIN = 256
"""Bytes. Changes that stand closer together than this count as one."""
_ANCHOR = 48
_SHORT_CHANGE = 320
_SHARED_PER_CHANGED = 4
"""Retrieved passages are about as long as what follows them. A field in a template is far shorter."""
_MOST_CHANGES = 12
_CONTEXT = 40
_LONGEST_REORDERING = 256 * 1024
_INSTRUCTIONS = ("system", "developer", TOOLS)

_SEPARATORS = bytes.maketrans(b"{}[],\n\t", b" " * 7)
_JSON_KEY = re.compile(rb"""["']\s*:""")
_TOOL_NAME = re.compile(rb'"name": ?"([^"]*)",\s*"(?:description|parameters)"')
_MONTH = rb"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_SORTS = (
    (Cause.ID, re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)),
    (
        Cause.CLOCK,
        re.compile(
            rb"\d{4}[-/.]\d\d?[-/.]\d\d?T?|\b\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m\b)?"
            rb"|\b[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b|\b20\d{6}[T_-]?\d{4,6}Z?\b|\b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b"
            rb"|\b" + _MONTH + rb" \d\d?(?:st|nd|rd|th)?\b|\b\d\d? " + _MONTH + rb",? \d{4}",
            re.IGNORECASE,
        ),
    ),
    (Cause.ID, re.compile(rb"\b(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{6,}|\b\d{8,}\b")),
    (Cause.COUNTER, re.compile(rb"\d+(?:\.\d+)?")),
)


class Difference(Struct):
    causes: list[Cause]
    """The first names it."""
    position: int
    shared: list[tuple[int, int]]
    """The stretches after it that the earlier prompt has too."""

    def gain(self, already_hit: int) -> int:
        return sum(max(0, end - max(start, already_hit)) for start, end in self.shared)


class _Edit(Struct):
    """`new[start:end]` stands where the earlier prompt has `old[old_start:old_end]`, and `shared` bytes follow."""

    start: int
    end: int
    old_start: int
    old_end: int
    shared: int
    cause: Cause | None = None
    """Where the way it was found tells."""

    @property
    def is_reordering(self) -> bool:
        return self.cause in (Cause.TOOL_ORDER, Cause.KEY_ORDER, Cause.PASSAGE_ORDER)

    @property
    def size(self) -> int:
        return max(self.end - self.start, self.old_end - self.old_start)


def differences(new: Prompt, old: Prompt, continues: bool, is_common: Callable[[bytes], bool]) -> list[Difference]:
    """In order, up to the first that is simply new content. `is_common` tells text that most requests have."""
    found: list[Difference] = []
    for group in _grouped(_edits(new, old, continues)):
        shared = [(edit.start if edit.is_reordering else edit.end, edit.end + edit.shared) for edit in group]
        difference = Difference([], group[0].start, shared)
        if difference.gain(0) < SMALLEST_GAIN:
            break
        changed = sum(edit.size for edit in group if not edit.is_reordering)
        difference.causes = _ranked({cause for edit in group for cause in _causes(edit, new, old, continues)}, changed)
        if not continues and not _is_in_template(difference, changed, new, is_common):
            break
        found.append(difference)
    return found


def _ranked(causes: set[Cause], changed: int) -> list[Cause]:
    for cause in (Cause.HISTORY_REWRITTEN, Cause.HISTORY_DROPPED, Cause.TOOL_SET):
        if cause in causes:
            return [cause]
    if Cause.TEXT in causes and changed > _SHORT_CHANGE:
        return [Cause.TEXT]
    return sorted(causes, key=lambda cause: (cause is Cause.TEXT, list(Cause).index(cause)))


def _is_in_template(difference: Difference, changed: int, new: Prompt, is_common: Callable[[bytes], bool]) -> bool:
    """Between two conversations, only a field in a template is a change. The rest is what their users said."""
    part = new.part_at(difference.position)
    if difference.gain(0) < _SHARED_PER_CHANGED * changed or "assistant" in new.roles[: part + 1]:
        return False
    if Cause.TEXT not in difference.causes:
        return True
    if changed <= _SHORT_CHANGE and (new.roles[part] in _INSTRUCTIONS or difference.causes[0] is not Cause.TEXT):
        return True
    after = difference.shared[-1][0]
    return is_common(new.data[after : after + SMALLEST_GAIN // 2])


def continues_conversation(new: Prompt, old: Prompt) -> bool:
    """Whether it is a later turn of the same conversation: it has the other's last message, and goes on."""
    if len(old.roles) == 1 and len(new.roles) == 1:
        ending = old.data[-2 * _ANCHOR :]
        return ending in new.data and not new.data.endswith(ending[-_ANCHOR // 2 :])
    if "assistant" not in new.roles:
        return False
    last_answer = len(new.roles) - 1 - new.roles[::-1].index("assistant")
    question, earlier = old.part(len(old.roles) - 1), (new.part(part) for part in reversed(range(last_answer)))
    if question not in earlier:
        return False
    # Many conversations have a "continue", so a short message counts only with the one before it.
    return len(question) >= 2 * _ANCHOR or len(old.roles) < 3 or old.part(len(old.roles) - 2) in new.data


def _grouped(edits: Iterator[_Edit]) -> Iterator[list[_Edit]]:
    group: list[_Edit] = []
    for edit in edits:
        group.append(edit)
        if edit.shared >= SMALLEST_GAIN or edit.is_reordering:
            yield group
            group = []
    if group:
        yield group


def _edits(new: Prompt, old: Prompt, continues: bool) -> Iterator[_Edit]:
    start = old_start = _common(new.data, 0, old.data, 0)
    for _ in range(_MOST_CHANGES):
        if start >= len(new.data) or old_start >= len(old.data):
            return
        edit = _other_tools(new, start, old) if continues else None
        edit = edit or _reordering(new, start, old, old_start) or _replacement(new, start, old, old_start)
        if not edit:
            return
        edit.shared = _common(new.data, edit.end, old.data, edit.old_end)
        yield edit
        start, old_start = edit.end + edit.shared, edit.old_end + edit.shared


def _common(first: bytes, at: int, second: bytes, second_at: int) -> int:
    """The length of the text that is the same in both from these positions."""
    length, step, most = 0, 4096, min(len(first) - at, len(second) - second_at)
    while step:
        end = length + step
        if end <= most and first[at + length : at + end] == second[second_at + length : second_at + end]:
            length = end
        else:
            step //= 2
    return length


def _other_tools(new: Prompt, start: int, old: Prompt) -> _Edit | None:
    if new.roles[new.part_at(start)] != TOOLS or old.roles[0] != TOOLS:
        return None
    if set(_TOOL_NAME.findall(new.part(0))) == set(_TOOL_NAME.findall(old.part(0))):
        return None
    return _Edit(start, new.end(0), start, old.end(0), 0, Cause.TOOL_SET)


def _reordering(new: Prompt, start: int, old: Prompt, old_start: int) -> _Edit | None:
    """The longest stretch of this part that has the same words as the other prompt's, in another order."""
    part = new.part_at(start)
    if new.roles[part] == TOKENS:
        return None
    back = len(new.data[max(0, start - _ANCHOR) : start].translate(_SEPARATORS).rpartition(b" ")[2])
    back = min(back, old_start)
    size = back + min(new.end(part) - start, old.end(old.part_at(old_start)) - old_start, _LONGEST_REORDERING)
    ours, theirs = new.data[start - back :][:size], old.data[old_start - back :][:size]
    words, old_words = (text.translate(_SEPARATORS).split(b" ") for text in (ours, theirs))
    same = map(eq, accumulate(map(hash, words)), accumulate(map(hash, old_words)))
    words_moved = max(compress(count(1), same), default=0)
    length = sum(map(len, words[:words_moved])) + words_moved - 1
    if length <= back + 8 or words[:words_moved] == old_words[:words_moved]:
        return None
    end, old_end = start - back + length, old_start - back + length
    names = _TOOL_NAME.findall(new.data, new.starts[part], end)
    old_names = _TOOL_NAME.findall(old.data, old.starts[old.part_at(old_start)], old_end)
    if names != old_names:
        cause = Cause.TOOL_ORDER
    elif _JSON_KEY.search(ours, 0, back + _ANCHOR) and _JSON_KEY.search(theirs, 0, back + _ANCHOR):
        cause = Cause.KEY_ORDER
    else:
        cause = Cause.PASSAGE_ORDER
    return _Edit(start, end, old_start, old_end, 0, cause)


def _replacement(new: Prompt, start: int, old: Prompt, old_start: int) -> _Edit | None:
    """Up to the nearest place from which the two agree again."""
    part, old_part = new.part_at(start), old.part_at(old_start)
    # Messages may open alike, so one that has moved up whole is looked for first.
    if len(message := new.part(part)) >= _ANCHOR and (moved := old.data.find(message, old.end(old_part))) >= 0:
        return _Edit(start, start, old_start, moved + start - new.starts[part], 0)
    for position in sorted({*_probes(start, len(new.data)), *new.starts[part + 1 : part + 9]}):
        anchor = new.data[position : position + _ANCHOR]
        if len(anchor) == _ANCHOR and (found := old.data.find(anchor, old_start)) >= 0:
            back = _common(new.data[start:position][::-1], 0, old.data[old_start:found][::-1], 0)
            return _Edit(start, position - back, old_start, found - back, 0)
    return None


def _probes(start: int, end: int) -> Iterator[int]:
    skip = 0
    while start + skip < end:
        yield start + skip
        skip += max(16, skip // 2)


def _causes(edit: _Edit, new: Prompt, old: Prompt, continues: bool) -> list[Cause]:
    if edit.cause:
        return [edit.cause]
    role = new.roles[new.part_at(edit.start)]
    added, removed = edit.end - edit.start, edit.old_end - edit.old_start
    lost = old.part_at(edit.old_end) - old.part_at(edit.old_start) - (new.part_at(edit.end) - new.part_at(edit.start))
    if continues and (lost > 0 or (len(new.roles) == 1 and removed > added + _ANCHOR)):
        return [Cause.HISTORY_DROPPED if added < _ANCHOR else Cause.HISTORY_REWRITTEN]
    causes = [Cause.TEXT]
    if role != TOKENS and max(added, removed) <= _SHORT_CHANGE:
        back = min(_CONTEXT, edit.start, edit.old_start)
        ahead = min(_CONTEXT, edit.shared)
        ours, theirs = (
            new.data[edit.start - back : edit.end + ahead],
            old.data[edit.old_start - back : edit.old_end + ahead],
        )
        causes = _sorts_of_text(ours, theirs)
    if continues and Cause.TEXT in causes and role in ("user", "assistant", "tool"):
        return [Cause.HISTORY_REWRITTEN]
    return causes


def _sorts_of_text(ours: bytes, theirs: bytes) -> list[Cause]:
    causes = []
    for cause, pattern in _SORTS:
        if pattern.findall(ours) != pattern.findall(theirs):
            causes.append(cause)
        ours, theirs = pattern.sub(b"#", ours), pattern.sub(b"#", theirs)
    return causes if causes and ours == theirs else [*causes, Cause.TEXT]
