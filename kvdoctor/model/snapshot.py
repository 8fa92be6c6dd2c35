"""Everything that was read or collected at one moment."""

from msgspec import Struct

from kvdoctor.model.component import Component
from kvdoctor.model.findings import Examined, Finding, Gap
from kvdoctor.model.placement import Service
from kvdoctor.model.settings import Origin, Setting
from kvdoctor.model.traffic import ModelShape
from kvdoctor.model.vitals import WorkloadVitals


class ConfigFile(Struct, eq=False):
    """A file of settings, waiting to be joined to the process that names it."""

    program: str
    """`lmcache` for LMCACHE_CONFIG_FILE, `vllm` for `--config`."""
    filename: str
    origin: Origin
    scope: str
    settings: list[Setting]
    volume: str = ""
    """The ConfigMap that holds it."""
    namespace: str = ""


class SourceState(Struct, frozen=True):
    name: str
    up: bool
    seconds: float = 0.0
    components: list[str] = []
    """The names of the components that it gave."""
    findings: list[str] = []
    """The ids of the findings that it gave."""


class Snapshot(Struct, kw_only=True, omit_defaults=True):
    components: list[Component] = []
    services: list[Service] = []
    config_files: list[ConfigFile] = []
    models: list[ModelShape] = []
    gaps: list[Gap] = []
    sources: list[SourceState] = []
    findings: list[Finding] = []
    """Conclusions reached elsewhere: by a probe, or by another agent."""
    examined: list[Examined] = []
    """What was looked at elsewhere."""
    vitals: list[WorkloadVitals] = []
    """What was measured elsewhere."""
    unread: list[str] = []
    """Pods (namespace/name) and scraped targets that exist, but whose log and metrics were not read this time."""
    whole_scopes: list[str] = []
    """The clusters of which every pod was seen, so that what is not among the components does not run."""
    time: float | None = None
    replayed: bool = False
    """Whether any of it comes from a bundle, whose files and addresses are someone else's."""
    thresholds: dict[str, float] = {}
    """Those that the author of a bundle had changed."""

    def absorb(self, other: "Snapshot") -> None:
        self.components += other.components
        self.services += other.services
        self.config_files += other.config_files
        self.models += other.models
        self.gaps += other.gaps
        self.sources += other.sources
        self.findings += other.findings
        self.examined += other.examined
        self.vitals += other.vitals
        self.unread += other.unread
        self.whole_scopes += other.whole_scopes
        self.replayed |= other.replayed
        self.thresholds |= other.thresholds
        self.time = other.time or self.time
