"""One finding for one fault, however many agents report it, and whether or not kvdoctor sees it too."""

import re

from msgspec.structs import replace

from kvdoctor.diagnosis.judging import MOST_EVIDENCE
from kvdoctor.model import Finding


def with_relayed(own: list[Finding], relayed: list[Finding]) -> list[Finding]:
    """Of an agent's finding and the same fault in the series that Prometheus holds, the one with the figures stays."""
    merged = _merged(relayed)
    by_place = {(finding.check, place): finding for finding in own for place in _own_places(finding)} if merged else {}
    same = {
        finding.id: match
        for finding in merged
        for place in _relayed_places(finding)
        if (match := by_place.get((finding.check, place)))
    }
    for finding in merged:
        if match := same.get(finding.id):
            match.severity = max(match.severity, finding.severity, key=lambda severity: severity.rank)
            match.evidence = [*match.evidence[: MOST_EVIDENCE - 1], *finding.evidence[:1]]
    return own + [
        replace(finding, caused_by=same[finding.caused_by].id) if finding.caused_by in same else finding
        for finding in merged
        if finding.id not in same
    ]


def _own_places(finding: Finding) -> set[str]:
    """A scraped target is named `ADDRESS` or `POD (ADDRESS)`, and a cache server's workload ends in its role."""
    addresses = {part for name in finding.components for part in name.removesuffix(")").split(" (")}
    return {finding.workload, re.sub(r"/(?:mp-server|coordinator)$", "", finding.workload), *addresses}


def _relayed_places(finding: Finding) -> set[str]:
    """An agent calls a server on its own loopback `URL at AGENT`."""
    places = {finding.workload}
    for name in (finding.workload, *finding.components):
        server, _, agent = name.partition(" at ")
        address = server.rpartition("/")[2] if ":" in server.rpartition("/")[2] else server
        places |= {agent, f"{agent.rpartition(':')[0]}:{address.rpartition(':')[2]}"} if agent else {address}
    return places


def _merged(findings: list[Finding]) -> list[Finding]:
    merged: dict[str, Finding] = {}
    for finding in findings:
        first = merged.setdefault(finding.id, finding)
        if others := [name for name in finding.components if name not in first.components]:
            merged[finding.id] = replace(
                max(first, finding, key=lambda each: each.severity.rank),
                subject=first.workload,
                components=[*first.components, *others],
                replicas=first.replicas + finding.replicas,
                evidence=list(dict.fromkeys([*first.evidence, *finding.evidence]))[:MOST_EVIDENCE],
            )
    return list(merged.values())
