"""What a round trip gives: its legs, and findings like those of any check."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from kvdoctor.model import Finding, Gap
from kvdoctor.model.units import format_bytes, format_number


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNPROVEN = "unproven"


class Leg(Struct, frozen=True, omit_defaults=True):
    """One step of a round trip. Its text is safe to show."""

    name: str
    verdict: Verdict
    detail: str = ""
    seconds: float | None = None
    """For a whole transfer, or until the first token."""
    size_bytes: int | None = None
    bytes_per_second: float | None = None
    latency_seconds: float | None = None
    """For the smallest transfer."""
    plain_copy_bytes_per_second: float | None = None
    """One unpipelined copy of the same bytes, in the same run."""
    link_bytes_per_second: float | None = None
    """What the PCIe link can carry in one direction."""

    @property
    def figures(self) -> str:
        """The measurements in words, such as `32 MiB in 41 ms, 780 MiB/s`. Empty when there are none."""
        if self.seconds is None:
            return ""
        parts = [format_time(self.seconds)]
        if self.size_bytes:
            parts[0] = f"{format_bytes(self.size_bytes)} in {parts[0]}"
        if self.bytes_per_second:
            parts.append(f"{format_bytes(self.bytes_per_second)}/s")
        if self.bytes_per_second and self.plain_copy_bytes_per_second:
            parts.append(f"{self.bytes_per_second / self.plain_copy_bytes_per_second:.0%} of a plain copy")
        if self.link_bytes_per_second:
            parts.append(f"link limit {format_bytes(self.link_bytes_per_second)}/s")
        if self.latency_seconds is not None:
            parts.append(f"latency {format_time(self.latency_seconds)}")
        return ", ".join(parts)


OnLeg = Callable[[Leg], None]
"""Called as each leg finishes, in the thread that runs the probe."""


class ProbeResult(Struct, kw_only=True):
    """Secrets are already redacted. A result that neither passed nor failed proves nothing, and `gaps` says why."""

    probe: str
    """`store`, `cache`, `gpu`, or `cpu` for the GPU probe run without a GPU."""
    subject: str
    legs: list[Leg] = []
    findings: list[Finding] = []
    gaps: list[Gap] = []
    proven: list[str] = []
    """What the legs that passed add up to. That a server answered is not among it."""

    @property
    def failed(self) -> bool:
        return any(leg.verdict is Verdict.FAILED for leg in self.legs)

    @property
    def passed(self) -> bool:
        """Something was proven and nothing failed. What stayed unproven is in `gaps`."""
        return bool(self.proven) and not self.failed


def format_time(seconds: float) -> str:
    for unit, name in ((1.0, "s"), (1e-3, "ms")):
        if seconds >= unit:
            return f"{format_number(seconds / unit)} {name}"
    return f"{format_number(seconds * 1e6)} µs"
