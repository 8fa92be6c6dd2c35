"""Tenants' salts and end users' words."""

import gzip
import json
from pathlib import Path

import pytest

from kvdoctor.products.lmcache.tenants import tenants
from kvdoctor.redaction.prompts import leaves_prompt_open, without_prompt
from kvdoctor.redaction.salts import is_digest, shown_salt
from tests.checks.cases import log
from tests.support import DATA, alarms, report_of, run, snapshot_of

SAID = "PRIVATE torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
REQUEST_LINES = [
    f"Received request c-1: prompt: {SAID!r}, params: SamplingParams(n=1)",
    f"Received request c-1: params: SamplingParams(stop=[{SAID!r}]), lora_request: None.",
    f"Request c-1 details: prompt: {SAID!r}, prompt_token_ids: [1]",
    f"Request c-1 JSON body: {json.dumps({'messages': [{'content': SAID}]})}",
    f"Generated response c-1 (streaming complete): output: {SAID!r}, finish_reason: stop",
    f"response_body={{streaming_complete: content={SAID!r}, chunks=2}}",
    f"Receive: obj=GenerateReqInput(rid='a', text={SAID!r})",
    f"Receive OpenAI: obj=ChatCompletionRequest(messages=[{SAID!r}])",
    f"Finish: obj=GenerateReqInput(rid='a'), out={{'text': {SAID!r}}}",
    json.dumps({"event": "request.finished", "rid": "a", "obj": {"text": SAID}}),
]


@pytest.mark.parametrize("salt", ["", "tenant-a", "acme", "team_search", "customer-42", "Tenant-B"])
def test_a_readable_salt_is_shown(salt):
    assert shown_salt(salt) == salt


@pytest.mark.parametrize(
    "salt", ["9f86d081884c7d65", "c2VjcmV0c2FsdA==", "tenant-x7Kq2", "xkqzjvwp", "83920174", "a" * 30]
)
def test_any_other_salt_is_a_stable_digest(salt):
    assert is_digest(shown_salt(salt))
    assert shown_salt(shown_salt(salt)) == shown_salt(salt)


def test_tenants_stay_apart():
    rows = [{"cache_salt": f"x9{n}Qz7", "usage_gb": n, "quota_limit_gb": 1, "quota_exists": True} for n in range(40)]
    (coordinator,) = snapshot_of({"quota.json": json.dumps({"by_cache_salt": rows})}).components
    assert {each.salt for each in tenants(coordinator)} == {shown_salt(row["cache_salt"]) for row in rows}
    assert len(tenants(coordinator)) == 40


@pytest.mark.parametrize("line", REQUEST_LINES)
def test_a_request_is_cut_from_a_record(line):
    assert "PRIVATE" not in without_prompt(line)
    assert not leaves_prompt_open(line)


def test_a_prompt_that_goes_on_below_is_noticed():
    assert leaves_prompt_open("Received request c-1: prompt: 'first line")


@pytest.mark.parametrize("line", ["Avg prompt throughput: 8.8 tokens/s", "Added request c-1.", "prompt_tokens=5"])
def test_other_records_are_whole(line):
    assert without_prompt(line) == line


LOGS = [
    *(log(line) for line in REQUEST_LINES),
    *(json.dumps({"log": log(line), "stream": "stdout"}) + "\n" for line in REQUEST_LINES[:4]),
    json.dumps({"level": "INFO", "time": "2026-01-01T00:00:00Z", "message": REQUEST_LINES[0]}) + "\n",
    log("Received request c-1: prompt: 'look:") + f"{SAID}\nRuntimeError: PRIVATE', params: SamplingParams(n=1)\n",
]


@pytest.mark.parametrize("text", LOGS)
def test_a_prompt_raises_nothing_and_is_not_stored(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (DATA / "cases/secrets/prompt-in-bundle/input/v.log").read_text() + text
    Path("vllm.log").write_text(text)
    assert alarms(report_of({"vllm.log": text})) == []
    assert run("bundle", "vllm.log", "-o", "b.gz").exit_code == 0
    assert b"PRIVATE" not in gzip.decompress(Path("b.gz").read_bytes())
