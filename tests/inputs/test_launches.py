"""Containers, units, Makefiles and programs: what each format's own rules make of the settings."""

import pytest

from kvdoctor.model import UNKNOWN, Basis, MountKind, Platform, Role
from kvdoctor.model.units import GIB
from tests.inputs.samples import ENGINES, SERVE, SIZE
from tests.support import found, report_of, snapshot_of


def only(files, **options):
    (component,) = snapshot_of(files, **options).components
    return component


def values(component):
    return {setting.name: setting.value for setting in component.env}


def docker(options):
    return only({"run.sh": f"docker run {options} vllm/vllm-openai:v0.11.0 --model m\n"})


def test_docker_run_options():
    component = only({"run.sh": ENGINES["run.sh"]})
    container, (shm,) = component.container, component.container.mounts
    assert (component.platform, component.hostnames) == (Platform.DOCKER, ["chat"])
    assert (container.gpus, container.memory_limit.size, container.ports) == (2, 64 * GIB, {"8000": 8000})
    assert (shm.path, shm.kind, shm.size.size) == ("/dev/shm", MountKind.MEMORY, 8 * GIB)


def test_shared_memory_is_the_default_or_the_hosts_unless_it_is_sized():
    assert not docker("--rm").container.mounts
    shared = docker("--shm-size 1g --ipc host").container
    assert shared.host_ipc and not shared.mounts


def test_a_container_gets_only_the_variables_that_are_passed():
    script = "export A=1 B=2\ndocker run -e A -e C --env-file vars -e D=flag vllm/vllm-openai m\n"
    component = only({"run.sh": script, "vars": 'D=file\nVLLM_E="quoted"\n'})
    assert values(component) == {"A": "1", "C": UNKNOWN, "D": "flag", "VLLM_E": '"quoted"'}
    assert component.env_complete


@pytest.mark.parametrize("options", ["--env-file absent", '"$OPTIONS" -d'])
def test_options_that_cannot_be_seen_leave_the_variables_open(options):
    assert not docker(options).env_complete


def test_compose_builds_a_dockerfile_that_runs_a_script_that_names_a_mounted_config():
    component = only(
        {
            "compose.yaml": "services:\n  chat:\n    build: {context: app, args: {CACHE: 0.5.2}}\n"
            "    environment: [A=$A, 'B=$${A}']\n    volumes: ['./mine.yaml:/etc/kv.yaml:ro']\n",
            ".env": "A=from-dotenv\n",
            "mine.yaml": "chunk_size: 64\n",
            "app/Dockerfile": "FROM vllm/vllm-openai:v0.26.0 AS base\nARG CACHE=0.1\nFROM base\n"
            "RUN --mount=type=cache,target=/c pip install \\\n  lmcache==${CACHE}\nENV A=image\n"
            'ENV LMCACHE_CONFIG_FILE /etc/kv.yaml\nENTRYPOINT ["bash", "/run.sh"]\nCOPY start.sh /run.sh\n',
            "start.sh": f"#!/bin/bash\nexec {SERVE}\n",
        }
    )
    assert (component.name, component.version("lmcache"), component.version("vllm")) == (
        "compose.yaml:chat",
        (0, 5, 2),
        (0, 26, 0),
    )
    assert (values(component)["A"], values(component)["B"]) == ("from-dotenv", "${A}")
    assert [(setting.name, setting.value) for setting in component.config] == [("chunk_size", "64")]


def test_an_upgrade_in_a_dockerfile_leaves_the_version_unknown():
    dockerfile = f"FROM lmcache/vllm-openai:v0.3.5\nRUN pip install -U lmcache\nENTRYPOINT {SERVE}\n"
    assert only({"Dockerfile": dockerfile}).version("lmcache") is None


def test_a_dockerfile_with_no_command_describes_the_private_image_beside_it():
    manifest = ENGINES["deployment.yaml"].replace("lmcache/vllm-openai:v0.4.7", "corp/serve:7")
    component = only({"a.yaml": manifest, "Dockerfile": "FROM lmcache/vllm-openai:v0.5.2\nENV PYTHONHASHSEED=0\n"})
    assert (component.version("lmcache"), values(component)["PYTHONHASHSEED"]) == ((0, 5, 2), "0")


def test_a_script_builds_and_runs_an_image():
    files = {"go.sh": "docker build -t mine .\ndocker run --ipc=host mine\n", "Dockerfile": ENGINES["Dockerfile"]}
    component = only(files)
    assert component.container.host_ipc and values(component)[SIZE] == "40"


def test_an_export_on_one_line_of_a_recipe_does_not_reach_the_next():
    makefile = f"export A := 1\nserve:\n\texport B=2\n\t{SERVE}\n"
    assert values(only({"Makefile": makefile})) == {"A": "1"}
    assert values(only({"Makefile": f".ONESHELL:\n{makefile}"})) == {"A": "1", "B": "2"}


def test_a_make_variable_under_a_condition_is_unknown_until_it_is_set():
    files = {"Makefile": "ifdef BIG\nTP = 8\nelse\nTP = 1\nendif\nserve:\n\tvllm serve m -tp $(TP)\n"}
    assert only(files).flag("tensor-parallel-size").value == UNKNOWN
    assert only(files, assumed=("TP=8",)).flag("tensor-parallel-size").value == "8"


def test_a_drop_in_replaces_the_command_and_an_environment_file_wins():
    unit = (
        "[Service]\nEnvironmentFile=-/etc/vllm.env\nEnvironment=VLLM_A=unit\nExecStart=vllm serve old\n"
        "[Service]\nExecStart=\nExecStart=vllm serve new $OPTIONS --port 80%i\n"
    )
    component = only({"unit.txt": unit, "vllm.env": 'VLLM_A=file\nOPTIONS="-tp 4"\n'})
    assert values(component)["VLLM_A"] == "file"
    assert [flag.value for flag in component.flags] == ["new", "4", f"80{UNKNOWN}"]


def test_a_unit_may_run_a_container():
    unit = "[Service]\nMemoryMax=1G\nExecStart=/usr/bin/podman run --rm docker.io/redis:7.4 --maxmemory 2gb\n"
    component = only({"redis.service": unit})
    assert (component.role, component.flag("maxmemory").value) == (Role.STORE, "2gb")
    assert component.container.memory_limit is None


def test_redis_conf_is_joined_to_the_server_that_names_it():
    compose = (
        "services:\n  kv:\n    image: redis:7\n    command: redis-server /etc/r.conf --maxmemory 2gb\n"
        "    volumes: ['./redis.conf:/etc/r.conf']\n"
    )
    store = only({"compose.yaml": compose, "redis.conf": "maxmemory 1gb\nmaxmemory-policy allkeys-lru\n"})
    assert (store.flag("maxmemory").value, store.flag("maxmemory-policy").value) == ("2gb", "allkeys-lru")
    assert store.flags_complete


def test_the_command_line_wins_over_vllms_config_file():
    component = only({"a.sh": "vllm serve --config c.yaml -tp 4\n", "c.yaml": "model: m\ntensor_parallel_size: 2\n"})
    assert (component.flag("model").value, component.integer_flag("tensor-parallel-size")) == ("m", 4)
    assert component.flags_complete


def test_a_python_program_inherits_from_its_script_and_keeps_doubtful_values_unknown():
    program = ENGINES["offline.py"] + 'if big:\n    os.environ["LMCACHE_CHUNK_SIZE"] = "512"\n'
    component = only({"run.sh": "PYTHONHASHSEED=0 python offline.py\n", "offline.py": program})
    assert values(component) == {"PYTHONHASHSEED": "0", SIZE: "40", "LMCACHE_CHUNK_SIZE": UNKNOWN}


def test_two_scripts_that_mention_each_other_are_not_both_dropped():
    files = {"a.sh": "#!/bin/sh\nvllm serve a\nsh b.sh\n", "b.sh": "#!/bin/sh\n[ -z 1 ] || sh a.sh\n"}
    assert snapshot_of(files).components


@pytest.mark.parametrize(
    "text",
    [
        f"env:\n  - name: {SIZE}\n    value: '40'\n",
        f"    - name: {SIZE}\n      value: '40'\n",
        f"environment:\n  - {SIZE}=40\n",
        f"{SIZE}: '40'\n",
        f'declare -x {SIZE}="40"\n',
        f"HOME=/root\0{SIZE}=40\0API_KEY=hidden\0",
        f'os.environ["{SIZE}"] = "40"\n',
    ],
)
def test_bare_variables_describe_an_engine_whose_other_settings_are_unknown(text):
    component = only({"paste": text})
    assert (component.role, component.basis, values(component)) == (Role.ENGINE, Basis.CONTEXT, {SIZE: "40"})
    assert not component.env_complete


def test_a_manifest_with_lines_cut_out_is_not_taken_to_be_whole():
    component = only(
        {"a.yaml": ENGINES["deployment.yaml"].replace("          env:\n", "          ...\n          env:\n")}
    )
    assert values(component) == {SIZE: "40"} and not component.env_complete


def test_a_pasted_config_goes_to_the_one_command_that_names_one():
    command = "LMCACHE_CONFIG_FILE=/path/to/config.yaml \\ \n  vllm serve m"
    assert only({"report.md": f"```\nchunk_size: 64\n```\n```\n{command}\n```\n"}).config[0].value == "64"


def test_configs_shown_with_cat_keep_their_names():
    session = (
        "$ cat a.yaml\nchunk_size: 64\n$ cat b.yaml\nchunk_size: 32\n"
        "$ LMCACHE_CONFIG_FILE=b.yaml vllm serve m --kv-transfer-config '{\n> }'\n"
    )
    engine, _ = snapshot_of({"paste": session}).components
    assert (engine.config[0].value, engine.flag("kv-transfer-config").value) == ("32", "{\n}")


@pytest.mark.parametrize(
    "text",
    [
        "--max-model-len 8 -tp 2\n",
        "image: {repository: vllm/vllm-openai, command: [vllm, serve, m]}\nextraArgs: [-tp, '2']\n",
    ],
)
def test_flags_without_their_whole_command_line_are_not_taken_to_be_all(text):
    engine = only({"paste": text})
    assert engine.integer_flag("tensor-parallel-size") == 2
    assert not engine.flags_complete and not engine.env_complete


def test_compose_services_that_share_ipc_share_their_shared_memory():
    transfer = '{"kv_connector":"LMCacheMPConnector","kv_connector_extra_config":{"lmcache.mp.host":"tcp://kv"}}'
    compose = (
        "services:\n  kv:\n    image: lmcache/standalone:v0.5.2\n    gpus: all\n    shm_size: 40g\n"
        "    command: lmcache server --host 0.0.0.0 --l1-size-gb 20 --eviction-policy LRU\n"
        "  chat:\n    image: lmcache/vllm-openai:v0.5.2\n    gpus: all\n"
        f"    command: [m, --kv-transfer-config, '{transfer}']\n"
    )
    assert found(report_of({"compose.yaml": compose}), "mp-shm-not-shared")
    assert not found(report_of({"compose.yaml": compose + "    ipc: service:kv\n"}), "mp-shm-not-shared")
