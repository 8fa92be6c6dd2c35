"""The manual's commands that need a server, with each address replaced by that of a server started here."""

import re
import time

import pytest
import yaml

from kvdoctor.syntax.spoken_times import parse_span
from tests.manual import PAGES, ROOT, Example, Shell, blocks, example_blocks, shell_lines
from tests.real import lab
from tests.real.clusters import serving
from tests.real.lab.server import HOST
from tests.real.nights import Night
from tests.support import CAPTURES, engine

LIVE = {
    example.line: example for block in example_blocks().values() for example in block if not example.needs_only_files
}
ADDRESS = re.compile(r"(?:\w+://)?(?::\w+@)?[a-z][\w.-]*:\d{4}\b|/var/log/vllm\.log|\$PROMETHEUS")
CONTAINER = '{pod="cache-0",container="redis"}'
CADVISOR_PAGE = f"container_memory_working_set_bytes{CONTAINER} 1e8\ncontainer_spec_memory_limit_bytes{CONTAINER} 1e9\n"


@pytest.fixture(scope="module")
def own_cluster():
    """The examples look at every namespace, and install the chart under a fixed name."""
    with lab.ControlPlane() as cluster:
        manifest = yaml.safe_load(engine())
        manifest["metadata"]["namespace"] = cluster.create_namespace("serving")
        manifest["metadata"]["labels"] = {"app": "chat"}
        manifest["spec"]["selector"] = {"matchLabels": {"app": "chat"}}
        cluster.apply([manifest])
        lab.wait_for(lambda: cluster.kubectl("get", "pods", "-n", "serving", "-o", "name"), "the engine's pod")
        yield cluster


@pytest.fixture
def shell(tmp_path, own_cluster):
    shell = Shell(tmp_path)
    shell.env |= {"KUBECONFIG": str(own_cluster.kubeconfig), "KUBECACHEDIR": str(tmp_path / "kubectl")}
    return shell


def past_of(example):
    """A well engine through a span that is named by the clock, and so may be over before any server here starts."""
    if "--until" not in example.arguments:
        return ""
    _, options = example.parse()
    since, until = parse_span(options["since"], options["until"], time.time())
    night = Night()
    night.engine("serving", span=(int(since) - 3600, int(until)))
    return night.text()


@pytest.fixture
def real_address(request, line, start, kvdoctor, shell):
    """Gives the server that stands for an address of the manual, and starts it if need be."""

    def stack():
        return request.getfixturevalue("stack")

    def agent():
        return start(kvdoctor.agent(shell.folder / "deploy"))

    def redis(**options):
        return start(lab.Redis({"maxmemory": "256mb", "maxmemory-policy": "noeviction"}, **options))

    def full_redis():
        store = redis()
        store.client.set("chunk", bytes(8_000_000))
        store.client.config_set("maxmemory", "8mb")
        return store

    def prometheus():
        start(serving(HOST, port := lab.free_port(), {"/metrics": lambda: CADVISOR_PAGE}))
        jobs = {"kvdoctor": [agent().address], "cadvisor": [f"{HOST}:{port}"]}
        server = start(lab.Prometheus(jobs, past=past_of(Example(line))))
        for series in ("kvdoctor_finding", "container_memory_working_set_bytes offset 2s"):
            lab.wait_for(lambda series=series: server.query(series), f"Prometheus to scrape {series}")
        return server

    servers = {
        "http://localhost:8000": lambda: stack().vllm.url,
        "http://vllm-0:8000": lambda: stack().vllm.url,
        "http://vllm-1:8000": lambda: stack().replica().url,
        "http://localhost:8080": lambda: stack().mp_server.url,
        "http://lmcache:8080": lambda: stack().mp_server.url,
        "/var/log/vllm.log": lambda: str(stack().vllm.log_path),
        "redis://localhost:6379": lambda: redis().url,
        "redis://:PASSWORD@cache:6379": lambda: redis(password="s3cret-word").url,
        "redis://cache:6379": lambda: full_redis().url,
        "localhost:9817": lambda: agent().address,
        "http://node-1:9817": lambda: agent().url,
        "http://node-2:9817": lambda: agent().url,
        "http://prometheus:9090": lambda: prometheus().url,
        "$PROMETHEUS": lambda: prometheus().url,
    }
    return lambda shown: servers[shown[0]]()


def serve_until_ready(example, kvdoctor):
    with kvdoctor.agent(*example.arguments[1:]) as agent:
        assert agent.get("/report")["examined"]
        # No prompt may be left in flight in the shared engines.
        engines = example.line.count("--url") - 1 if "--probe cache" in example.line else 0
        lab.wait_for(lambda: agent.metric("kvdoctor_probe_success", probe="cache") == engines, "the round trips")
        assert agent.stop() == 0


@pytest.mark.parametrize("line", LIVE)
def test_an_example_works_on_real_servers(line, shell, real_address, kvdoctor):
    example = Example(ADDRESS.sub(real_address, line))
    assert set(re.findall(r"://(?:\S*@)?([^:/\s]+)", example.line)) <= {HOST}
    name, _ = example.parse()
    if name == "serve":
        serve_until_ready(example, kvdoctor)
        return
    shell.env["CUDA_VISIBLE_DEVICES"] = ""

    status, output = shell.follow(example)

    if name == "probe gpu":
        assert status == 2 and "no GPU" in output, output
    else:
        assert status in ((0, 1) if name == "check" else (0,)), output
        assert "target-unreachable" not in output


def test_the_chart_installs_as_shown(shell, own_cluster):
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in shell_lines(block)]
    (install,) = [line for line in lines if line.startswith("helm install")]
    (forward,) = [line for line in lines if line.startswith("kubectl port-forward")]

    finished = shell.run(install)

    assert finished.returncode == 0, finished.stderr
    # With no kubelet there is nothing to forward to.
    *service, port = forward.removesuffix("&").split()[2:]
    assert own_cluster.kubectl("get", *service, "--output=jsonpath={.spec.ports[0].port}") == port


def test_the_sidecars_kustomization_applies_as_shown(shell, own_cluster):
    own_cluster.create_namespace("llm")
    (shell.folder / "kvdoctor").symlink_to(ROOT)
    (folder := shell.folder / "patched").mkdir()
    (folder / "kustomization.yaml").write_text(blocks(ROOT / "docs/deployment.md", "yaml")[0])
    (folder / "rendered.yaml").write_text((CAPTURES / "production-stack-0.1.12/cache-server/rendered.yaml").read_text())

    finished = shell.run("cd patched && kubectl apply -k . --dry-run=server --output=yaml")

    assert finished.returncode == 0, finished.stderr
    assert "image: registry.example.com/kvdoctor:VERSION" in finished.stdout
