"""Running the shipped dashboards' queries on a real Prometheus."""

import json

from tests.real import lab
from tests.support import ROOT

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in ROOT.glob("dashboards/*.json")}
NEED_A_FAULT = {"Root causes", "Open findings", "Next exhaustion", "Time to exhaustion", "Recomputed tokens a second"}
NEED_A_QUOTA = {"Quota", "Use of quota", "Time to quota"}
NEED_A_CACHE_SERVER = {
    *("Tier size", "Evictions a second", "Hit ratio behind the GPU", "Memory", "Fullest resources"),
    *("tenant", "Use", "Tenants with no quota of their own"),
}


def empty_panels(name, prometheus, agents, **when):
    """The titles of the panels and variables with a query that finds nothing. A malformed query raises."""

    def finds_data(expression):
        expression = expression.replace("$__rate_interval", "20s")
        for variable in ("namespace", "workload", "subject", "tenant"):
            expression = expression.replace(f"${variable}", ".*")
        queries = [expression.replace("$instance", agent.address) for agent in agents]
        return any(prometheus.get("/api/v1/query", query=each, **when)["data"]["result"] for each in queries)

    dashboard = DASHBOARDS[name]
    panels = {panel["title"]: [target["expr"] for target in panel["targets"]] for panel in dashboard["panels"]}
    # A variable's query is `label_values(SELECTOR, LABEL)`.
    for variable in dashboard["templating"]["list"][1:]:
        panels[variable["name"]] = [variable["query"].removeprefix("label_values(").rpartition(",")[0]]
    return [title for title, expressions in panels.items() if not all(map(finds_data, expressions))]


def empty_panels_under_traffic(engine, agent):
    """Of all dashboards, after some cycles in which a real engine served a prompt that it had seen."""
    prompt = lab.fresh_prompt(300)
    with lab.Prometheus({"kvdoctor": [agent.address]}) as prometheus:
        hits = "kvdoctor_served_ratio > 0 and on (workload) kvdoctor_baseline_hit_ratio"
        settled = f"({hits}) and on () kvdoctor_cycles_total > 3"
        lab.wait_for(lambda: engine.complete(prompt) and prometheus.query(settled), "hits to reach Prometheus")
        return {title for name in DASHBOARDS for title in empty_panels(name, prometheus, [agent])}
