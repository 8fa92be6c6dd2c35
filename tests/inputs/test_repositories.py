"""Which files are read, as what, and which of them make one deployment."""

import json

import pytest

from kvdoctor.model import Role
from tests.support import (
    IN_PROCESS,
    alarms,
    deployment,
    engine,
    found,
    gaps,
    report_of,
    run,
    service,
    snapshot_of,
)

REPOSITORY = {".git/HEAD": "ref: refs/heads/main\n"}
FAULTY = engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "999"})
OVER_LIMIT = "cpu-cache-exceeds-memory-limit"
ERROR = "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`."
LOGGED = f"ERROR 10-23 05:12:48 [core.py:708] {ERROR}"
SERVE = f"vllm serve org/Llama-8B --kv-transfer-config '{json.dumps(IN_PROCESS)}'"


def half(mode, page):
    return f"python3 -m sglang.launch_server --model-path org/chat --disaggregation-mode {mode} --page-size {page}\n"


def fenced(*parts):
    return "".join(f"```\n{part}\n```\n\n" if number % 2 else f"{part}\n\n" for number, part in enumerate(parts))


@pytest.mark.parametrize(
    "files",
    [
        {"ops.md": fenced("## When it will not start\n\nIf you see this, shorten the context:", LOGGED)},
        {"README.md": fenced("# Errors", LOGGED)},
        {"docs/memory.rst": f"Memory\n~~~~~~\n\n::\n\n    {LOGGED}\n"},
        {"tips.txt": f'Whenever the log says "{ERROR}", shorten the context.\n'},
        {"watch.sh": f'#!/bin/sh\n# {ERROR}\ngrep -q "{ERROR}" log && echo "{ERROR}"\n'},
        {"alerts.yaml": f"rules:\n- match: '{ERROR}'\n"},
        {"errors.json": json.dumps({"retry": [ERROR]}, indent=1)},
        {"site.conf": f"# {ERROR}\nretries=3\n"},
        {"errors.rs": f'const FATAL: &str = "{ERROR}";\n'},
        {"errors.py": f'FATAL = "{ERROR}"\n'},
        REPOSITORY | {"notes/incident.md": fenced("I saw this:", LOGGED)},
        REPOSITORY | {"tests/crash.log": LOGGED, "a/testdata/bad.yaml": FAULTY},
    ],
    ids=lambda files: list(files)[-1],
)
def test_a_quoted_error_is_no_log(files):
    assert not alarms(report_of(files | {"engine.yaml": engine()}))


@pytest.mark.parametrize(
    "files",
    [
        {"error.txt": ERROR},
        {"notes.md": fenced("Last night:", LOGGED)},
        {"README.md": fenced("I restarted it and got this:", LOGGED)},
        {"help.md": f"My engine stops with `{ERROR}` Any idea?"},
        {"42.md": fenced("### Describe the bug\n\nIf you run it you will see:", LOGGED)},
        REPOSITORY | {"engine.log": LOGGED},
    ],
    ids=lambda files: list(files)[-1],
)
def test_a_reported_error_counts(files):
    assert "kv-cache-too-small" in alarms(report_of(files | {"engine.yaml": engine()}))


@pytest.mark.parametrize(
    "wrap",
    [
        "> ```yaml\n{quoted}> ```\n",
        "1. The manifest:\n\n    ~~~yaml\n{indented}    ~~~\n",
        "<details>\n````yaml title=a.yaml\n{plain}````\n</details>\n",
        "The manifest:\n\n{indented}\nThat is all that we have.\n",
    ],
)
def test_a_pasted_report_has_the_root_of_its_parts(wrap):
    log = "ERROR 10-23 05:12:48 [core.py:708] EngineCore failed to start.\n"
    forms = {
        name: "".join(f"{start}{line}\n" for line in FAULTY.splitlines())
        for name, start in (("plain", ""), ("quoted", "> "), ("indented", "    "))
    }
    text = f"It dies at once.\n\n{wrap.format(**forms)}\nThe log:\n\n```\n{log}```\n"
    pasted, apart = report_of({"issue.md": text}), report_of({"a.yaml": FAULTY, "a.log": log})
    assert alarms(pasted) == alarms(apart) and alarms(pasted)[0] == OVER_LIMIT
    assert "999" in text.split("\n")[pasted.findings[0].evidence[0].line - 1]


def test_halves_that_have_no_alternative_are_one_deployment():
    assert "replicas-disagree" in alarms(report_of({"p.sh": half("prefill", 16), "d.sh": half("decode", 64)}))
    guide = fenced("## Prefill", half("prefill", 16), "## Decode", half("decode", 64))
    assert "replicas-disagree" in alarms(report_of(REPOSITORY | {"guide.md": guide}))


def test_what_rests_on_a_shared_folder_is_only_possible():
    files = {f"{mode}-{page}.sh": half(mode, page) for mode in ("prefill", "decode") for page in (16, 64)}
    assert {each.certainty for each in report_of(files).findings if each.check == "replicas-disagree"} == {"possible"}


def test_the_sections_of_a_guide_are_not_compared():
    parts = [each for page in (16, 64) for each in (f"## {page}", half("prefill", page), "And:", half("decode", page))]
    assert not found(report_of(REPOSITORY | {"guide.md": fenced(*parts)}), "replicas-disagree")


def test_a_variable_reaches_only_its_own_section():
    guide = fenced(
        "## Small", "export CUDA_VISIBLE_DEVICES=0", "Then:", "vllm serve m -tp 2", "## Large", "vllm serve m -tp 4"
    )
    report = report_of(REPOSITORY | {"guide.md": guide, "other.sh": "vllm serve m -tp 8\n"})
    assert "2 ranks" in found(report, "too-few-gpus").summary


def test_a_version_in_a_guide_reaches_no_other_file():
    files = {"install.md": fenced("# Install", "pip install lmcache==0.3.1"), "serve.sh": SERVE}
    assert [each.version("lmcache") for each in snapshot_of(files).components] == [None]


@pytest.mark.parametrize("rest", ["...", "\u2026", "[OPTIONS]", "<other flags>"])
def test_a_command_with_a_part_left_out_is_partial(rest):
    text = fenced("# Tuning", f"python -m sglang.launch_server --model-path <model> --hicache-ratio 3 {rest}")
    (process,) = snapshot_of({"tuning.md": text}).components
    assert not process.flags_complete and process.flag("hicache-ratio").value == "3"


@pytest.mark.parametrize("names", [("small.yaml", "large.yaml"), ("small/a.yaml", "large/a.yaml")])
def test_workloads_of_one_name_are_judged_apart(names):
    def variant(size):
        mounted = {"envFrom": [{"configMapRef": {"name": "sizes"}}]}
        data = "kind: ConfigMap\nmetadata: {name: sizes, namespace: llm}\n"
        data += f"data: {{LMCACHE_MAX_LOCAL_CPU_SIZE: '{size}'}}"
        return f"{engine(**mounted)}---\n{data}"

    report = report_of(dict(zip(names, (variant(9), variant(999)), strict=True)))
    assert len(report.examined) == 2 and found(report, OVER_LIMIT).deployment == names[1]


def test_a_store_in_another_folder_is_joined_by_its_service():
    store = deployment("kv", image="redis:7", args=["--maxmemory", "1gb"]) + "---\n" + service("kv", 6379)
    files = {"store/all.yaml": store, "chat/all.yaml": engine(env={"LMCACHE_REMOTE_URL": "redis://kv.llm:6379"})}
    assert alarms(report_of(files)) == ["redis-cannot-evict"]
    assert (
        alarms(report_of(files | {"chat/all.yaml": files["chat/all.yaml"].replace(":6379", ":6380")}))[0]
        == "link-has-no-listener"
    )


def test_a_config_file_in_another_folder_is_joined_by_its_path():
    script = f'LMCACHE_CONFIG_FILE="$(dirname "$0")/../conf/a.yaml" {SERVE}\n'
    (process,) = snapshot_of({"bin/serve.sh": script, "conf/a.yaml": "chunk_size: 512\n"}).components
    assert [each.value for each in process.config] == ["512"]


def test_compose_profiles_are_alternatives():
    def variant(name):
        return f"  {name}: {{image: vllm/vllm-openai, profiles: [{name}], environment: [CUDA_VISIBLE_DEVICES=0]}}\n"

    assert not alarms(report_of({"compose.yaml": f"services:\n{variant('a')}{variant('b')}"}))
    together = variant("a") + variant("b").replace("[b]", "[a]")
    assert alarms(report_of({"compose.yaml": f"services:\n{together}"})) == ["gpu-memory-unavailable"]


def test_ignored_and_excluded_files_are_left_out():
    files = {".gitignore": "*.yaml\n!keep*.yaml\n\\\n", "a/.gitignore": "!b.yaml\n", "a/b.yaml": engine("b")}
    files |= {"old.yaml": FAULTY, "keep.yaml": engine("kept"), "vendor/x/keep.yaml": FAULTY}
    report = report_of(files, excluded=("vendor/",))
    assert [each.subject for each in report.examined] == ["llm/kept", "llm/b"]
    assert "old.yaml: left out by .gitignore" in gaps(report)


def test_a_repository_lists_only_what_seems_to_launch_an_engine():
    files = {"LICENSE": "Free.", "logo.png": b"\x89PNG\0\0", "bad.yaml": "a: [", "requirements.txt": "vllm==0.11.0\n"}
    files |= {".ci/run.js": 'spawn("vllm serve " + model)\n'}
    assert [gap.what for gap in snapshot_of(REPOSITORY | files).gaps] == [".ci/run.js"]
    assert not snapshot_of(REPOSITORY | files).components


@pytest.mark.parametrize(
    ("text", "fails"),
    [(FAULTY + "\tx: [", True), (FAULTY + "{{- if .Values.x }}\n", False), ("kind: Ingress\n a: [", False)],
)
def test_only_an_engines_manifest_that_cannot_be_parsed_fails_the_check(text, fails):
    assert bool(found(report_of({"a.yaml": engine("a"), "b.yaml": text}), "manifest-not-parsed")) is fails


def test_a_script_among_many_is_followed_for_a_shorter_time():
    switches = "".join(f'if [ -n "$S{n}" ]; then FLAGS="$FLAGS --s{n}"; fi\n' for n in range(5))
    script = f"#!/bin/bash\nFLAGS=\n{switches}vllm serve m $FLAGS\n"
    others = {f"{number}.sh": "ls\n" for number in range(30)}
    few, many = (snapshot_of(REPOSITORY | {"serve.sh": script} | more).components for more in ({}, others))
    assert len(few) == 32 > len(many) > 0 and {each.role for each in many} == {Role.ENGINE}


def test_a_report_is_grouped_by_deployment_with_short_paths(tmp_path):
    for name in ("eu", "us"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "all.yaml").write_text(FAULTY)
    lines = run("check", tmp_path, env={"COLUMNS": "400"}).output.splitlines()
    assert {"eu/all.yaml", "us/all.yaml"} <= set(lines)
    assert sum(str(tmp_path) in line for line in lines) == 1


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("Deploy/engin.yaml", "did you mean deploy/engine.yaml?"),
        ("http://127.0.0.1:8000", "--url http://127.0.0.1:8000"),
        ("localhost:8000", "--url http://localhost:8000"),
        ("redis://:hunter2@127.0.0.1", "--url URL"),
    ],
)
def test_a_path_that_is_not_there_is_an_error_beside_a_sound_one(argument, message, tmp_path, monkeypatch):
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy/engine.yaml").write_text(engine())
    monkeypatch.chdir(tmp_path)
    result = run("check", "deploy", argument)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("outer", ["docker exec chat", "ssh gpu-1", "./cluster.sh --solo exec"])
def test_a_launch_through_another_program_is_partial(outer):
    script = f"#!/bin/sh\npkill -f vllm serve --port 1\nexport CUDA_VISIBLE_DEVICES=0\n{outer} vllm serve m --port 2\n"
    (process,) = snapshot_of({"a.sh": script}).components
    assert (process.integer_flag("port"), process.env, process.env_complete) == (2, [], False)


def test_an_engine_that_is_not_understood_is_listed_beside_a_store_that_is():
    script = '#!/bin/sh\nredis-server &\nsubmit --job "vllm serve m"\n'
    assert "a.sh: it seems to launch an engine" in gaps(report_of({"a.sh": script}))


def test_two_whole_stacks_in_one_section_are_not_compared():
    first, second = (half("prefill", page) + half("decode", page) for page in (16, 64))
    assert not found(report_of({"README.md": fenced("# Run", first, "Or:", second)}), "replicas-disagree")


@pytest.mark.parametrize(("host", "joined"), [("kv", True), ("localhost", False)])
def test_scripts_are_joined_by_their_stores_address(host, joined):
    start = f"export PYTHONHASHSEED=0 LMCACHE_REMOTE_URL=redis://{host}:6379\n"
    files = {
        "a.sh": f"{start}LMCACHE_CHUNK_SIZE=256 {SERVE} --port 8000\n",
        "b.sh": f"{start}LMCACHE_CHUNK_SIZE=512 {SERVE} --port 8000\n",
    }
    assert alarms(report_of(files)) == ["replicas-disagree"] * joined


def test_an_incident_may_keep_its_logs_in_a_folder_of_their_own():
    log = "ERROR 10-23 05:12:48 [core.py:708] EngineCore failed to start.\n"
    report = report_of({"manifests/a.yaml": FAULTY, "logs/chat.log": log})
    assert [each.check for each in report.findings if not each.caused_by] == [OVER_LIMIT]


def test_a_placeholder_for_envsubst_is_unknown_until_it_is_set():
    files = {"a.yaml": engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "${CACHE_GIB}"})}
    assert not alarms(report_of(files))
    assert alarms(report_of(files, assumed=("CACHE_GIB=999",))) == [OVER_LIMIT]


@pytest.mark.parametrize("name", ["faq.service", "tutorial-api.conf", "faq-bot-unit.txt", "guide-api-issue.md"])
def test_a_service_that_is_named_like_a_guide_is_read(name):
    text = "[Service]\nExecStart=/usr/bin/vllm serve org/Llama-8B --port 8000\n"
    assert [each.flag("port").value for each in snapshot_of({name: text}).components] == ["8000"]
