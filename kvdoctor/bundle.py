"""A redacted snapshot in one gzipped JSON file, which `check` replays."""

import gzip
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kvdoctor import __version__
from kvdoctor.errors import InputError, KvdoctorError
from kvdoctor.model import Component, Snapshot
from kvdoctor.options import Options, Thresholds
from kvdoctor.redaction import MASK, Redactor

FORMAT = 1
"""A field may be added to the model with a default. Any other change needs a new format and a migration."""

# Other variables can hold anything under any name, and no check reads their values.
_DIAGNOSTIC_VARIABLE = re.compile(
    r"(?:LM_?CACHE|VLLM|SM_VLLM|SGLANG|PYTORCH|PYTHONHASHSEED|PROMETHEUS|CUDA|NVIDIA|HIP|ROCR|NCCL|UCX|AIBRIX|DYN|MOONCAKE|TMPDIR)"
)


class _Header(Struct):
    kvdoctor_bundle: int


class _Bundle(Struct):
    kvdoctor_bundle: int
    written_by: str
    snapshot: Snapshot


def write_bundle(snapshot: Snapshot, path: str | os.PathLike[str], options: Options | None = None) -> None:
    """Atomic, and readable only by its owner. With `options`, the thresholds that were changed go along."""
    thresholds = msgspec.structs.asdict(options.thresholds) if options else {}
    changed = {name: value for name, value in thresholds.items() if value != getattr(Thresholds(), name)}
    trimmed = replace(
        snapshot, components=[_trimmed(each) for each in snapshot.components], thresholds=snapshot.thresholds | changed
    )
    bundle = _Bundle(FORMAT, __version__, Redactor(snapshot).stored(trimmed))
    data = gzip.compress(msgspec.json.format(msgspec.json.encode(bundle), indent=1) + b"\n")
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # A pipe or a device must not be replaced.
            return
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".kvdoctor-") as folder:
            draft = Path(folder, "bundle")
            draft.touch(0o600)
            draft.write_bytes(data)
            draft.replace(target)
    except OSError as error:
        raise KvdoctorError(f"{path}: cannot be written: {error.strerror}") from None


def _trimmed(component: Component) -> Component:
    return replace(
        component,
        env=[
            each if _DIAGNOSTIC_VARIABLE.match(each.name) else replace(each, value=_stand_in(each.value))
            for each in component.env
        ],
        annotations={key: text for key, text in component.annotations.items() if key.startswith("kvdoctor")},
        owner=_trimmed(component.owner) if component.owner else None,
    )


def _stand_in(value: str) -> str:
    return MASK if value else value


def read_bundle(text: str) -> Snapshot:
    """Raises InputError."""
    if (found := _decode(text, _Header).kvdoctor_bundle) != FORMAT:
        raise InputError(f"a bundle of format {found}, and this kvdoctor reads format {FORMAT}; upgrade kvdoctor")
    snapshot: Snapshot = _decode(text, _Bundle).snapshot
    return replace(snapshot, sources=[], replayed=True)


def _decode(text: str, kind: type) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"a damaged bundle: {error}") from None
