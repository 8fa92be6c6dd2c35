"""What to examine, and how strictly."""

from msgspec import Struct, field

from kvdoctor.model.options import Access, Assumptions, ClusterSelection, HostRoots, Rules, Suppression, Thresholds


class Options(Struct, kw_only=True, frozen=True):
    """The SOURCES of a command, and the settings that all commands share."""

    paths: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Patterns, as in .gitignore, of the files to leave out."""
    urls: tuple[str, ...] = ()
    host: bool = False
    follow_logs: tuple[str, ...] = ()
    proc_root: str = "/proc"
    cgroup_root: str = "/sys/fs/cgroup"
    shm_root: str = "/dev/shm"
    agents: tuple[str, ...] = ()
    prometheus: str = ""
    relay: bool = True
    """Whether agents' findings are read from Prometheus. An agent would read its own back, and never clear them."""
    kube: bool = False
    context: str = ""
    namespace: str = ""
    all_namespaces: bool = False
    selector: str = ""
    pod: str = ""
    max_pods: int = 100
    """How many of a cluster's pods have their log and metrics read."""

    follow: bool = True
    timeout: float = 5.0
    token: str = ""
    ca_file: str = ""
    prometheus_headers: tuple[str, ...] = ()

    lmcache_version: str = ""
    vllm_version: str = ""
    assumed: tuple[str, ...] = ()
    """`NAME=VALUE` for each variable that the files leave open."""
    signatures: tuple[str, ...] = ()
    """The site's own files of log signatures."""

    horizon: float = 1800.0
    thresholds: Thresholds = field(default_factory=Thresholds)
    suppressions: tuple[Suppression, ...] = ()

    @property
    def names_cluster(self) -> bool:
        """Any of the options that narrow `--kube` implies it, except beside files: they may come from kvdoctor.toml."""
        narrowed = self.context or self.namespace or self.all_namespaces or self.selector or self.pod
        return self.kube or bool(narrowed and not self.paths)

    @property
    def rules(self) -> Rules:
        return Rules(
            horizon=self.horizon, thresholds=self.thresholds, suppressions=self.suppressions, signatures=self.signatures
        )

    @property
    def access(self) -> Access:
        return Access(
            timeout=self.timeout,
            token=self.token,
            ca_file=self.ca_file,
            prometheus_headers=self.prometheus_headers,
            follow=self.follow,
        )

    @property
    def assumptions(self) -> Assumptions:
        versions = {"lmcache": self.lmcache_version, "vllm": self.vllm_version}
        return Assumptions(
            versions={package: version for package, version in versions.items() if version},
            variables={name: value for name, _, value in (pair.partition("=") for pair in self.assumed)},
            excluded=self.excluded,
            signatures=self.signatures,
        )

    @property
    def host_roots(self) -> HostRoots:
        return HostRoots(proc=self.proc_root, cgroup=self.cgroup_root, shm=self.shm_root)

    @property
    def cluster(self) -> ClusterSelection:
        return ClusterSelection(
            context=self.context,
            namespace=self.namespace,
            all_namespaces=self.all_namespaces,
            selector=self.selector,
            pod=self.pod,
            max_pods=self.max_pods,
        )
