"""kvdoctor's public Python interface. Every other module is internal, and may change in any release.

docs/extending.md says which attributes of these names are covered.
"""

from kvdoctor.analysis.scene import Scene
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import check as run_check
from kvdoctor.checks.base import Problem, check
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Certainty, Component, Evidence, Finding, Gap, Report, Role, Setting, Severity, Status

__all__ = [
    "Certainty",
    "Component",
    "Evidence",
    "Finding",
    "Gap",
    "KvdoctorError",
    "Options",
    "Problem",
    "Report",
    "Role",
    "Scene",
    "Setting",
    "Severity",
    "Status",
    "check",
    "run_check",
]
