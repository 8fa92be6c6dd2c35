"""The one model that every input reduces to."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct, field

from kvdoctor.model.machine import Machine, Process
from kvdoctor.model.placement import Container, Controller, Instance
from kvdoctor.model.settings import Origin, Setting
from kvdoctor.model.signals import Contact, LogEvent, Outcome, Run, Scrape, Usage
from kvdoctor.model.traffic import Traffic
from kvdoctor.model.trends import Trend
from kvdoctor.model.versions import Version, parse_version


class Role(StrEnum):
    ENGINE = "engine"
    MP_SERVER = "mp-server"
    LEGACY_SERVER = "legacy-server"
    COORDINATOR = "coordinator"
    ROUTER = "router"
    STORE = "store"
    DAEMON = "daemon"
    HOST = "host"
    TRAFFIC = "traffic"
    """Not a process: a record of requests."""
    UNKNOWN = "unknown"


class Basis(StrEnum):
    """What kind of input a component was made from, which decides how it is joined to the others."""

    DECLARATION = "declaration"
    """What a chart or an operator was asked for. It becomes the `owner` of what was rendered from it."""
    LAUNCH = "launch"
    """How a process is started: a manifest, a compose service, a line of a script, a live process."""
    SIGNALS = "signals"
    """A process's output: a log, a metrics page, a reply. It is merged into the launch that it belongs to."""
    CONTEXT = "context"
    """Packages or variables that apply to its neighbours: `pip freeze`, `.env`."""


class Platform(StrEnum):
    """Decides the words of a fix."""

    KUBERNETES = "kubernetes"
    HELM = "helm"
    OPERATOR = "operator"
    DOCKER = "docker"
    PROCESS = "process"
    UNKNOWN = "unknown"


REQUIREMENTS_FILE = "-r"
"""Stands for the packages of a file that was not read."""


class Install(Struct, frozen=True):
    """A package that a script or an image build installs."""

    package: str
    origin: Origin
    with_dependencies: bool = True


class Dropped(Struct, frozen=True):
    """A value that a chart or an operator accepts and does not act on."""

    setting: Setting
    effect: str
    fix: str
    rename_to: str = ""
    """The dotted path under which the value would work."""
    certain: bool = True


class PickerPlugins(Struct, frozen=True, omit_defaults=True):
    """What the plug-ins of llm-d's endpoint picker do with KV events."""

    indexes: list[Setting] = []
    """The names of those that index the events."""
    topic_filters: list[Setting] = []
    score_sources: list[Setting] = []
    """For each prefix scorer, the producer that it names. Empty text means the approximate one."""


class Component(Struct, kw_only=True, omit_defaults=True, eq=False):
    """One kind of process, with its settings and its signals. Identical replicas may share one component."""

    name: str
    role: Role
    basis: Basis
    origin: Origin
    program: str = ""
    """vllm, sglang, lmcache, redis, valkey..."""
    platform: Platform = Platform.UNKNOWN
    workload: str = ""
    """Shared by replicas, so that one fault on all of them is one finding. Defaults to the name."""

    scope: str = ""
    """Only components of one scope (a folder, a cluster, the live addresses) are joined."""
    deployment: str = ""
    """The entry point that it belongs to, if it is from files. Two deployments of one scope merely lie side by side."""
    scenario: str = ""
    """The branches of a script under which it is started."""
    stops_before: int = 0
    """How many lines above it in its script stop something. Of two that differ in this, the first may have ended."""
    network: str = ""
    """Components with the same value share ports and loopback."""
    hostnames: list[str] = []
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    replicas: int | None = None
    nodes: int | None = None
    """How many pods or machines one engine spans, where its platform spreads it."""

    command: list[str] = []
    output: str = ""
    """The name of the file that its log is written to."""
    versions: dict[str, Setting] = {}
    """By lower-case package name, with `python` and `chart` beside the packages."""
    installs: list[Install] = []
    env: list[Setting] = []
    """In order, duplicates kept: the last one wins."""
    env_complete: bool = False
    """Whether a variable that is not listed is known to be unset."""
    unexported: list[Setting] = []
    """What its script assigns and never uses. The values are not kept."""
    flags: list[Setting] = []
    """Named in kebab case without dashes. A switch has the value `true`, and `--no-x` is `x` set to `false`."""
    flags_complete: bool = False
    config: list[Setting] | None = None
    """The entries of its LMCache config file, when that file was among the inputs."""
    mooncake_config: list[Setting] = []
    """The entries of the JSON file that MOONCAKE_CONFIG_PATH names."""
    scaled_by: list[Setting] = []
    """The queries and metric names that its autoscaler reads."""
    picker: PickerPlugins | None = None
    reported_flags: dict[str, Setting] = {}
    reported_config: dict[str, Setting] = {}
    """What the running process says is in effect."""

    controller: Controller | None = None
    """Known only in a live cluster."""
    owner: Component | None = None
    selector: dict[str, str] = {}
    """For a declaration: the labels of what is rendered from it."""
    dropped: list[Dropped] = []

    container: Container = field(default_factory=Container)
    instances: list[Instance] = []
    machine: Machine | None = None
    process: Process | None = None
    """Known only for a server on kvdoctor's own machine."""

    contact: Contact | None = None
    stalled: bool = False
    """Whether its latest readings include both an answer and a time-out."""
    pages: dict[str, list[Scrape]] = {}
    """Successive readings, oldest first, of each page of numbers."""
    trend: Trend | None = None
    """Kept by the observer of a live component. For any other, it is worked out from `pages`."""
    workload_trend: Trend | None = None
    """The same over all replicas, on the first of them."""
    events: list[LogEvent] = []
    runs: list[Run] = []
    """Oldest first."""
    usage: list[Usage] = []
    traffic: Traffic | None = None

    def __post_init__(self) -> None:
        self.workload = self.workload or self.name

    @property
    def run(self) -> Run | None:
        return self.runs[-1] if self.runs else None

    @property
    def started(self) -> bool:
        """Whether anything shows that it got through its start-up."""
        answers = self.pages or self.answered
        return bool(answers or any(each.ready for each in self.instances) or (self.run and self.run.ready))

    def variable(self, name: str) -> Setting | None:
        for setting in reversed(self.env):
            if setting.name == name:
                return setting
        return None

    def declared_flag(self, name: str) -> Setting | None:
        for setting in reversed(self.flags):
            if setting.name == name:
                return setting
        return None

    def declared_flags(self, name: str) -> list[Setting]:
        """Every declaration, for a flag that may be repeated."""
        return [setting for setting in self.flags if setting.name == name]

    def flag(self, name: str) -> Setting | None:
        """The flag in effect. Where the process agrees with the declaration, the place that the user can edit."""
        declared, reported = self.declared_flag(name), self.reported_flags.get(name)
        if declared and reported:
            same = declared.value == reported.value or (declared.number or "") == reported.number
            return declared if same else reported
        return declared or reported

    def integer_flag(self, name: str, default: int | None = None) -> int | None:
        """None when the value is unknown, which includes an absent flag on a command line seen only in part."""
        if setting := self.flag(name):
            return setting.integer
        return default if self.flags_complete else None

    def switched_on(self, name: str) -> Setting | None:
        setting = self.flag(name)
        return setting if setting and setting.enabled else None

    @property
    def answered(self) -> bool:
        return bool(self.contact and self.contact.outcome is Outcome.ANSWERED)

    def version(self, package: str) -> Version | None:
        setting = self.versions.get(package)
        return parse_version(setting.value) if setting else None

    def logged(self, *signatures: str) -> list[LogEvent]:
        """The events of these signatures that no later line has cleared."""
        return [event for event in self.events if event.signature in signatures and not event.cleared_by]
