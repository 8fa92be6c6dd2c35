"""What `--agent` and `--prometheus` share: findings that other kvdoctors reached."""

import re

from msgspec.structs import replace

from kvdoctor.live.network import Target
from kvdoctor.model import Finding, Outcome, Snapshot
from kvdoctor.model.options import Access
from kvdoctor.products.addresses import Address

_LOOPBACK = re.compile(r"\b(?:localhost|127(?:\.\d+){3})\b|\[::1\]")


class Relay(Target):
    """A server that speaks of others. It is a component itself only when it cannot be reached."""

    def __init__(self, address: Address, access: Access) -> None:
        super().__init__(address, access)
        self.follows = False

    def collect(self) -> Snapshot:
        snapshot = super().collect()
        contact = snapshot.components[-1].contact
        if contact and contact.outcome is Outcome.ANSWERED:
            snapshot.components.pop()
        return snapshot


def seen_from_here(name: str, where: str) -> str:
    """Every sidecar calls its engine 127.0.0.1, so such a name is told apart by where its agent runs."""
    return f"{name} at {where}" if _LOOPBACK.search(name) else name


def relayed(finding: Finding, agent: str, workload: str) -> Finding:
    """`workload` is what the agent's pod belongs to, if that is known, and otherwise the agent."""
    return replace(
        finding,
        id=seen_from_here(finding.id, workload),
        caused_by=finding.caused_by and seen_from_here(finding.caused_by, workload),
        subject=seen_from_here(finding.subject, agent),
        workload=seen_from_here(finding.workload or finding.subject, workload),
        components=[seen_from_here(name, agent) for name in finding.components or [finding.subject]],
        changes=[],  # Only what this kvdoctor has seen itself may lead it to change anything.
    )
