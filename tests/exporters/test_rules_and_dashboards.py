"""The shipped files agree with the code. tests/real/test_agent.py runs them on real Prometheus."""

import json
import re
import runpy
from pathlib import Path

import pytest
import yaml

from kvdoctor.checks.registry import all_checks
from kvdoctor_exporters.catalog import METRICS

ROOT = Path(__file__).parents[2]
RULE_FILES = sorted(ROOT.glob("rules/*.yaml"))
MANUAL = (ROOT / "docs/agent.md").read_text()
ALERTS = {
    rule["alert"]: (rule, path)
    for path in RULE_FILES
    for group in yaml.safe_load(path.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
}


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_has_a_fix_a_runbook_a_test_and_a_row_in_the_manual(name):
    rule, path = ALERTS[name]
    assert rule["annotations"]["fix"] and rule["labels"]["severity"] in ("warning", "critical")
    assert name in (path.parent / "tests" / path.name).read_text()
    assert f"`{name}`" in MANUAL
    page, anchor = rule["annotations"]["runbook_url"].rpartition("/")[2].split("#")
    headings = [line.lstrip("# ").lower().replace(" ", "-") for line in MANUAL.splitlines() if line.startswith("#")]
    assert anchor in {"checks.md": [*all_checks(), "{{ $labels.check }}"], "agent.md": headings}[page]


@pytest.mark.parametrize("path", [*RULE_FILES, *sorted(ROOT.glob("dashboards/*.json"))], ids=lambda path: path.name)
def test_only_exported_metrics_are_used(path):
    used = set(re.findall(r"(?<![:\w])kvdoctor_\w+", path.read_text())) - {"kvdoctor_docs"}
    assert used <= {metric.name for metric in METRICS}


def test_every_metric_is_in_the_manual():
    assert [metric.name for metric in METRICS if f"`{metric.name}`" not in MANUAL] == []


def test_the_dashboards_are_what_their_script_writes():
    written = runpy.run_path(str(ROOT / "scripts/write_dashboards.py"))["dashboards"]()
    assert {path.stem: json.loads(path.read_text()) for path in ROOT.glob("dashboards/*.json")} == written
