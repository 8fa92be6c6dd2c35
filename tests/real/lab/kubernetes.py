"""A Kubernetes control plane. It has no scheduler or kubelet, so pods stay Pending until a test sets their status."""

import json
import secrets
import ssl
import subprocess

import httpx
import yaml

from .place import new_folder
from .server import HOST, HttpServer, LabError, Server, free_port, wait_for
from .tls import self_signed_certificate

CONTROLLERS = "deployment,replicaset,daemonset,statefulset,serviceaccount,namespace,garbagecollector,endpointslice"


class Etcd(HttpServer):
    def __init__(self):
        super().__init__("etcd", ready_path="/health")
        peer = f"http://{HOST}:{free_port()}"
        self.command = [
            *("etcd", "--data-dir=data", "--unsafe-no-fsync"),
            *(f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
        ]


class ApiServer(HttpServer):
    """kube-apiserver with RBAC. `request` and `get` act as the administrator."""

    def __init__(self, etcd):
        super().__init__("kube-apiserver", ready_path="/readyz")
        self.ca_file, key = self_signed_certificate(self.folder)
        self.admin_token = secrets.token_hex()
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,1,system:masters\n")
        self.command = [
            *("kube-apiserver", f"--etcd-servers={etcd.url}", "--endpoint-reconciler-type=none"),
            *(f"--bind-address={HOST}", f"--advertise-address={HOST}", f"--secure-port={self.port}"),
            *(f"--tls-cert-file={self.ca_file}", f"--tls-private-key-file={key}"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC", f"--service-account-issuer={self.url}"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-cluster-ip-range=10.96.0.0/16", "--kubelet-preferred-address-types=InternalIP"),
            "--allow-privileged",
        ]
        self._client = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.admin_token}"},
            verify=ssl.create_default_context(cafile=self.ca_file),
        )

    @property
    def url(self):
        return f"https://{self.address}"

    def request(self, method, path, timeout=120, **options):
        return self._client.request(method, path, timeout=timeout, **options).raise_for_status()


class ControlPlane:
    """etcd, `api_server` and the controller manager. `kubeconfig` is the administrator's.

    Starting `api_server` again keeps the data, the address and the tokens.
    """

    def __init__(self):
        self.etcd = Etcd()
        self.api_server = ApiServer(self.etcd)
        self.kubeconfig = self.kubeconfig_with_token(self.api_server.admin_token)
        self.controller_manager = Server(
            "kube-controller-manager",
            [
                *("kube-controller-manager", f"--kubeconfig={self.kubeconfig}", f"--controllers={CONTROLLERS}"),
                *("--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400"),
            ],
        )

    def __enter__(self):
        try:
            self.etcd.start()
            self.api_server.start()
            self.controller_manager.launch()
            self._wait_for_default_account("default")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in (self.controller_manager, self.api_server, self.etcd):
            server.kill()

    def kubectl(self, *arguments, stdin=""):
        """Run kubectl as the administrator and return its output. A failure raises, with kubectl's message."""
        return self._run("kubectl", f"--cache-dir={self.api_server.folder}/kubectl", *arguments, stdin=stdin)

    def helm(self, *arguments):
        return self._run("helm", *arguments)

    def apply(self, manifests, namespace=None):
        """Apply YAML text, or a list of objects."""
        text = manifests if isinstance(manifests, str) else yaml.safe_dump_all(manifests)
        scope = [f"--namespace={namespace}"] if namespace else []
        return self.kubectl("apply", *scope, "--filename=-", stdin=text)

    def create_namespace(self, name=None):
        """Create a namespace that is ready for pods, and return its name (a new one by default)."""
        name = name or f"test-{secrets.token_hex(3)}"
        self.api_server.request("POST", "/api/v1/namespaces", json={"metadata": {"name": name}})
        self._wait_for_default_account(name)
        return name

    def kubeconfig_for(self, namespace, service_account):
        """A kubeconfig with only this service account's rights."""
        token = self.kubectl("create", "token", service_account, f"--namespace={namespace}")
        return self.kubeconfig_with_token(token.strip())

    def kubeconfig_with_token(self, token):
        cluster = {"server": self.api_server.url, "certificate-authority": str(self.api_server.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        path = new_folder("kubeconfig") / "config"
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return path

    def _wait_for_default_account(self, namespace):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/default"
        wait_for(lambda: self.api_server.get(path), f"the controller manager to prepare namespace {namespace}")

    def _run(self, program, *arguments, stdin=""):
        command = [program, f"--kubeconfig={self.kubeconfig}", *map(str, arguments)]
        finished = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300)
        if finished.returncode != 0:
            raise LabError(f"{' '.join(command)} failed: {finished.stderr}")
        return finished.stdout
