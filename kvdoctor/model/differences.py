"""What changed between two deployments."""

from msgspec import Struct

from kvdoctor.model.findings import Finding, Gap, Status


class Difference(Struct, frozen=True, kw_only=True):
    subject: str
    kind: str
    """component, version, setting, budget or vital."""
    name: str
    before: str | None
    after: str | None
    """None where it is absent."""
    affects_cache: bool
    checks: list[str] = []
    """The checks of the new and resolved findings that cite it."""


class Comparison(Struct, frozen=True, kw_only=True):
    """Already redacted."""

    before: Status
    after: Status
    new_findings: list[Finding]
    """With those that have become more severe."""
    resolved_findings: list[Finding]
    unchanged_findings: int
    differences: list[Difference]
    """Those that findings cite first, then those that affect the cache."""
    not_checked: list[Gap]
