"""A planted secret appears in no format and no bundle."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdoctor.redaction import Redactor, printable
from kvdoctor.reports import FORMATS
from tests.checks.cases import log, script
from tests.support import IN_PROCESS, engine, run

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
    ],
)
def test_ordinary_text_is_kept(text):
    assert Redactor().text(text) == text


def test_masked_json_stays_json():
    masked = Redactor().mask('{"type": "resp", "password": "a\\"b", "port": 1}')
    assert json.loads(masked) == {"type": "resp", "password": "[redacted]", "port": 1}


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
