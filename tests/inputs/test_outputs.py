"""The output of commands, and the component that each part of it is given to."""

import pytest

from kvdoctor.model import Role
from kvdoctor.model.units import GIB, MIB
from tests.inputs.samples import ENGINES, GPUS, KILLED, OTHERS, PODS
from tests.support import snapshot_of


def by_role(files):
    components = snapshot_of(files).components
    assert len({each.role for each in components}) == len(components), components
    return {each.role: each for each in components}


@pytest.mark.parametrize(
    "text",
    [
        "lmcache==0.4.7\n",
        "lmcache[cuda] == 0.4.7  # pinned\n",
        "Package  Version\n-------- -------\nlmcache  0.4.7   /src/LMCache\n",
        "Name: lmcache\nVersion: 0.4.7\nSummary: A cache\n",
        "lmcache @ https://example.com/lmcache-0.4.7-cp312-cp312-linux_x86_64.whl#sha256=00\n",
        "[conda] lmcache                   0.4.7                    pypi_0    pypi\n",
        "- **LMCache version**: `v0.4.7`\n",
        "pip install lmcache==0.4.7\n",
    ],
)
def test_a_version_reaches_the_process_beside_it(text):
    assert by_role({"serve.sh": ENGINES["serve.sh"], "paste": text})[Role.ENGINE].version("lmcache") == (0, 4, 7)


@pytest.mark.parametrize("text", ["lmcache>=0.4.7\n", "# lmcache==0.4.7\n", "lmcache==0.4.6\nlmcache==0.4.7\n"])
def test_no_version_is_guessed(text):
    assert by_role({"serve.sh": ENGINES["serve.sh"], "paste": text})[Role.ENGINE].version("lmcache") is None


def test_a_list_named_after_one_component_applies_to_that_one():
    found = by_role({"values.yaml": ENGINES["values.yaml"], "router-pip.txt": "vllm==0.13.0\n"})
    assert (found[Role.ROUTER].version("vllm"), found[Role.ENGINE].version("vllm")) == ((0, 13, 0), None)
    assert by_role({"a.sh": ENGINES["serve.sh"], "router-pip.txt": "vllm==0.13.0\n"})[Role.ENGINE].versions == {}


def test_helm_list_gives_the_values_their_chart():
    table = "NAME\tNAMESPACE\tREVISION\tUPDATED\tSTATUS\tCHART\tAPP VERSION\nrag\tllm\t3\t2025-09-16 08:29\tdeployed\t"
    engine = by_role({"values.yaml": ENGINES["values.yaml"], "helm": table + "vllm-stack-0.1.7\t\n"})[Role.ENGINE]
    assert engine.version("chart") == (0, 1, 7) and not engine.variable("PYTHONHASHSEED")


@pytest.mark.parametrize(
    "table", [PODS, PODS.partition("\n")[2], "\n".join(" ".join(line.split()) for line in PODS.split("\n"))]
)
def test_a_pod_belongs_to_its_deployment_and_other_pods_are_left_out(table):
    (engine,) = snapshot_of({"a.yaml": ENGINES["deployment.yaml"], "pods": table}).components
    (pod,) = engine.instances
    assert (pod.restarts, pod.ready, pod.node, pod.last_termination.reason) == (4, False, "node-1", "OOMKilled")


def test_a_pod_belongs_to_the_values_that_made_it():
    table = PODS.replace("chat-6d", "rag-chat-deployment-vllm-6d").replace("shop-", "rag-deployment-router-")
    found = by_role({"values.yaml": ENGINES["values.yaml"], "pods": table})
    assert [found[role].instances[0].restarts for role in (Role.ENGINE, Role.ROUTER)] == [4, 9]


def test_docker_ps_gives_a_service_its_exit_code():
    table = (
        "CONTAINER ID   IMAGE   COMMAND   CREATED       STATUS                     PORTS   NAMES\n"
        '0123456789ab   x       "vllm"    2 hours ago   Exited (137) 1 hour ago            llm-chat-1\n'
    )
    (container,) = by_role({"compose.yaml": ENGINES["compose.yaml"], "ps": table})[Role.ENGINE].instances
    assert container.last_termination.exit_code == 137


def test_warning_events_are_read_like_log_lines_of_their_pod():
    table = (
        "LAST SEEN   TYPE      REASON   OBJECT                      MESSAGE\n"
        "2m          Warning   Failed   pod/chat-6d5c8f97b4-k7r2m   Error: failed to create containerd task: "
        'exec: "lmcache_experimental_server": executable file not found in $PATH: unknown\n'
    )
    (engine,) = snapshot_of({"a.yaml": ENGINES["deployment.yaml"], "events": table}).components
    assert {event.origin.line for event in engine.events} == {2}


def test_a_table_of_services():
    table = "NAME   TYPE        CLUSTER-IP   PORT(S)\nvllm   ClusterIP   192.0.2.9    80/TCP\n"
    (service,) = snapshot_of({"services": table}).services
    assert (service.name, service.ports[0].port) == ("vllm", 80)


@pytest.mark.parametrize(
    ("name", "role"), [("VLLM::Worker_TP", Role.ENGINE), ("python3", Role.ENGINE), ("redis-server", Role.STORE)]
)
@pytest.mark.parametrize("prefix", ["", "2025-09-16T08:29:51+0000 gpu-1 kernel: "])
def test_the_kernel_kills_the_component_of_that_program(name, role, prefix):
    log = prefix + KILLED.format("chrome") + prefix + KILLED.format(name)
    found = by_role({"serve.sh": ENGINES["serve.sh"], "redis.conf": OTHERS["redis.conf"], "dmesg": log})
    killed = {
        role: [each.last_termination.origin.line for each in component.instances] for role, component in found.items()
    }
    assert killed == {Role.ENGINE: [], Role.STORE: [], role: [2]}


def test_ps_shows_a_command_line_but_no_variables():
    row = "root  812  9.1  2.0 91234 8123 ?  Ssl  08:29  12:01 python3 /bin/vllm serve m --kv-transfer-config "
    (engine,) = snapshot_of({"ps": row + '{"kv_connector": "X"} --port 81\n'}).components
    assert [flag.value for flag in engine.flags] == ["m", '{"kv_connector": "X"}', "81"]
    assert engine.flags_complete and not engine.env_complete
    assert not snapshot_of({"ps": row + '{"kv_conn\n'}).components


def test_a_query_of_nvidia_smi():
    (gpu,) = by_role({"gpus": OTHERS["gpus.csv"]})[Role.HOST].machine.gpus
    assert (gpu.index, gpu.used, gpu.total) == (3, 100 * MIB, 23028 * MIB)


def test_docker_inspect_shows_a_kill():
    inspected = ENGINES["inspect.json"].replace('"Running": true', '"OOMKilled": true, "ExitCode": 137')
    (container,) = by_role({"inspect": inspected})[Role.ENGINE].instances
    assert (container.ready, container.last_termination.reason) == (False, "OOMKilled")


def test_several_commands_describe_one_machine():
    limit = "max locked memory           (kbytes, -l) 8192\n"
    machine = by_role({"a": GPUS + OTHERS["free.txt"], "b": OTHERS["df.txt"], "c": limit})[Role.HOST].machine
    (gpu,), (shm,) = machine.gpus, machine.filesystems
    assert (gpu.name, gpu.used, gpu.total, gpu.processes[0].pid) == ("NVIDIA L40S", 9421 * MIB, 46068 * MIB, 20417)
    assert (machine.memory_total.size, machine.memory_available.size) == (125 * GIB, 100 * GIB)
    assert (shm.mount, shm.total, machine.locked_memory_limit.size) == ("/dev/shm", 64 * MIB, 8 * MIB)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("Mem: 64 1 2 0 3 60", 64 * GIB),
        ("Mem: 65536 1 2 0 3 60", 64 * GIB),
        ("Mem: 67108864 1 2 0 3 60", 64 * GIB),
        ("$ free -m\nMem: 4096 1 2 0 3 60", 4 * GIB),
        ("Mem: 1,5Ti 1Gi 2Gi 0B 3Gi 60Gi", 1536 * GIB),
        ("MemTotal:       67108864 kB", 64 * GIB),
    ],
)
def test_the_unit_of_free(text, size):
    assert by_role({"free": text})[Role.HOST].machine.memory_total.size == size


def test_redis_replies_describe_one_store():
    store = by_role({"a": '1) "maxmemory-policy"\n2) "noeviction"\n', "b": "used_memory_human:1.00M\n"})[Role.STORE]
    assert store.flag("maxmemory-policy").value == "noeviction"
    assert store.pages["redis"][0].series["redis:used_memory"][0].value == MIB


def test_pages_are_samples_of_one_process_only_while_its_counters_rise():
    def pages(*counts):
        return {f"m-{n}": f'vllm:prompt_tokens_total{{model_name="m"}} {count}\n' for n, count in enumerate(counts, 9)}

    assert [len(each.pages["vllm"]) for each in snapshot_of(pages(5, 9)).components] == [2]
    assert [len(each.pages["vllm"]) for each in snapshot_of(pages(9, 5)).components] == [1, 1]


def test_each_stream_of_a_compose_log_goes_to_its_service():
    compose = ENGINES["compose.yaml"] + ENGINES["compose.yaml"].replace("services:\n  chat", "  coder")
    log = "coder-1  | ERROR 10-23 05:12:48 [core.py:708] EngineCore failed to start.\n"
    components = snapshot_of({"compose.yaml": compose, "log": log}).components
    assert {each.hostnames[0]: bool(each.events) for each in components} == {"chat": False, "coder": True}


def test_the_errors_of_another_service_are_not_put_down_to_the_engine():
    log = "shop-1  | 2025-10-23 05:12:48 ERROR the till is on fire\n"
    found = by_role({"compose.yaml": ENGINES["compose.yaml"], "log": log})
    assert found[Role.UNKNOWN].events and not found[Role.ENGINE].events
