"""Each incident is named among the first three findings, in the words that a right diagnosis cannot avoid."""

import pytest
import yaml

from tests.support import INCIDENTS, alarms, report_of

CASES = sorted(INCIDENTS.glob("*/*/case.yaml"))
READ_CHARACTERS = 700


def diagnose(side):
    """From a copy, so that the folder's name gives nothing away."""
    return report_of({path.name: path for path in side.iterdir()})


def says(finding, mentions):
    text = f"{finding.summary} {finding.fix}"[:READ_CHARACTERS].lower()
    return all(any(str(word).lower() in text for word in group) for group in mentions)


@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.parent.name}/{path.parent.name}")
def test_incident_is_named_and_its_fix_is_quiet(path):
    case = yaml.safe_load(path.read_text())
    broken, fixed = diagnose(path.parent / "broken"), diagnose(path.parent / "fixed")
    still_there = {finding.check for finding in fixed.findings if says(finding, case["mentions"])}
    first = broken.findings[: 3 if path.parent.parent.name == "reported" else 1]
    assert [each for each in first if says(each, case["mentions"]) and each.check not in still_there], [
        (each.check, each.summary, each.fix) for each in first
    ]
    if "residual" not in case:
        assert alarms(fixed) == []


def test_all_cases_are_present():
    assert len(CASES) == 62
