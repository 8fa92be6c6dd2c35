"""An agent's finding beside the same fault in the series that Prometheus holds."""

import pytest

from kvdoctor.diagnosis.relayed import with_relayed
from kvdoctor.live.monitoring.relaying import relayed
from kvdoctor.model import Certainty, Finding, Severity


def finding(subject, workload=None, check="requests-queueing"):
    workload = workload or subject
    return Finding(
        id=f"{check}:{workload}",
        check=check,
        severity=Severity.WARNING,
        subject=subject,
        summary="",
        fix="",
        certainty=Certainty.OBSERVED,
        workload=workload,
        components=[subject],
    )


IN_POD = finding("llm/chat-0 (10.0.0.5:8000)", "llm/chat")
ON_HOST = finding("gpu-1:8000")


@pytest.mark.parametrize(
    ("own", "agents", "where", "same"),
    [
        (IN_POD, finding("http://127.0.0.1:8000"), ("llm/chat-0", "llm/chat"), True),
        (IN_POD, finding("http://127.0.0.1:8000", "chat"), ("llm/chat-0", "llm/chat"), True),
        (IN_POD, finding("llm/chat-0", "llm/chat"), ("ops/agent-0", "ops/agent"), True),
        (IN_POD, finding("http://127.0.0.1:8000"), ("llm/search-0", "llm/search"), False),
        (IN_POD, finding("llm/chat", check="kv-cache-pressure"), ("ops/agent-0", "ops/agent"), False),
        (ON_HOST, finding("http://gpu-1:8000"), ("ops:9817", "ops:9817"), True),
        (ON_HOST, finding("vllm/127.0.0.1:8000"), ("gpu-1:9817", "gpu-1:9817"), True),
        (ON_HOST, finding("vllm/127.0.0.1:8001"), ("gpu-1:9817", "gpu-1:9817"), False),
        (ON_HOST, finding("vllm/127.0.0.1:8000"), ("gpu-2:9817", "gpu-2:9817"), False),
    ],
)
def test_one_fault_is_one_finding(own, agents, where, same):
    assert len(with_relayed([own], [relayed(agents, *where)])) == (1 if same else 2)
