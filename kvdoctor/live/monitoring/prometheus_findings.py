"""The findings that agents export, read back from Prometheus."""

import shlex
from collections.abc import Callable

from kvdoctor.inputs.kubernetes.pods import qualified, workload_of_name
from kvdoctor.live.monitoring.prometheus_api import Labels, PrometheusApi
from kvdoctor.live.monitoring.relaying import relayed
from kvdoctor.model import Certainty, Evidence, Examined, Finding, Gap, Severity, Snapshot
from kvdoctor.model.units import format_duration

_STALLED_AFTER = 600.0

Describe = Callable[[str], tuple[str, str]]
"""The title and the general remedy of a check, by its id."""


def target_names(labels: Labels) -> tuple[str, str]:
    """What to call a scraped target, and the workload that it is a replica of."""
    namespace, instance = labels.get("namespace", ""), labels.get("instance", "")
    if pod := labels.get("pod"):
        return qualified(namespace, pod), qualified(namespace, workload_of_name(pod))
    return instance, instance


def read_findings(prometheus: PrometheusApi, snapshot: Snapshot, describe: Describe) -> None:
    for labels, _ in prometheus.instant("kvdoctor_finding == 1"):
        if labels.get("severity") in set(Severity) and labels.get("check") and labels.get("subject"):
            snapshot.findings.append(_finding(labels, prometheus.name, describe))
    seeing = set()
    for labels, up in prometheus.instant("kvdoctor_source_up"):
        agent = target_names(labels)[0]
        if up.used:
            seeing.add(agent)
        else:
            snapshot.gaps.append(Gap(f"{labels.get('source')} at {agent}", "that agent cannot read it"))
    for labels, age in prometheus.instant("time() - kvdoctor_last_cycle_timestamp_seconds"):
        agent = target_names(labels)[0]
        if age.used > _STALLED_AFTER:
            snapshot.gaps.append(Gap(f"agent {agent}", f"its last cycle was {format_duration(age.used)} ago"))
        elif agent in seeing:
            snapshot.examined.append(Examined(agent, "agent", ["findings"]))


def _finding(labels: Labels, source: str, describe: Describe) -> Finding:
    """The series carries no sentences, so the check's general ones stand in."""
    (title, remedy), severity = describe(labels["check"]), Severity(labels["severity"])
    agent, agents_workload = target_names(labels)
    workload = labels.get("workload") or labels["subject"]
    shown = ",".join(f'{name}="{labels[name]}"' for name in ("check", "subject", "instance") if name in labels)
    command = shlex.join(["kvdoctor", "check", "--agent", labels.get("instance", "URL")])
    details = f"For this deployment's figures, run `{command}`."
    finding = Finding(
        id=f"{labels['check']}:{workload}",
        check=labels["check"],
        severity=severity,
        subject=labels["subject"],
        summary=f"{title}, says the agent {agent}.",
        fix=f"{remedy} {details}".strip(),
        certainty=Certainty.POSSIBLE if severity is Severity.INFO else Certainty.PREDICTED,
        evidence=[Evidence(source, None, f"kvdoctor_finding{{{shown}}} 1")],
        workload=workload,
    )
    return relayed(finding, agent, agents_workload)
