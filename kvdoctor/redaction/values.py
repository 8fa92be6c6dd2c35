"""The values of variables, flags and config entries, judged by their names and, inside JSON, by their keys."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.model import Component, Setting
from kvdoctor.redaction.free_text import mask_of, replaced, scrub, secrets_in
from kvdoctor.redaction.names import is_empty, is_harmless, is_plain, is_secret_name, words_of
from kvdoctor.redaction.salts import shown_salt


class Judged(Struct):
    kept: str = ""
    """For the checks: without its secrets."""
    listed: str = ""
    """For a listing or a bundle: also without what is not plainly harmless."""
    secrets: dict[str, str] = {}
    """What was taken out of `kept`, and what stands for each."""
    unknown: list[tuple[str, str]] = []
    """The name and value of whatever else was taken out of `listed`."""


@lru_cache(maxsize=8192)
def judged(name: str, value: str) -> Judged:
    result = Judged()
    tree = _parsed(value)
    if tree is None:
        result.kept, result.listed = _judge_text(name, value, result)
    else:
        kept, listed = _judge_tree(name, tree, result)
        result.kept, result.listed = (
            value if each == tree else json.dumps(each, ensure_ascii=False) for each in (kept, listed)
        )
    return result


def judged_command(words: list[str]) -> Judged:
    """`kept` holds the words, each ended by a NUL. A value is judged by the flag before it."""
    result, flag, taken = Judged(), "", 0
    for word in words:
        name, equals, value = word.partition("=")
        if word.startswith("-"):
            flag, taken = name if word.startswith("--") else "", len(equals)
        if equals and name.replace("-", "_").replace(".", "_").isidentifier() and not (flag and not taken):
            start, each = name + equals, judged(name.lstrip("-"), value)
        elif flag and not word.startswith("-") and (not taken or is_secret_name(flag)):
            start, each, taken = "", judged(flag.lstrip("-"), word), taken + 1
        else:
            start, each = "", Judged(listed=scrub(word))
        result.kept += f"{start}{each.listed}\0"
        result.secrets |= each.secrets
    line = " ".join(words)
    result.secrets |= {line[start:end]: stand_in for start, end, stand_in in secrets_in(line)}
    return result


def settings_of(component: Component) -> Iterator[Setting]:
    yield from component.env
    yield from component.flags
    yield from component.config or []
    yield from component.mooncake_config
    yield from component.scaled_by
    yield from component.reported_flags.values()
    yield from component.reported_config.values()
    yield from (each.setting for each in component.dropped)
    if component.owner:
        yield from settings_of(component.owner)


def with_settings(component: Component, changed: Callable[[Setting], Setting]) -> Component:
    """A copy in which each of its own settings is changed."""
    return replace(
        component,
        env=[*map(changed, component.env)],
        flags=[*map(changed, component.flags)],
        config=component.config and [*map(changed, component.config)],
        mooncake_config=[*map(changed, component.mooncake_config)],
        scaled_by=[*map(changed, component.scaled_by)],
        reported_flags={name: changed(each) for name, each in component.reported_flags.items()},
        reported_config={name: changed(each) for name, each in component.reported_config.items()},
        dropped=[replace(each, setting=changed(each.setting)) for each in component.dropped],
    )


def _parsed(value: str) -> Any:
    if not value.lstrip().startswith(("{", "[")) or value.count("{") + value.count("[") > 200:
        return None
    try:
        return json.loads(value)
    except ValueError:
        return None


def _judge_text(name: str, value: str, result: Judged) -> tuple[str, str]:
    if is_empty(value):
        return value, value
    if is_secret_name(name):
        result.secrets |= {part: mask_of(part) for part in (value, *value.replace(",", " ").split())}
        return mask_of(value), mask_of(value)
    if words_of(name)[-1:] == ("salt",):
        result.secrets[value] = shown_salt(value)
        return shown_salt(value), shown_salt(value)
    found = [] if is_plain(value) else list(secrets_in(value))
    result.secrets |= {value[start:end]: stand_in for start, end, stand_in in found}
    kept = replaced(value, found)
    if is_harmless(name, kept):
        return kept, kept
    result.unknown.append((name, kept))
    return kept, mask_of(kept)


def _judge_tree(name: str, tree: Any, result: Judged) -> tuple[Any, Any]:
    if isinstance(tree, dict):
        # All that stands under `credentials` is secret, whatever its own key.
        pairs = {key: _judge_tree(name if is_secret_name(name) else key, item, result) for key, item in tree.items()}
        return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}
    if isinstance(tree, list):
        items = [_judge_tree(name, item, result) for item in tree]
        return [pair[0] for pair in items], [pair[1] for pair in items]
    if isinstance(tree, str):
        inner = judged(name, tree)
        result.secrets |= inner.secrets
        result.unknown += inner.unknown
        return inner.kept, inner.listed
    if is_secret_name(name) and not is_empty(str(tree)):
        return _judge_text(name, str(tree), result)
    return tree, tree
