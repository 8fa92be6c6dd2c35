"""Fixed snapshots and reports, so that what the screens draw depends on no check."""

from kvdoctor.model import (
    Basis,
    Certainty,
    Component,
    Contact,
    Evidence,
    Examined,
    Finding,
    Gap,
    Origin,
    Outcome,
    Reading,
    Report,
    Resource,
    Role,
    Sample,
    Scrape,
    Setting,
    Severity,
    Snapshot,
    SourceState,
    Status,
    Usage,
)
from kvdoctor.model.units import GIB

START = 1_800_000_000.0
STEP = 60


def component(name, role, series=None, page="metrics", outcome=Outcome.ANSWERED, **fields):
    samples = {key: value if isinstance(value, list) else [Sample({}, value)] for key, value in (series or {}).items()}
    return Component(
        name=name,
        role=role,
        basis=Basis.SIGNALS,
        origin=Origin(name),
        network="node-1",
        contact=Contact(f"{name}:1", outcome),
        pages={page: [Scrape(Origin(name), samples)]} if samples else {},
        **fields,
    )


def engine(name, queue=3, **fields):
    series = {
        "vllm:prefix_cache_hits_total": 420,
        "vllm:prefix_cache_queries_total": 1000,
        "vllm:external_prefix_cache_hits_total": 116,
        "vllm:external_prefix_cache_queries_total": 580,
        "vllm:kv_cache_usage_perc": 0.64,
        "vllm:num_requests_waiting": queue,
    }
    return component(name, Role.ENGINE, series, **fields)


def finding(check, subject, severity=Severity.CRITICAL, caused_by=None, **fields):
    defaults = {
        "summary": f"The summary of {check}.",
        "fix": f"The fix for {check}.",
        "evidence": [Evidence(subject, None, f"the evidence for {check}")],
    }
    return Finding(
        id=check,
        check=check,
        severity=severity,
        subject=subject,
        caused_by=caused_by,
        certainty=Certainty.OBSERVED,
        components=[subject],
        **(defaults | fields),
    )


def reading(components, findings=(), step=0, gaps=(), sources=None):
    names = [each.name for each in components]
    snapshot = Snapshot(
        components=components, sources=sources or [SourceState("stack", True, 0, names)], time=START + step * STEP
    )
    examined = [Examined(each.name, each.role, ["metrics"]) for each in components]
    return snapshot, Report(status=Status.OK, findings=list(findings), examined=examined, not_checked=list(gaps))


def _stack(step):
    used = [Reading(START + each * STEP, (3 + each * 0.25) * GIB) for each in range(step + 1)]
    store = component(
        "redis-0",
        Role.STORE,
        {"redis:used_memory": used[-1].used, "redis:keyspace_hits_total": 30, "redis:keyspace_misses_total": 70},
        usage=[Usage(Resource.STORE_MEMORY, Origin("redis-0"), 8 * GIB, used)],
        reported_flags={"maxmemory": Setting("maxmemory", str(8 * GIB), Origin("redis-0"))},
    )
    server_series = {
        "status:l1_used_bytes": 30 * GIB,
        "status:l1_total_bytes": 40 * GIB,
        "lmcache_mp_lookup_hit_l1_tokens_total": 116,
        "lmcache_mp_lookup_hit_l2_tokens_total": 0,
        "lmcache_mp_lookup_requested_tokens_total": 580,
    }
    quotas = {
        "quota:used_bytes": [
            Sample({"cache_salt": salt}, size * GIB) for salt, size in (("search", 1), ("support", 3), ("", 0.5))
        ],
        "quota:limit_bytes": [Sample({"cache_salt": salt}, 2 * GIB) for salt in ("search", "support")],
    }
    return [
        engine("llm/chat"),
        component("mp-server", Role.MP_SERVER, server_series),
        store,
        component("coordinator", Role.COORDINATOR, quotas, page="quota"),
    ]


def incident():
    """Eight healthy minutes, and then five in which the store refuses writes."""
    findings = [
        finding(
            "redis-full-noeviction",
            "redis-0",
            summary="Redis refuses writes, and its policy is noeviction, so nothing makes room for new chunks.",
            fix="Set maxmemory-policy to allkeys-lru.",
        ),
        finding("l2-stores-failing", "mp-server", Severity.WARNING, "redis-full-noeviction"),
        finding("no-external-hits", "llm/chat", Severity.WARNING, "l2-stores-failing"),
        finding("tenant-over-quota", "coordinator", Severity.WARNING),
    ]
    gaps = [Gap("GPUs", "no driver")]
    return [reading(_stack(step), findings if step >= 8 else [], step, gaps) for step in range(13)]


def fleet(count, findings=(), step=0):
    return reading([engine(f"engine-{number:04}", queue=number % 7) for number in range(count)], findings, step)
