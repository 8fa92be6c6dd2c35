"""kvdoctor.toml: defaults for options, thresholds and suppressions. An unknown key is an error."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec
import tomli

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Suppression, Thresholds

FORMAT = 1
_TABLES: dict[str, tuple[str, Any]] = {
    "thresholds": ("thresholds", Thresholds),
    "suppress": ("suppressions", tuple[Suppression, ...]),
}
_SAFE_IN_ANY_FOLDER = frozenset(
    {
        "allow-empty",
        "cap",
        "exclude",
        "fail-on",
        "format",
        "horizon",
        "interval",
        "limit",
        "lmcache-version",
        "max-pods",
        "max-series",
        "readonly",
        "refresh",
        "set",
        "signatures",
        "startup-grace",
        "theme",
        "timeout",
        "vllm-version",
        "wait",
        "window",
        "workload",
    }
)
"""These shape a verdict or its display. A new option is ignored in a file that was merely found until it is listed."""


def apply_settings_file(context: click.Context, path: str, chosen: bool) -> None:
    """A file that the user has not `chosen` may have come with a cloned repository."""
    entries = _read(path)
    tables = context.meta["kvdoctor.tables"] = {}
    for key, (field, kind) in _TABLES.items():
        if key in entries:
            try:
                tables[field] = msgspec.convert(entries.pop(key), kind)
            except msgspec.ValidationError as error:
                raise KvdoctorError(f"{path}: in {key}: {error}") from None
    defaults = context.default_map = {}
    options = list(_settable_options(context, context.command, ())) if entries else []
    ignored = []
    for key, value in entries.items():
        matching = [(names, option) for names, option in options if _key(option) == key.replace("_", "-")]
        if not matching:
            close = difflib.get_close_matches(key, [*_TABLES, *(_key(option) for _, option in options)], 1)
            raise KvdoctorError(f"{path}: unknown key {key!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        if not chosen and key.replace("_", "-") not in _SAFE_IN_ANY_FOLDER and (key, value) != ("follow", False):
            ignored.append(key)
            continue
        for names, option in matching:
            table = defaults
            for name in names:
                table = table.setdefault(name, {})
            table[option.name or ""] = _default(value, option, f"{path}: {key}")
    if ignored:
        context.meta["kvdoctor.ignored"] = ignored
        click.echo(
            f"{path}: ignoring {', '.join(ignored)}. A file that is merely in the current folder does not decide what "
            f"kvdoctor contacts or changes. If you trust it, use `kvdoctor --config {path}` or KVDOCTOR_CONFIG.",
            err=True,
        )


def _read(path: str) -> dict[str, Any]:
    try:
        entries = tomli.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise KvdoctorError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise KvdoctorError(f"{path}: not valid TOML: {error}") from None
    if (version := entries.pop("version", FORMAT)) != FORMAT:
        raise KvdoctorError(f"{path}: its version is {version!r}, and this kvdoctor reads version {FORMAT}")
    return entries


def _default(value: Any, option: click.Option, where: str) -> Any:
    values = value if isinstance(value, list) else [value]
    if (isinstance(value, list) and not option.multiple) or not all(
        isinstance(each, str | int | float) for each in values
    ):
        raise KvdoctorError(f"{where}: expected {'a list of values' if option.multiple else 'one value'}")
    texts = [each if isinstance(each, bool) and option.is_flag else str(each) for each in values]
    return texts if option.multiple else texts[0]


def _key(option: click.Option) -> str:
    return next(name for name in option.opts if name.startswith("--")).removeprefix("--")


def _settable_options(
    context: click.Context, command: click.Command, names: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], click.Option]]:
    if names:
        yield from ((names, each) for each in command.params if isinstance(each, click.Option) and each.envvar)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if child := command.get_command(context, name):
                yield from _settable_options(context, child, (*names, name))
