"""The latest lines of a component's log, for a person to read."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from pathlib import Path

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.logs.scanning import looks_like_log
from kvdoctor.inputs.pastes import has_more_than_log
from kvdoctor.model import Component, Snapshot, limits
from kvdoctor.products.signatures import built_in_signatures
from kvdoctor.redaction import printable
from kvdoctor.redaction.prompts import leaves_prompt_open, without_prompt
from kvdoctor.syntax.decoding import decode, utf8_blocks
from kvdoctor.syntax.logs.exports import batches_in
from kvdoctor.syntax.logs.lines import begins_record, clean

MOST_LINES = 200
_READ_LINES = 1000
_TAIL_BYTES = limits.MIB // 2
_GLANCE_BYTES = 16 * 1024
_LONGEST_LINE = 500
_BANNER = re.compile(r"[▀▄]|^\s*[_|][ _|/\\]{12}|_DISABLE_BANNER|^\s*$|\.py:\d+\]\s*$|\] Route: /")
_FEWEST_SETTINGS = 12


def log_tail(component: Component, snapshot: Snapshot, observer: Observer, options: Options) -> list[str]:
    """Safe to show, and without banners, lists of settings and prompts. Raises KvdoctorError if it has none."""
    if snapshot.replayed:
        raise KvdoctorError("A bundle holds only the log lines that matter.")
    lines = _of_pod(component, observer) if component.controller else _of_file(component, options)
    shown = [line[:_LONGEST_LINE] for line in observer.redactor.mask("\n".join(_worth_reading(lines))).split("\n")]
    return [printable(line) for line in shown if line][-MOST_LINES:]


def _of_pod(component: Component, observer: Observer) -> list[bytes]:
    from kvdoctor.live.kube.api import ApiError
    from kvdoctor.live.kube.resources import PODS, explain
    from kvdoctor.live.kube.source import Cluster

    cluster = next((each for each in observer.sources if isinstance(each, Cluster)), None)
    if not cluster or not component.instances:
        raise KvdoctorError("It has no pod.")
    path = f"{PODS.path(component.namespace, component.instances[0].name)}/log"
    try:
        data = b""
        for block in cluster.api.stream(path, {"container": component.container.name, "tailLines": _READ_LINES}):
            data = (data + block)[-_TAIL_BYTES:]
    except ApiError as error:
        raise KvdoctorError(explain(error, "get", "pods/log", component.namespace)) from None
    return data.splitlines()


def _of_file(component: Component, options: Options) -> list[bytes]:
    sources = dict.fromkeys(each.origin.source for each in component.events)
    for path in map(Path, reversed(sources) if options.paths or options.follow_logs else ()):
        try:
            if path.is_file() and (lines := _last_lines(path, component)):
                return lines
        except OSError as error:
            raise KvdoctorError(f"{path} cannot be read: {error.strerror}") from None
    raise KvdoctorError("No log of it can be followed. Add one as a file, or with --follow-log.")


def _last_lines(path: Path, component: Component) -> list[bytes]:
    with path.open("rb") as file:
        if path.stat().st_size > _TAIL_BYTES:
            file.seek(-_TAIL_BYTES, os.SEEK_END)
            data = file.read().partition(b"\n")[2]
        else:
            data = b""
            for block in utf8_blocks(file):
                data = (data + block)[-_TAIL_BYTES:]
    # A paste may hold manifests beside its log lines.
    if not looks_like_log(decode(data[:_GLANCE_BYTES])) or has_more_than_log(decode(data)):
        return []
    batches = list(batches_in([data]))
    own = [each for each in batches if each.stream.name in component.hostnames]
    if not own and len({each.stream for each in batches}) > 1:
        own = [each for each in batches if each.stream.name in {instance.name for instance in component.instances}]
    elif not own:
        own = batches
    return [line for batch in own for line in batch.data.splitlines()][-_READ_LINES:]


def _worth_reading(raw_lines: Iterable[bytes]) -> Iterator[str]:
    dumps = tuple(fragment for each in built_in_signatures().lines if each.literal for fragment in each.find)
    in_prompt = False
    # The first lines may be the end of a prompt.
    for line in dropwhile(lambda line: not begins_record(line), (clean(raw)[1] for raw in raw_lines)):
        if in_prompt and not begins_record(line):
            continue
        in_prompt, line = leaves_prompt_open(line), without_prompt(line)
        is_dump = any(each in line for each in dumps) or (len(line) > _LONGEST_LINE and _lists_settings(line))
        if not is_dump and not _BANNER.search(line):
            yield line


def _lists_settings(line: str) -> bool:
    return "INFO" in line[:80] and line.count("=") + line.count("': ") >= _FEWEST_SETTINGS
