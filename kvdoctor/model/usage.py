"""What is known of a growing resource beyond its curve."""

from msgspec import Struct

UsageKey = tuple[str, str, str]
"""A component's name, a resource, and which one of that resource."""


class Expiry(Struct, frozen=True):
    """Of a store in which nearly every key has a time to live."""

    mean_ttl: float
    """The seconds that a key has left, on average."""
    expired: float
    """Keys since the start."""
    since: float | None = None
    """When keys were first seen to expire in this run."""


class HistoryRow(Struct, frozen=True):
    """One row of a saved history."""

    time: float
    used: float | None
    """None where the reading is missing."""
    limit: float
    shared: float | None = None
    expiry: Expiry | None = None
