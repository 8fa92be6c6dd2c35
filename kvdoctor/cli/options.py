"""The options that commands share."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kvdoctor.app.options import Options
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Report, Severity, Status
from kvdoctor.model.units import parse_duration
from kvdoctor.model.versions import parse_version

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Duration(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "duration"

    def __init__(self, allow_zero: bool = False) -> None:
        self._allow_zero = allow_zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = parse_duration(str(value))
        if seconds is None or seconds > 366 * 86400 or not (seconds or self._allow_zero):
            self.fail(f"{value!r} is not a duration such as 15s, 30m or 2h", param, ctx)
        return seconds


class _Line(click.types.StringParamType):
    """Text with spaces, of which a variable holds one on each line."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.strip().splitlines()


def option(*declarations: str, **attributes: Any) -> Decorator:
    """An option that may also come from KVDOCTOR_NAME or kvdoctor.toml. One that grants consent must not use this."""
    name = next(each for each in declarations if each.startswith("--")).partition("/")[0].removeprefix("--")
    return click.option(*declarations, envvar=f"KVDOCTOR_{name.upper().replace('-', '_')}", **attributes)


def _version(context: click.Context, parameter: click.Parameter, value: str) -> str:
    if value and not parse_version(value):
        raise click.BadParameter(f"{value!r} is not a version such as 0.5.6")
    return value


def _assignments(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    if not all("=" in value[1:] for value in values):
        raise click.BadParameter("write it as NAME=VALUE")
    return values


def _require_paths(paths: tuple[str, ...]) -> None:
    """Beside a sound source, a misspelt one would otherwise end in "ok"."""
    for path in paths:
        try:
            os.stat("." if path == "-" else path)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            raise KvdoctorError(_not_found(path)) from None
        except (OSError, ValueError):
            continue  # Reading it gives the reason.


def _not_found(path: str) -> str:
    from difflib import get_close_matches

    if "://" in path or re.fullmatch(r"[\w.-]+:\d+(?:/.*)?", path):
        shown = "URL" if "@" in path or "?" in path else path if "://" in path else f"http://{path}"  # No passwords.
        return f"an address was given in place of a file; write --url {shown}"
    corrected = Path()
    for part in Path(path).parts:
        if not os.path.exists(corrected / part):  # noqa: PTH110
            names = [each.name for each in corrected.glob("*")]
            close = [name for name in names if name.lower() == part.lower()] or get_close_matches(part, names, 1)
            if not close:
                return f"{path}: no such file or folder"
            part = close[0]
        corrected /= part
    return (
        f"{path}: no such file or folder; did you mean {corrected}?"
        if corrected.exists()
        else f"{path}: no such file or folder"
    )


def _signature_files(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    paths = tuple(dict.fromkeys(paths))
    if paths:
        from kvdoctor.checks.registry import all_checks
        from kvdoctor.products.signature_rules import validate_site_files

        validate_site_files(paths, all_checks())
    return paths


signatures_option = option(
    "--signatures",
    multiple=True,
    metavar="FILE",
    callback=_signature_files,
    help="Your own log signatures. Repeatable.",
)
horizon_option = option(
    "--horizon", type=Duration(), default="30m", show_default=True, help="Alarm when memory will run out this soon."
)
CONNECTION_OPTIONS = (
    option("--timeout", type=Duration(), default="5s", show_default=True, help="Time allowed for each live target."),
    option("--token", default="", help="Bearer token for the addresses that you name. Prefer KVDOCTOR_TOKEN."),
    option("--ca-file", default="", metavar="FILE", help="Certificates to trust for https:// and rediss://."),
)
READING_OPTIONS = (
    option(
        "--exclude",
        "excluded",
        multiple=True,
        metavar="PATTERN",
        help="Files to leave out, as in .gitignore. Repeatable.",
    ),
    option("--lmcache-version", default="", metavar="VERSION", callback=_version, help="Where the inputs do not say."),
    option("--vllm-version", default="", metavar="VERSION", callback=_version, help="Where the inputs do not say."),
    option(
        "--set",
        "assumed",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_assignments,
        help="A variable that the files leave open.",
    ),
    signatures_option,
)
_SOURCE_OPTIONS = (
    click.argument(
        "paths",
        nargs=-1,
        metavar="[FILE|FOLDER|-]...",
        type=click.Path(allow_dash=True, readable=False),
    ),
    option(
        "--url", "urls", multiple=True, metavar="URL", help="A live server: http(s)://, redis:// or lm://. Repeatable."
    ),
    option(
        "--host", is_flag=True, help="The servers, memory and GPUs of this machine.  [default with no other source]"
    ),
    option("--follow-log", "follow_logs", multiple=True, metavar="PATH", help="A log to keep reading. Repeatable."),
    option("--proc-root", default="/proc", show_default=True, metavar="FOLDER", help="For --host."),
    option("--cgroup-root", default="/sys/fs/cgroup", show_default=True, metavar="FOLDER", help="For --host."),
    option("--shm-root", default="/dev/shm", show_default=True, metavar="FOLDER", help="For --host."),
    option("--agent", "agents", multiple=True, metavar="URL", help="The findings of a `kvdoctor serve`. Repeatable."),
    option(
        "--prometheus", default="", metavar="URL", help="Agents' findings, and engine, LMCache and cAdvisor series."
    ),
    option(
        "--prometheus-header",
        "prometheus_headers",
        type=_Line(),
        multiple=True,
        metavar="'NAME: VALUE'",
        help="Such as X-Scope-OrgID. Repeatable. Prefer KVDOCTOR_PROMETHEUS_HEADER, with a line for each.",
    ),
    option("--kube", is_flag=True, help="A Kubernetes cluster, found as kubectl finds it."),
    option("--context", default="", metavar="NAME", help="The kubeconfig context.  [default: the current one]"),
    option("-n", "--namespace", default="", metavar="NAME", help="The namespace.  [default: the context's]"),
    option("-A", "--all-namespaces", is_flag=True, help="Every namespace."),
    option("-l", "--selector", default="", metavar="LABELS", help="Only the pods with these labels."),
    option("--pod", default="", metavar="NAME", help="Only this pod's spec, log and metrics, as for a sidecar."),
    option(
        "--max-pods",
        type=click.IntRange(min=0),
        default=100,
        show_default=True,
        metavar="N",
        help="How many pods have their log and metrics read. Settings and status are read of all.",
    ),
    option("--follow/--no-follow", default=True, help="Also contact the backends that live settings name."),
    *CONNECTION_OPTIONS,
    *READING_OPTIONS,
    horizon_option,
)


def with_options(decorators: tuple[Decorator, ...]) -> Decorator:
    """Add these options, and pass those that are fields of `Options` to the command as one `options` argument."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def run(**values: Any) -> Any:
            fields = {name: values.pop(name) for name in Options.__struct_fields__ if name in values}
            _require_paths(fields.get("paths", ()))
            meta = click.get_current_context().meta
            options = Options(**meta.get("kvdoctor.tables", {}), **fields)
            typed = options.paths or options.urls or options.agents or options.prometheus or values.get("target")
            if meta.get("kvdoctor.ignored") and (options.names_cluster or not typed):
                raise KvdoctorError(
                    "without those keys this could be the wrong machine or cluster, so nothing was done"
                )
            return command(options=options, **values)

        for decorator in reversed(decorators):
            run = decorator(run)  # type: ignore[assignment]
        return run

    return decorate


with_sources = with_options(_SOURCE_OPTIONS)
window_option = option(
    "--window",
    type=Duration(allow_zero=True),
    default="5s",
    show_default=True,
    help="Time between two live samples; 0 takes one.",
)
fail_on_option = option(
    "--fail-on",
    type=click.Choice([*(severity.value for severity in Severity), "never"]),
    default="warning",
    show_default=True,
    help="The least severity that makes the exit status 1.",
)


def exit_status(report: Report, fail_on: str) -> int:
    if report.status is Status.UNKNOWN:
        return 2
    return int(
        fail_on != "never" and any(finding.severity.rank >= Severity(fail_on).rank for finding in report.findings)
    )
