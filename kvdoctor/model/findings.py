"""What kvdoctor concludes."""

from collections import defaultdict
from enum import StrEnum

from msgspec import Struct

from kvdoctor.model.settings import Evidence, Origin
from kvdoctor.model.units import listing
from kvdoctor.model.vitals import WorkloadVitals


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return ("info", "warning", "critical").index(self)


class Certainty(StrEnum):
    POSSIBLE = "possible"
    PREDICTED = "predicted"
    OBSERVED = "observed"

    @property
    def rank(self) -> int:
        return ("possible", "predicted", "observed").index(self)


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    CRITICAL = "critical"
    UNKNOWN = "unknown"


class Action(StrEnum):
    """The changes that a remedy can make. `Change.name` and `Change.value` are given for each."""

    SET_VARIABLE = "set-variable"
    """An environment variable and its value."""
    SET_VARIABLE_TO_POD_NAME = "set-variable-to-pod-name"
    SET_FLAG = "set-flag"
    """A flag without its dashes, and its value; `true` for a switch."""
    SET_TRANSFER_FIELD = "set-transfer-field"
    """A top-level field of `--kv-transfer-config`, and its value."""
    REPLACE_VALUE = "replace-value"
    """The setting at `origin`, and its new value."""
    RENAME = "rename"
    """The setting at `origin`, and its new name. A Helm value's names are dotted paths."""
    REMOVE = "remove"
    """The setting at `origin`."""
    SET_SHARED_MEMORY = "set-shared-memory"
    """`/dev/shm`, and its size in bytes."""
    USE_TCP_PROBE = "use-tcp-probe"
    """The probe's purpose, and the port."""
    DISABLE_SERVICE_LINKS = "disable-service-links"
    RESTART = "restart"
    SET_STORE_CONFIG = "set-store-config"
    """A Redis parameter and its value."""
    SET_QUOTA = "set-quota"
    """A cache salt, and its limit in GiB."""
    REPLACE_LEGACY_SERVER = "replace-legacy-server"


class Change(Struct, frozen=True):
    """One step of a fix, in terms of the model. The remedies turn it into a file edit or a live call."""

    action: Action
    name: str = ""
    value: str = ""
    origin: Origin | None = None
    component: str = ""
    """The name of the component to change, when it is not the finding's own."""


class Finding(Struct, kw_only=True):
    id: str
    check: str
    severity: Severity
    subject: str
    summary: str
    fix: str
    caused_by: str | None = None
    certainty: Certainty
    evidence: list[Evidence] = []
    workload: str = ""
    deployment: str = ""
    components: list[str] = []
    """The names of the components that have this fault."""
    replicas: int = 1
    changes: list[Change] = []


class Gap(Struct, frozen=True):
    """Something that was not checked, and why."""

    what: str
    why: str


def merge_gaps(gaps: list[tuple[str, Gap]]) -> list[Gap]:
    """One line for each reason, however many workloads it applies to."""
    workloads: dict[Gap, dict[str, None]] = defaultdict(dict)
    for workload, gap in gaps:
        workloads[gap][workload] = None
    return [Gap(f"{gap.what} of {listing(list(names), 3)}", gap.why) for gap, names in workloads.items()]


class Examined(Struct, frozen=True):
    """A workload that was looked at, and what was seen of it: the evidence behind a verdict of ok."""

    subject: str
    role: str
    seen: list[str]


class Report(Struct, kw_only=True):
    """Findings in reading order: each root cause, then its consequences. Secrets are already redacted."""

    status: Status
    findings: list[Finding] = []
    not_checked: list[Gap] = []
    examined: list[Examined] = []
    suppressed: int = 0
    time: float | None = None
    """Unix time of the latest live reading, or else of the command that made the report."""
    version: str = ""
    """kvdoctor's own."""
    vitals: list[WorkloadVitals] = []
