"""What planning and applying remedies need to know of the command's sources."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from msgspec import Struct

from kvdoctor.model import Snapshot
from kvdoctor.model.options import Access, Assumptions, ClusterSelection, HostRoots, Rules

Observe = Callable[[], Snapshot]


class FixOptions(Struct, kw_only=True, frozen=True):
    paths: tuple[str, ...]
    urls: tuple[str, ...]
    cluster: ClusterSelection
    names_cluster: bool
    names_sources: bool
    """Whether any source at all is named. If so, undo acts on those alone."""
    access: Access
    rules: Rules
    assumptions: Assumptions
    host_roots: HostRoots
    open_live_sources: Callable[[], AbstractContextManager[Observe]]
    """Opens the live sources anew. Each call of what it gives takes one reading."""
