"""`probe store`: write a value, read it back, compare it and delete it."""

from kvdoctor.options import Options
from kvdoctor.probes.result import OnLeg, ProbeResult


def probe_store(target: str, options: Options, *, size: int | None = None, on_leg: OnLeg | None = None) -> ProbeResult:
    """`target` is a redis://, rediss://, valkey:// or lm:// address, or a directory."""
    raise NotImplementedError
