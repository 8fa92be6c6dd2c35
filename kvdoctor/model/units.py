"""Reading and writing sizes, durations and counts."""

import math
import re

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_NUMBER_AND_UNIT = re.compile(r"\s*\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)\s*([A-Za-z]*)\s*")
_PREFIXES = "kmgtpe"
_KUBERNETES_UNITS = {
    "": 1,
    "m": 1e-3,
    **{prefix: 1000 ** (power + 1) for power, prefix in enumerate("kMGTPE")},
    **{f"{prefix}i": 1024 ** (power + 1) for power, prefix in enumerate("KMGTPE")},
}
_BINARY_UNITS = {
    "": 1,
    "b": 1,
    **{prefix + tail: 1024 ** (power + 1) for power, prefix in enumerate(_PREFIXES) for tail in ("", "b", "i", "ib")},
}
_REDIS_UNITS = {"": 1, "b": 1, "k": 10**3, "kb": KIB, "m": 10**6, "mb": MIB, "g": 10**9, "gb": GIB}
_SECONDS = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}


def is_in_range(value: float) -> bool:
    """No count or size is larger, and sums and squares of these stay finite. False for NaN."""
    return -1e30 < value < 1e30


def _scaled(text: str, units: dict[str, float] | dict[str, int]) -> float | None:
    match = _NUMBER_AND_UNIT.fullmatch(text)
    if not match or match[2] not in units:
        return None
    value = float(match[1]) * units[match[2]]
    return value if is_in_range(value) else None


def _whole(value: float | None) -> int | None:
    return None if value is None else math.ceil(value)


def parse_quantity(text: str) -> int | None:
    """A Kubernetes quantity, where 1G is 10^9 and 1Gi is 2^30."""
    return _whole(_scaled(text, _KUBERNETES_UNITS))


def parse_binary_size(text: str) -> int | None:
    """A size as Docker, systemd, Slurm and `free -h` write it: 1g, 1GB and 1Gi are all 2^30."""
    return _whole(_scaled(text.lower(), _BINARY_UNITS))


def parse_redis_size(text: str) -> int | None:
    """A size as Redis reads it, where 1g is 10^9 and 1gb is 2^30."""
    return _whole(_scaled(text.lower(), _REDIS_UNITS))


def parse_duration(text: str) -> float | None:
    """Seconds in `15s`, `30m`, `500ms` or a bare number."""
    return _scaled(text, _SECONDS)


def parse_number(text: str) -> float | None:
    """A number that is in range, or None."""
    try:
        value = float(text)
    except ValueError:
        return None
    return value if is_in_range(value) else None


def format_number(value: float) -> str:
    """At most one decimal for large values and three digits for small ones, with no trailing zeros."""
    return f"{value:.1f}".removesuffix(".0") if abs(value) >= 10 else f"{value:.3g}"


def format_bytes(size: float) -> str:
    """Large sizes stay in GiB, the unit in which caches are configured, so that the arithmetic can be followed."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(size) >= unit:
            return f"{format_number(size / unit)} {name}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    for unit, name in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:.0f} {name}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.2g} s"


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listing(names: list[str], most: int = 4) -> str:
    """`a, b and c`, cut short after `most` names."""
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
