"""A redacted snapshot in one gzipped JSON file, which `check` replays."""

import gzip
import os
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kvdoctor import __version__
from kvdoctor.app.options import Options
from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.bundles import FORMAT, Bundle
from kvdoctor.model import Component, Snapshot
from kvdoctor.model.options import Thresholds
from kvdoctor.redaction import Redactor, listed
from kvdoctor.redaction.values import with_settings

_READ_ANNOTATIONS = ("kvdoctor", "prometheus.io/", "lmcache.ai/")


def write_bundle(snapshot: Snapshot, path: str | os.PathLike[str], options: Options | None = None) -> None:
    """Atomic, and readable only by its owner. With `options`, the thresholds that were changed go along."""
    thresholds = msgspec.structs.asdict(options.thresholds) if options else {}
    changed = {name: value for name, value in thresholds.items() if value != getattr(Thresholds(), name)}
    trimmed = replace(
        snapshot,
        components=[_trimmed(each) for each in snapshot.components],
        config_files=[replace(each, settings=[*map(listed, each.settings)]) for each in snapshot.config_files],
        thresholds=snapshot.thresholds | changed,
    )
    bundle = Bundle(FORMAT, __version__, Redactor(snapshot).stored(trimmed))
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
    """Without the values that nothing shows to be harmless, and the annotations that no check reads."""
    return replace(
        with_settings(component, listed),
        annotations={key: text for key, text in component.annotations.items() if key.startswith(_READ_ANNOTATIONS)},
        owner=_trimmed(component.owner) if component.owner else None,
    )
