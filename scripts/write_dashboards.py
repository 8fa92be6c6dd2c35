"""Write dashboards/*.json. Edit this file and run it; a test fails when the JSON is out of date."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[1] / "dashboards"
DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24
Json = dict[str, Any]


@dataclass(frozen=True)
class Panel:
    title: str
    description: str
    queries: dict[str, str]
    """Each expression with its legend."""
    kind: str = "timeseries"
    unit: str = "short"
    width: int = 12
    steps: dict[float | None, str] = field(default_factory=lambda: {None: "text"})
    """The colour from each value upward."""
    empty: str = "No data"


def stat(title: str, description: str, expression: str, **look: Any) -> Panel:
    return Panel(title, description, {expression: ""}, kind="stat", width=4, **look)


def table(title: str, description: str, expression: str, **look: Any) -> Panel:
    return Panel(title, description, {expression: ""}, kind="table", width=GRID_WIDTH, **look)


def counted(series: str, scope: str) -> str:
    """Zero only while an agent reports: without one, a green zero would be a lie."""
    return f"count({series}) or 0 * count(kvdoctor_last_cycle_timestamp_seconds{{{scope}}})"


def fleet() -> list[Panel]:
    agents = 'namespace=~"$namespace"'
    scope = f'{agents}, workload=~"$workload"'

    def roots(severity: str) -> str:
        series = f'kvdoctor_finding{{{scope}, root="true", severity="{severity}"}}'
        return counted(f"count by (namespace, workload, check) ({series})", agents)

    dark = counted(f"kvdoctor_source_up{{{agents}}} == 0", agents)
    return [
        stat("Critical", "Open root causes.", roots("critical"), steps={None: "green", 1: "red"}),
        stat("Warning", "Open root causes.", roots("warning"), steps={None: "green", 1: "orange"}),
        stat("Sources down", "What the agents cannot read.", dark, steps={None: "green", 1: "orange"}),
        stat(
            "Next exhaustion",
            "The least time until any resource meets its limit.",
            f"min(kvdoctor_memory_exhaustion_seconds{{{scope}}})",
            unit="s",
            steps={None: "red", 1800: "orange", 14400: "green"},
            empty="None forecast",
        ),
        stat("Agents", "Agents that report.", f"count(kvdoctor_last_cycle_timestamp_seconds{{{agents}}})"),
        stat(
            "Oldest cycle",
            "The age of the least recent diagnosis.",
            f"time() - min(kvdoctor_last_cycle_timestamp_seconds{{{agents}}})",
            unit="s",
            steps={None: "green", 120: "red"},
        ),
        table(
            "Root causes",
            "The text is from when each finding opened.",
            f"topk by (namespace, workload, check) (1, max by (namespace, workload, severity, check, summary, fix) "
            f'(kvdoctor_finding_info{{{scope}, root="true"}}))',
            empty="No open root cause",
        ),
        Panel(
            "Hit rate",
            "The share of prompt tokens from any tier, and what it was when the cache was well.",
            {
                f"avg by (workload) (sum without (tier) (kvdoctor_served_ratio{{{scope}}}))": "{{workload}}",
                f"avg by (workload) (kvdoctor_baseline_hit_ratio{{{scope}}})": "{{workload}} baseline",
            },
            unit="percentunit",
            width=8,
        ),
        Panel(
            "Requests a second",
            "Added up over the agents.",
            {f"sum by (workload) (kvdoctor_requests_per_second{{{scope}}})": "{{workload}}"},
            width=8,
        ),
        Panel(
            "Time to first token",
            "The mean. A slow tier shows here, and not in the hit rate.",
            {f"avg by (workload) (kvdoctor_first_token_seconds{{{scope}}})": "{{workload}}"},
            unit="s",
            width=8,
        ),
        Panel(
            "Open findings",
            "Roots and their symptoms.",
            {f'count by (check) (kvdoctor_finding{{{scope}, severity!="info"}})': "{{check}}"},
            empty="No open finding",
        ),
        Panel(
            "Hit ratio behind the GPU",
            "The mean over replicas.",
            {
                f'avg by (workload, tier) (kvdoctor_cache_hit_ratio{{{scope}, tier=~"external|lmcache"}})': (
                    "{{workload}} {{tier}}"
                )
            },
            unit="percentunit",
        ),
        Panel(
            "Fullest resources",
            "Use that cannot be reclaimed, over the limit. GPUs are left out, since vLLM fills them on purpose.",
            {
                f'topk(10, kvdoctor_memory_used_bytes{{{scope}, resource!="gpu_memory"}} '
                "/ kvdoctor_memory_limit_bytes)": "{{subject}} {{resource}} {{name}}"
            },
            unit="percentunit",
        ),
        Panel(
            "Slowest sources",
            "How long each reading takes.",
            {f"topk(10, kvdoctor_source_duration_seconds{{{agents}}})": "{{instance}} {{source}}"},
            unit="s",
        ),
    ]


def engine() -> list[Panel]:
    scope = 'instance="$instance", subject=~"$subject"'
    tier, resource = "{{subject}} {{tier}}", "{{subject}} {{resource}} {{name}}"
    return [
        table(
            "Open findings",
            "Start with those whose root is true.",
            f"max by (subject, severity, check, root) (kvdoctor_finding{{{scope}}})",
            empty="No open finding",
        ),
        Panel(
            "Prompt tokens served, by tier",
            "Shares of the same tokens, so they add up to the hit rate.",
            {'kvdoctor_served_ratio{instance="$instance"}': "{{workload}} {{tier}}"},
            unit="percentunit",
        ),
        Panel(
            "Evictions a second",
            "Normal in a full tier. They matter when the hit rate falls with them.",
            {f"kvdoctor_evictions_per_second{{{scope}}}": "{{subject}}"},
        ),
        Panel(
            "Hit ratio by tier",
            "Over the last readings with traffic. An idle cache keeps its last ratio.",
            {f"max by (subject, tier) (kvdoctor_cache_hit_ratio{{{scope}}})": tier},
            unit="percentunit",
        ),
        Panel(
            "Tier size",
            "A cache that evicts is meant to sit near its limit.",
            {f"kvdoctor_tier_used_bytes{{{scope}}}": tier, f"kvdoctor_tier_limit_bytes{{{scope}}}": f"{tier} limit"},
            unit="bytes",
        ),
        Panel(
            "Memory",
            "Use that cannot be reclaimed.",
            {
                f"kvdoctor_memory_used_bytes{{{scope}}}": resource,
                f"kvdoctor_memory_limit_bytes{{{scope}}}": f"{resource} limit",
            },
            unit="bytes",
        ),
        Panel(
            "Time to exhaustion",
            "Shown only for sustained growth that no cap bounds.",
            {f"kvdoctor_memory_exhaustion_seconds{{{scope}}}": resource},
            unit="s",
            empty="None forecast",
        ),
        Panel(
            "KV blocks in use",
            "The engine's own cache.",
            {f"kvdoctor_kv_usage_ratio{{{scope}}}": "{{subject}}"},
            unit="percentunit",
            width=8,
        ),
        Panel("Requests", "Running and waiting.", {f"kvdoctor_requests{{{scope}}}": "{{subject}} {{state}}"}, width=8),
        Panel(
            "Recomputed tokens a second",
            "Found in in-process LMCache, and then not loaded.",
            {f"rate(kvdoctor_recomputed_tokens_total{{{scope}}}[$__rate_interval])": "{{subject}}"},
            width=8,
        ),
    ]


def tenants() -> list[Panel]:
    def by_tenant(metric: str) -> str:
        # Several agents may read one coordinator.
        return f'max by (workload, tenant) ({metric}{{namespace=~"$namespace", tenant=~"$tenant"}})'

    used, quota = by_tenant("kvdoctor_tenant_used_bytes"), by_tenant("kvdoctor_tenant_quota_bytes")
    legend = "{{tenant}} on {{workload}}"
    exhaustion = 'kvdoctor_memory_exhaustion_seconds{namespace=~"$namespace", resource="tenant_quota", name=~"$tenant"}'
    return [
        Panel("Use", "The 20 largest, in the shared tier.", {f"topk(20, {used})": legend}, unit="bytes"),
        Panel(
            "Use of quota",
            "The 20 fullest. Over its quota, a tenant's entries are evicted.",
            {f"topk(20, {used} / ({quota} > 0))": legend},
            unit="percentunit",
        ),
        Panel("Quota", "Each tenant's own.", {quota: legend}, unit="bytes"),
        Panel(
            "Time to quota",
            "Shown only for sustained growth.",
            {f"min by (workload, name) ({exhaustion})": "{{name}} on {{workload}}"},
            unit="s",
            empty="None forecast",
        ),
        table(
            "Tenants with no quota of their own",
            "The default quota applies to them, where there is one.",
            f"{used} unless {quota}",
            unit="bytes",
            empty="None",
        ),
    ]


def variable(name: str, series: str, multiple: bool = True) -> Json:
    query = f"label_values({series}, {name})"
    choice = {"multi": True, "includeAll": True, "allValue": ".*", "current": {"text": "All", "value": "$__all"}}
    base = {"name": name, "type": "query", "datasource": DATA_SOURCE, "query": query, "refresh": 2, "sort": 1}
    return base | (choice if multiple else {})


def panel_json(panel: Panel) -> Json:
    steps = [{"color": color, "value": value} for value, color in panel.steps.items()]
    defaults: Json = {"unit": panel.unit, "noValue": panel.empty, "thresholds": {"mode": "absolute", "steps": steps}}
    over_time = panel.kind == "timeseries"
    targets = [
        {
            "refId": chr(ord("A") + index),
            "datasource": DATA_SOURCE,
            "expr": expression,
            "legendFormat": legend,
            "range": over_time,
            "instant": not over_time,
            "format": "table" if panel.kind == "table" else "time_series",
        }
        for index, (expression, legend) in enumerate(panel.queries.items())
    ]
    result: Json = {"type": panel.kind, "title": panel.title, "description": panel.description}
    result |= {"datasource": DATA_SOURCE, "targets": targets, "fieldConfig": {"defaults": defaults, "overrides": []}}
    if over_time:
        defaults["min"] = 0
    if panel.kind == "table":
        defaults["custom"] = {"cellOptions": {"type": "auto", "wrapText": True}}
        hidden = {"Time": True, "Value": panel.unit == "short"}
        result["transformations"] = [{"id": "organize", "options": {"excludeByName": hidden}}]
    return result


def dashboard(name: str, title: str, variables: list[Json], panels: list[Panel]) -> Json:
    placed, x, y = [], 0, 0
    for number, panel in enumerate(panels, start=1):
        height = 4 if panel.kind == "stat" else 8
        placed.append({"id": number, **panel_json(panel), "gridPos": {"x": x, "y": y, "w": panel.width, "h": height}})
        x += panel.width
        if x == GRID_WIDTH:
            x, y = 0, y + height
    source = {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"}
    return {
        "uid": f"kvdoctor-{name}",
        "title": f"kvdoctor / {title}",
        "tags": ["kvdoctor"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "links": [{"type": "dashboards", "title": "kvdoctor", "tags": ["kvdoctor"], "keepTime": True}],
        "templating": {"list": [source, *variables]},
        "panels": placed,
    }


def dashboards() -> dict[str, Json]:
    namespace = variable("namespace", "kvdoctor_build_info")
    workload = variable(
        "workload", '{__name__=~"kvdoctor_(finding|memory_used_bytes|requests_per_second)", namespace=~"$namespace"}'
    )
    agent = variable("instance", "kvdoctor_build_info", multiple=False)
    subject = variable("subject", '{__name__=~"kvdoctor_.+", instance="$instance"}')
    tenant = variable("tenant", 'kvdoctor_tenant_used_bytes{namespace=~"$namespace"}')
    return {
        "fleet": dashboard("fleet", "Fleet", [namespace, workload], fleet()),
        "engine": dashboard("engine", "Engine", [agent, subject], engine()),
        "tenants": dashboard("tenants", "Tenants", [namespace, tenant], tenants()),
    }


def main() -> None:
    for name, content in dashboards().items():
        (FOLDER / f"{name}.json").write_text(json.dumps(content, indent=2) + "\n")


if __name__ == "__main__":
    main()
