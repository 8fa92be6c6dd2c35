"""Ways to write out a report. They only render: the report is already ordered and redacted."""

import importlib

from kvdoctor.model import Report

FORMATS = {"text": "terminal", "json": "json_report", "markdown": "markdown", "github": "github", "sarif": "sarif"}
"""The module that renders each format."""


def render(report: Report, format_name: str) -> str:
    text: str = importlib.import_module(f"kvdoctor.output.{FORMATS[format_name]}").render(report)
    return text
