"""A planted secret appears in no format and no bundle."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kvdoctor.model import Origin, Report, Setting
from kvdoctor.output import FORMATS
from kvdoctor.redaction import Redactor, listed, printable
from tests.checks.cases import log, script
from tests.support import IN_PROCESS, engine, report_of, run, snapshot_of

FORMS = [
    "redis://:{}@cache:6379",
    "redis://user:{}@cache:6379/0",
    "https://{}@git.example.com/repo",
    "https://store.example.com/x?a=1&token={}&b=2",
    "HF_TOKEN={}",
    "AWS_SECRET_ACCESS_KEY: {}",
    "--api-key {}",
    "--api-key={}",
    "--requirepass '{}'",
    "Authorization: Bearer {}",
    '{{"extra": {{"password": "{}"}}}}',
    '"{{\\"s3_secret\\": \\"{}\\"}}"',
    "{{'api_key': ['{}'], 'port': 8000}}",
    "Config(aws_session_token='{}')",
]
SECRETS = st.from_regex(r"[0-9][A-Za-z0-9_.~+-]{9,40}[0-9]", fullmatch=True)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(FORMS), SECRETS, st.text("abc :=,", max_size=9))
def test_a_secret_is_masked_in_every_form(form, secret, before):
    assert secret not in Redactor().text(f"{before} {form.format(secret)} after")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text())
def test_shown_text_has_no_control_character(text):
    assert not any(ord(character) < 32 or 127 <= ord(character) < 160 for character in printable(text))


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=512",
        "LMCache hit tokens: 4096",
        "--max-num-batched-tokens 1024",
        "redis://cache:6379",
        "pass a valid --token",
        "sessionKey: x-user",
        "second pass: x",
        "Unexpected token: expected a name",
        "time_to_first_token=0.25 eos_token='</s>'",
        "AUTH failed: Bearer token is missing",
        "name it as redis://:PASSWORD@HOST:PORT",
        "in remote_url (redis://user:password@host:port)",
        "Set a password (requirepass) and put it in remote_url.",
        "requirepass is set",
        "undefined symbol: _ZN3c104cuda9SetDeviceEi in Qwen2VLForConditionalGeneration",
    ],
)
def test_ordinary_text_is_kept(text):
    assert Redactor().text(text) == text


def test_masked_json_stays_json():
    masked = Redactor().mask('{"type": "resp", "password": "a\\"b", "port": 1}')
    assert json.loads(masked) == {"type": "resp", "password": "[redacted]", "port": 1}


def test_a_password_that_is_also_a_name_changes_no_diagnosis():
    files = {"e.yaml": engine(env={"LMCACHE_REMOTE_URL": "redis://lmcache:6379", "REDIS_PASSWORD": "lmcache"})}
    (component,) = snapshot_of(files).components
    assert component.variable("LMCACHE_REMOTE_URL").value == "redis://lmcache:6379"
    assert component.variable("REDIS_PASSWORD").value == "[redacted]"


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("WORKERS", "8", True),
        ("OUR_SWITCH", "false", True),
        ("HF_HOME", "/data/models", True),
        ("VLLM_ATTENTION_BACKEND", "FLASHINFER", True),
        ("OUR_THING", "swordfish", False),
        ("AUTH_CONFIG", "swordfish", False),
        ("REDIS_PW", "1234", False),
    ],
)
def test_only_a_plainly_harmless_value_is_listed(name, value, shown):
    assert (listed(Setting(name, value, Origin("x"))).value == value) is shown


def test_a_finding_does_not_quote_an_unknown_value():
    report = report_of({"e.yaml": engine(env={"LMCACHE_SITE_THING": "swordfish"})})
    assert "LMCACHE_SITE_THING=[redacted]" in repr(report)
    assert "swordfish" not in repr(report)


def test_a_fix_never_writes_the_mask():
    finding = report_of({"e.yaml": engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "5GB"})}).findings[0]
    assert finding.changes
    finding.changes = [replace(finding.changes[0], value="redis://:[redacted]@cache")]
    assert Redactor().report(Report(status="warning", findings=[finding])).findings[0].changes == []


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Each secret is also in a setting or a line that some finding quotes."""
    monkeypatch.chdir(tmp_path)
    transfer = IN_PROCESS | {"kv_connector_extra_config": {"chunk_size": 1, "auth": {"password": "PLANTED-nested"}}}
    env = {
        "HF_TOKEN": "PLANTED-variable",
        "LMCACHE_REMOTE_URL": "lm://user:PLANTED-url@cache:81",
        "LMCACHE_EXTRA_CONFIG": '{"aws_secret_access_key": "PLANTED-json", }',
        "LMCACHE_REDIS_PASSWORD": "PLANT",
    }
    files = {
        "engine.yaml": engine(transfer=transfer, args=["--api-key", "PLANTED-flag", "--hf-token", "PLANT"], env=env),
        "engine.log": log("Login as PLANTED-variable failed", "GET redis://:PLANTED-log@c failed", level="ERROR"),
        "store.sh": script("redis-server --requirepass PLANTED-store --maxmemory 1gb"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return list(files)


@pytest.mark.parametrize(
    "command", [*(["check", "--format", name] for name in FORMATS), ["config"], ["config", "--format", "json"], ["fix"]]
)
def test_no_output_holds_a_secret(planted, command):
    result = run(*command, *planted)
    assert "redacted" in result.output
    assert "PLANT" not in result.output


def test_no_bundle_holds_a_secret(planted, tmp_path):
    (tmp_path / "other.yaml").write_text(engine("other", env={"OUR_OWN_THING": "PLANTED-unnamed"}))
    assert run("bundle", *planted, "other.yaml", "-o", "b.gz").exit_code == 0
    text = gzip.decompress((tmp_path / "b.gz").read_bytes()).decode()
    assert "OUR_OWN_THING" in text
    assert "PLANT" not in text


@pytest.mark.parametrize(
    "name", ["P2pNcclConnector", "MoRIIOConnector", "HF3FSKVConnector", "AIBrixOffloadingConnectorV1Type3"]
)
def test_a_connectors_name_is_not_taken_for_a_secret(name):
    setting = Setting("kv-transfer-config", f'{{"kv_connector": "{name}"}}', Origin("run.sh"))
    assert listed(setting) == setting
