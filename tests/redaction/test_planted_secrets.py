"""Random secrets, planted in many shapes and file formats, reach no output."""

import asyncio
import gzip
import json
import random
import string
from pathlib import Path

import pytest

from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.output import FORMATS
from kvdoctor.redaction import Redactor
from tests.checks.cases import log
from tests.support import IN_PROCESS, engine, run

LOGGED = [
    "Authorization: Basic @@",
    "authorization: token @@",
    "headers={'Authorization': 'Bearer @@', 'Accept': 'json'}",
    'headers: {"authorization":"Negotiate @@"}',
    "Proxy-Authorization: NTLM @@",
    "Authorization: @@",
    "Authorization: AWS4-HMAC-SHA256 Credential=@@/x, Signature=@@",
    "Headers([(b'x-api-key', b'@@')])",
    "Cookie: theme=dark; session=@@",
    "X-Auth-Token: @@",
    "Command # 1 (AUTH @@) of pipeline",
    "Command # 1 (HELLO 3 AUTH cache @@) of pipeline",
    'sent "AUTH" "default" "@@"',
    "args=('AUTH', 'user', '@@')",
    "ACL SETUSER cache on >@@ ~* +@all",
    "CONFIG SET requirepass @@",
    "Command '['valkey-cli', '-h', 'c', '-a', '@@', 'ping']' returned 1",
    "redis-cli -h c -a @@ ping",
    "redis-cli -u redis://default:@@@c:6379 ping",
    "curl -fsu admin:@@ http://x",
    "docker login -u me -p @@ reg",
    "vllm serve m --api-key @@ @@ --port 1",
    "Namespace(api_key=['@@', '@@'], port=1)",
    "Settings(token=SecretStr('@@'))",
    "Redis(password=b'@@')",
    'body "{\\"clientSecret\\": \\"@@\\"}"',
    "env HF_TOKEN_PROD=@@ REDIS_PW=@@ VLLM_API_KEYS=@@,@@",
    "password = @@",
    "password: @@!;$x",
    "os.environ['WANDB_API_KEY'] = '@@'",
    "{'name': 'HF_TOKEN', 'value': '@@'}",
    "GET https://s.example/b?X-Amz-Signature=@@&X-Amz-Security-Token=@@",
    "GET https://maps.example/v1?key=@@",
    "POST https://hooks.example.com/services/T0/@@",
    "Endpoint=sb://x;AccountKey=@@==;Suffix=y",
    "postgresql://app:@@/#@@@db:5432/x",
    "request with cache_salt='@@' failed",
    "DELETE /quota/@@ failed",
    "GET /l2/status/@@ has no quota",
    "the password='" + "x" * 380 + "@@@@'",
]
IN_SENTENCES = ["Incorrect API key provided: @@", "wrong password '@@' for user", "<password>@@</password>"]
TRANSFER = json.dumps(IN_PROCESS)


def files():
    """Each launch has a fault that `fix` edits, so that the secrets beside it are in a diff."""
    extra = {"kv_connector_extra_config": {"chunk_size": 1, "vendor_thing": "@@", "creds": {"a": "@@"}}}
    variables = {
        "OUR_THING": "@@",
        "LMCACHE_LOCAL_CPU": "yess",
        "VLLM_SITE_EXTRA": "@@",
        "LMCACHE_SITE_THING": "@@",
        "NOTIFY_URL": "https://n.example/@@",
        "LMCACHE_REMOTE_URL": "redis://:@@@cache:6379",
        "LMCACHE_MAX_LOCAL_CPU_SIZE": "5GB",
        "LMCACHE_EXTRA_CONFIG": '{"blob_account": "@@", "nested": {"pw": "@@"}}',
    }
    arguments = ["--site-plugin-arg", "@@", "--other=@@", "--api-key", "@@", "@@", "@@"]
    return {
        "k8s/engine.yaml": engine(transfer=IN_PROCESS | extra, args=arguments, env=variables),
        "script/run.sh": (
            "#!/bin/sh\n# the old key was @@\nTHING=@@\nexport LMCACHE_MAX_LOCAL_CPU_SIZE=5GB OTHER='a @@'\n"
            "huggingface-cli login --token @@\necho @@ | sudo -S true\n"
            f"vllm serve m --api-key @@ @@ \\\n  --unheard-of @@ --kv-transfer-config '{TRANSFER}'\n"
        ),
        "compose/compose.yaml": (
            "services:\n  vllm:\n    image: lmcache/vllm-openai:v0.4.7\n    environment:\n      - A=@@\n"
            "      - LMCACHE_MAX_LOCAL_CPU_SIZE=5GB\n      - B=@@\n    env_file: .env\n"
            f"    command: [m, --hf-token, @@, --kv-transfer-config, '{TRANSFER}']\n"
            "  cache:\n    image: redis:7\n    command: redis-server --requirepass @@ --user u on >@@ allcommands\n"
            "    healthcheck:\n      test: [CMD, redis-cli, -a, @@, ping]\n"
        ),
        "compose/.env": "FROM_FILE=@@\n",
        "probe/engine.yaml": engine(livenessProbe={"exec": {"command": ["sh", "-c", "check.sh @@"]}}),
        "branch/run.sh": 'if [ "$CODE" = "@@" ]; then\n  vllm serve m\nfi\n',
        "unit/vllm.service": (
            '[Service]\nEnvironment="ONE=@@" TWO=@@\nEnvironment=LMCACHE_MAX_LOCAL_CPU_SIZE=5GB\n'
            f"ExecStart=/usr/bin/vllm serve m --api-key=@@ --kv-transfer-config '{TRANSFER}'\n"
        ),
        "image/Dockerfile": (
            "FROM lmcache/vllm-openai:v0.4.7\nENV LICENCE @@\nENV LMCACHE_MAX_LOCAL_CPU_SIZE=5GB\nARG NPM=@@\n"
            f"CMD vllm serve m --kv-transfer-config '{TRANSFER}'\n"
        ),
        "config/lmcache.yaml": (
            "chunk_size: 256\nextra_config:\n  odd_thing: @@\n  s3_secret: |\n    @@\nmax_local_cpu_size: 5GB\n"
            'remote_url: "redis://u:@@@c:6379"\nmystery: @@\n'
        ),
        "store/redis.conf": (
            "tls-key-file-pass @@\nuser a on >@@ #@@ ~* +@all\nmaxmemory 1gb\nmaxmemory-policy noeviction\n"
            'requirepass "@@"\nrename-command CONFIG @@\n'
        ),
        "python/serve.py": (
            "import os\nfrom vllm import LLM\nos.environ['ODD'] = '@@'\nos.environ['LMCACHE_CHUNK_SIZE'] = '256'\n"
            "LLM(model='m', hf_token='@@')\n"
        ),
        "start/vllm.log": log("non-default args: {'model': 'm', 'api_key': ['@@'], 'odd': '@@'}"),
        "quota/quota.json": json.dumps(
            {"by_cache_salt": [{"cache_salt": "@@", "usage_gb": 2, "quota_limit_gb": 1, "quota_exists": True}]}
        ),
        **{
            f"log{n}/vllm.log": log(f"RuntimeError: {line}", level="ERROR")
            for n, line in enumerate(LOGGED + IN_SENTENCES)
        },
    }


def plant(seed):
    """The secrets, each with the text before it."""
    chance, planted = random.Random(seed), {}
    alphabet = chance.choice([string.ascii_letters + string.digits, string.ascii_lowercase + string.digits])
    for name, text in files().items():
        while "@@" in text:
            secret = "k7q2" + "".join(chance.choices(alphabet, k=chance.randint(6, 14)))
            planted[secret] = f"{name}: {text.partition('@@')[0][-40:]}"
            text = text.replace("@@", secret, 1)
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return planted


def leaks(planted, text):
    return [place for secret, place in planted.items() if secret[:9] in text]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "400")


@pytest.mark.parametrize("seed", range(3))
def test_no_command_shows_a_secret(seed):
    planted = plant(seed)
    commands = [*(["check", "--format", name] for name in FORMATS), ["config"], ["config", "--format", "json"], ["fix"]]
    outputs = {" ".join(command): run(*command, ".").output for command in commands}
    assert run("bundle", ".", "-o", "b.gz").exit_code == 0
    outputs["bundle"] = gzip.decompress(Path("b.gz").read_bytes()).decode()

    assert {name: found for name, text in outputs.items() if (found := leaks(planted, text))} == {}
    assert all("redacted" in text for text in outputs.values())
    assert outputs["fix"].count("+++ ") >= 4


def test_an_edit_beside_a_secret_keeps_the_secret():
    planted = plant(3)
    before = {name: Path(name).read_text() for name in ("script/run.sh", "k8s/engine.yaml", "config/lmcache.yaml")}
    run("fix", "script", "k8s", "config", "--apply", "--yes")
    texts = "".join(Path(name).read_text() for name in files())
    assert [name for name, text in before.items() if Path(name).read_text() == text] == []
    assert "redacted" not in texts
    assert len(leaks(planted, texts)) == len(planted)


def test_what_a_name_shows_to_be_secret_never_reaches_a_check():
    planted = {secret: place for secret, place in plant(4).items() if place.startswith(("log", "quota"))}
    assert leaks(planted, repr(take_snapshot(Options(paths=(".",))))) == []


def test_the_agent_publishes_no_secret(capsys):
    from kvdoctor.app.sources import open_sources
    from kvdoctor_exporters.agent import Agent, AgentSettings

    planted, options = plant(5), Options(paths=(".",))
    agent = Agent(open_sources(options), options, AgentSettings(), [])
    agent.cycle()
    published = repr(agent.published) + "".join(capsys.readouterr())
    assert "sha256-" in published
    assert leaks(planted, published) == []


def test_the_screen_shows_no_secret():
    from rich.console import Console

    from kvdoctor_tui.screens.configuration import draw_settings
    from tests.tui.driving import LARGE, feed_of, opened

    planted = plant(6)

    async def pages():
        async with opened(feed_of("."), LARGE) as terminal:
            view, console, seen = terminal.app.frame.view, Console(width=400), []
            for key in "1234567":
                await terminal.press(key)
                seen.append(terminal.text())
            with console.capture() as captured:
                for component in view.scene.snapshot.components:
                    console.print(*draw_settings(component, view))
            return "".join(seen) + captured.get()

    shown = asyncio.run(pages())
    assert "OUR_THING" in shown
    assert leaks(planted, shown) == []


@pytest.mark.parametrize("line", [line for line in LOGGED if "salt" not in line and "quota" not in line])
def test_a_password_that_is_an_ordinary_word_is_masked_by_its_place_alone(line):
    assert "Swordfish9" not in Redactor().text(line.replace("@@", "Swordfish9"))


@pytest.mark.parametrize(
    "text",
    [
        "env:\n- name: THING\n  value: swordfish",
        "env:\n- value: swordfish\n  name: THING",
        "env: [{name: THING, value: swordfish}]",
        "environment:\n  THING: swordfish",
        "export THING='a swordfish'",
        "args:\n- --api-key\n- one\n- swordfish",
        "args:\n- --unheard-of\n- swordfish",
        "vllm serve --unheard-of \\\n  swordfish \\\n  --port 1",
        "password: >\n  a swordfish",
        "api_keys:\n- swordfish",
        "- name: HF_TOKEN\n  value: |\n    swordfish",
        "db:\n  password: a swordfish",
        "kind: Secret\nstringData:\n  a: swordfish",
    ],
)
def test_a_diff_masks_a_value_by_a_name_on_any_line(text):
    lines = text.split("\n")
    assert "swordfish" not in "\n".join(Redactor().line_of(lines, index) for index in range(len(lines)))


@pytest.mark.parametrize(
    "line", ["-e THING=$(SIZE)", "THING=${SIZE}", "--odd $SIZE", "THING=$(cat file)", "N=$((A + 1))"]
)
def test_a_diff_shows_a_reference(line):
    assert Redactor().line_of([line], 0) == line
