"""Finding the cluster and who to be in it: a kubeconfig's context, or else the pod's own service account."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kubernetes import config
from kubernetes.client import Configuration

from kvdoctor.errors import KvdoctorError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Credentials:
    """Raises KvdoctorError. The kubeconfig is never written to."""

    def __init__(self, context: str = "") -> None:
        self.configuration = Configuration()
        paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
        has_kubeconfig = any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep))
        self.in_cluster = not has_kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ
        if not has_kubeconfig and not self.in_cluster:
            raise KvdoctorError(f"there is no kubeconfig at {paths}; set KUBECONFIG")
        with _explained("the pod's service account" if self.in_cluster else f"kubeconfig {paths}"):
            self.context, self.namespace = self._from_pod() if self.in_cluster else self._from_file(paths, context)

    def authorization(self) -> str:
        """The header's value now: a rotated token is read again, and an expired credential plugin is run again."""
        with _explained("the cluster's credentials"):
            return str(next((each["value"] or "" for each in self.configuration.auth_settings().values()), ""))

    def _from_pod(self) -> tuple[str, str]:
        loader = config.incluster_config.InClusterConfigLoader(
            str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
        )
        loader.load_and_set(self.configuration)
        return "", (SERVICE_ACCOUNT / "namespace").read_text().strip()

    def _from_file(self, paths: str, name: str) -> tuple[str, str]:
        merged = config.kube_config.KubeConfigMerger(paths).config
        if merged is None:
            raise ValueError("it is empty")
        contexts = [each["name"] for each in merged.safe_get("contexts") or []]
        name = name or merged.safe_get("current-context") or ""
        if name not in contexts:
            problem = f"it has no context {name!r}" if name else "it has no current context"
            raise ValueError(f"{problem}; pass --context with one of: {', '.join(contexts) or 'none'}")
        # With no base path, a relative file is looked for beside the kubeconfig that names it.
        loader = config.kube_config.KubeConfigLoader(merged, name, config_base_path=None)
        loader.load_and_set(self.configuration)
        return name, loader.current_context["context"].get("namespace") or "default"


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """The client raises errors of many kinds, and only logs a credential plugin's failure before going on without."""
    failures: list[str] = []

    def keep(record: Any) -> bool:
        ours = "kubernetes" in record.pathname and record.levelno >= logging.ERROR
        if ours:
            failures.append(record.getMessage())
        return not ours

    logging.root.addFilter(keep)
    try:
        yield
    except Exception as error:
        # A YAML error goes on to quote the file, which holds credentials.
        failures.append(str(error).partition("\n")[0] or type(error).__name__)
    finally:
        logging.root.removeFilter(keep)
    if failures:
        raise KvdoctorError(f"{what} cannot be used: {failures[0]}")
