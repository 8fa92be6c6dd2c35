"""The options that commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from kvdoctor.model import Report, Severity, Status
from kvdoctor.options import Options
from kvdoctor.units import parse_duration
from kvdoctor.versions import parse_version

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


def _signature_files(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    paths = tuple(dict.fromkeys(paths))
    if paths:
        from kvdoctor.checks.registry import all_checks
        from kvdoctor.upstream.signature_rules import validate_site_files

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
_SOURCE_OPTIONS = (
    click.argument("paths", nargs=-1, metavar="[FILE|FOLDER|-]...", type=click.Path(allow_dash=True, readable=False)),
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
    option("--prometheus", default="", metavar="URL", help="Agents' findings, and vLLM, LMCache and cAdvisor series."),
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
    horizon_option,
)


def with_options(decorators: tuple[Decorator, ...]) -> Decorator:
    """Add these options, and pass those that are fields of `Options` to the command as one `options` argument."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def run(**values: Any) -> Any:
            fields = {name: values.pop(name) for name in Options.__struct_fields__ if name in values}
            from_file = click.get_current_context().meta.get("kvdoctor.tables", {})
            return command(options=Options(**from_file, **fields), **values)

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
