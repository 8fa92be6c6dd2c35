"""A report's time, versions and vitals in words, for every format."""

from datetime import UTC, datetime

from kvdoctor.model import Report
from kvdoctor.model.units import format_duration, format_number, plural
from kvdoctor.model.vitals import WorkloadVitals

_TIERS = {"gpu": "GPU", "l1": "L1", "l2": "L2"}


def stamp(report: Report) -> str:
    """When it was made, and by what. Empty for a report that has no time."""
    if not report.time:
        return ""
    return f"kvdoctor {report.version} at {datetime.fromtimestamp(report.time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def title(vitals: WorkloadVitals) -> str:
    facts = [plural(vitals.replicas, "replica")] if vitals.replicas > 1 else []
    facts += [f"{package} {version}" for package, version in vitals.versions.items()]
    return f"{vitals.workload} ({', '.join(facts)})" if facts else vitals.workload


def figures(vitals: WorkloadVitals) -> str:
    """Empty where only versions are known."""
    parts = []
    if vitals.requests_per_second is not None:
        parts.append(f"{format_number(vitals.requests_per_second)} requests/s")
    elif vitals.requests is not None:
        parts.append(plural(vitals.requests, "request"))
    if vitals.first_token_seconds is not None:
        parts.append(f"first token {format_duration(vitals.first_token_seconds)}")
    if vitals.hit_rate is not None:
        shares = ", ".join(f"{_TIERS.get(tier, tier)} {share:.0%}" for tier, share in vitals.tier_shares.items())
        parts.append(f"hit rate {vitals.hit_rate:.0%} ({shares})")
    if vitals.evictions_per_second is not None:
        parts.append(f"{format_number(vitals.evictions_per_second)} evictions/s")
    earlier = f"; hit rate {vitals.baseline_hit_rate:.0%} before" if vitals.baseline_hit_rate is not None else ""
    return f"{', '.join(parts)} {vitals.period}{earlier}" if parts else ""


def line(vitals: WorkloadVitals) -> str:
    return ": ".join(filter(None, (title(vitals), figures(vitals))))
