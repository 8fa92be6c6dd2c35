import json

import pytest

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.diagnosis import diagnose
from tests.live.kube.fake_api import FakeApi
from tests.support import checked


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    """No test here can reach the user's own cluster."""
    for name in ("KUBERNETES_SERVICE_HOST", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    return tmp_path / "kubeconfig"


@pytest.fixture
def api(kubeconfig):
    server = FakeApi()
    kubeconfig.write_text(json.dumps(server.kubeconfig()))
    yield server
    server.stop()


class Watching:
    def __init__(self, options):
        self.options = options
        self.observer = Observer(open_sources(options), options)

    def snapshot(self):
        return self.observer.observe()

    def report(self):
        return checked(diagnose(self.snapshot(), self.options.rules))


@pytest.fixture
def watch(api):
    """`watch(**options)` opens the cluster. Each `.report()` or `.snapshot()` is one cycle."""
    opened = []

    def open_cluster(**options):
        opened.append(Watching(Options(kube=True, **options)))
        return opened[-1]

    yield open_cluster
    for each in opened:
        each.observer.close()
