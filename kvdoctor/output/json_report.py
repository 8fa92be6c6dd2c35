"""The JSON report, which scripts rely on: fields are added, never renamed."""

import json
from typing import Any

import msgspec

from kvdoctor.model import Report

SCHEMA = 1


def as_data(report: Report) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(report)
    for finding in data["findings"]:
        del finding["changes"]
    return {"schema": SCHEMA, **data}


def render(report: Report) -> str:
    return json.dumps(as_data(report), indent=2)
