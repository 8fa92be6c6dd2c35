"""The model: plain data, shared by readers, collectors, checks and reports."""

from kvdoctor.model.component import Basis, Component, Dropped, Install, Platform, Role
from kvdoctor.model.findings import Action, Certainty, Change, Examined, Finding, Gap, Report, Severity, Status
from kvdoctor.model.machine import Filesystem, Gpu, GpuProcess, Machine
from kvdoctor.model.placement import (
    Container,
    Controller,
    Instance,
    Manager,
    Mount,
    MountKind,
    Probe,
    Service,
    ServicePort,
    Termination,
)
from kvdoctor.model.settings import UNKNOWN, Amount, Evidence, Origin, Setting
from kvdoctor.model.signals import UNEXPLAINED, Contact, LogEvent, Outcome, Reading, Resource, Sample, Scrape, Usage
from kvdoctor.model.snapshot import ConfigFile, Snapshot, SourceState

__all__ = [
    "UNEXPLAINED",
    "UNKNOWN",
    "Action",
    "Amount",
    "Basis",
    "Certainty",
    "Change",
    "Component",
    "ConfigFile",
    "Contact",
    "Container",
    "Controller",
    "Dropped",
    "Evidence",
    "Examined",
    "Filesystem",
    "Finding",
    "Gap",
    "Gpu",
    "GpuProcess",
    "Install",
    "Instance",
    "LogEvent",
    "Machine",
    "Manager",
    "Mount",
    "MountKind",
    "Origin",
    "Outcome",
    "Platform",
    "Probe",
    "Reading",
    "Report",
    "Resource",
    "Role",
    "Sample",
    "Scrape",
    "Service",
    "ServicePort",
    "Setting",
    "Severity",
    "Snapshot",
    "SourceState",
    "Status",
    "Termination",
    "Usage",
]
