"""Where a component runs, with what resources, and how its instances are doing."""

from enum import StrEnum

from msgspec import Struct

from kvdoctor.model.settings import Amount, Origin, Setting


class MountKind(StrEnum):
    MEMORY = "memory"
    HOST = "host"
    DISK = "disk"
    CONFIG = "config"


class Mount(Struct, frozen=True, omit_defaults=True):
    path: str
    kind: MountKind
    origin: Origin
    source: str = ""
    """The host path, or the name of the volume."""
    size: Amount | None = None
    host_type: str = ""
    """What the host path must be, such as `File`. Empty means that a missing one becomes a directory."""
    keys: tuple[tuple[str, str], ...] = ()
    """For a ConfigMap that is mounted in part: the path of each file, and the key that it holds."""


class Probe(Struct, frozen=True, omit_defaults=True):
    purpose: str
    """liveness, readiness or startup."""
    method: str
    """exec, http, tcp or grpc."""
    origin: Origin
    target: str = ""
    """The command line or the HTTP path."""
    port: int | None = None
    patience: float | None = None
    """Seconds of failure after the start before the probe gives up."""


class Container(Struct, omit_defaults=True):
    """The sandbox around a process. A bare process has one only if its memory is limited."""

    name: str = ""
    image: Setting | None = None
    memory_limit: Amount | None = None
    shares_limit: bool = False
    """Whether the memory limit is its pod's, which the other containers count against too."""
    memory_request: Amount | None = None
    gpus: int | None = None
    accelerator: str = ""
    """The resource that it asks for in place of GPUs, such as aws.amazon.com/neuron."""
    runtime_class: str = ""
    privileged: bool = False
    host_ipc: bool = False
    host_network: bool = False
    service_links: bool = False
    """Whether Kubernetes injects a variable for each Service in the namespace."""
    mounts: list[Mount] = []
    probes: list[Probe] = []
    ports: dict[str, int] = {}
    """Declared ports by name, or by their number where they have none."""


class Termination(Struct, frozen=True):
    reason: str
    exit_code: int | None
    origin: Origin
    time: float | None = None


class Instance(Struct, omit_defaults=True):
    """One running copy: a pod, a container or a process."""

    name: str
    origin: Origin
    node: str = ""
    address: str = ""
    ready: bool | None = None
    restarts: int = 0
    waiting: str = ""
    """Why it is not running, such as CrashLoopBackOff."""
    started: float | None = None
    ready_since: float | None = None
    last_termination: Termination | None = None


class Manager(StrEnum):
    """What would undo a direct edit of a workload."""

    HELM = "Helm"
    ARGO_CD = "Argo CD"
    FLUX = "Flux"
    OPERATOR = "an operator"


class Controller(Struct, frozen=True, omit_defaults=True):
    """The top API object that holds a component's pod template. A pod that nothing owns is its own."""

    kind: str
    namespace: str
    name: str
    path: str
    """Its address on the API server, such as `/apis/apps/v1/namespaces/llm/deployments/chat`."""
    template: str
    """The dotted path of the pod template in it. Empty for a pod, and for an object that could not be read."""
    manager: Manager | None = None
    manager_name: str = ""
    """The Helm release, the Argo CD application, or the custom resource as `Kind/name`."""
    uid: str = ""

    @property
    def api_version(self) -> str:
        return self.path.partition("/namespaces/")[0].removeprefix("/apis/").removeprefix("/api/")


class ServicePort(Struct, frozen=True):
    port: int
    target: str
    """A port number, or the name of a container's port."""
    origin: Origin


class Service(Struct, omit_defaults=True):
    name: str
    namespace: str
    origin: Origin
    scope: str = ""
    selector: dict[str, str] = {}
    ports: list[ServicePort] = []
    headless: bool = False
    ready_endpoints: int | None = None
