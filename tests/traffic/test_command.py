"""`kvdoctor traffic`, and requests beside a deployment."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import pytest

from kvdoctor.inputs.requests import RequestFiles
from kvdoctor.model import Origin, limits
from kvdoctor.products.model_shapes import model_shape
from tests.support import CAPTURES, DATA, alarms, engine, found, gaps, report_of, run
from tests.traffic.workloads import FORMATS, chats, lines, templated, token_ids

RECORDING = DATA / "traffic/cached-tokens-block-32"
LLAMA_70B = {"num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8, "hidden_size": 8192}
DEEPSEEK = {"num_hidden_layers": 61, "num_attention_heads": 128, "kv_lora_rank": 512, "qk_rope_head_dim": 64}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="requests.jsonl"):
    Path(name).write_text(text)
    return name


def traffic(*arguments, **keywords):
    result = run("traffic", *arguments, "--format=json", **keywords)
    assert result.exit_code in (0, 1), result.output
    return json.loads(result.stdout)


def refusal(*arguments):
    result = run("traffic", *arguments)
    assert result.exit_code == 2
    return result.output


def checks(result):
    return [finding["check"] for finding in result["findings"]]


def prompts(*ids, **fields):
    return lines({"model": "m", "prompt": list(each), **fields} for each in ids)


def test_the_json_follows_the_contract():
    first, second = range(100, 140), range(200, 240)
    name = written(prompts(first, second, first) + prompts(first, cache_salt="a"))

    result = traffic(name, "--block-size=8", "--capacity=48", "--capacity=1k")

    assert (result["schema"], result["requests"], result["prompt_tokens"], result["ceiling"]) == (1, 4, 160, 0.2)
    assert result["curve"] == [
        {"capacity_tokens": 48, "hit_tokens": 0, "hit_rate": 0},
        {"capacity_tokens": 1000, "hit_tokens": 32, "hit_rate": 0.2},
    ]
    assert result["misses"] == {
        "first-seen": 64,
        "prefix-changed": 0,
        "evicted": 32,
        "other-replica": 0,
        "isolated": 32,
        "partial-block": 32,
    }
    assert checks(result) == ["cache-too-small-for-traffic"]


def test_the_deployment_gives_the_block_size_and_the_capacity():
    result = traffic(RECORDING / "requests.jsonl.gz", RECORDING / "metrics.prom")

    assert (result["block_size"], result["capacity_tokens"], result["hit_tokens"]) == (32, 7040, 52032)
    assert result["measured_hit_rate"] == result["hit_rate"]
    assert result["status"] == "ok"


def test_the_size_for_a_target_reaches_it():
    name = written(lines(chats()))
    size = traffic(name, "--target=75%")["target"]["capacity_tokens"]

    enough, less = traffic(name, f"--capacity={size}", f"--capacity={size - 64}")["curve"]

    assert less["hit_rate"] < 0.75 <= enough["hit_rate"]
    assert "No size reaches" in run("traffic", name, "--target=0.99").output


def test_routing_is_compared():
    result = traffic(written(lines(chats(sessions=16, answer=2000))), "--replicas=4", "--capacity=40000")
    rates = {each["routing"]: each["hit_rate"] for each in result["routings"]}

    assert rates["round-robin"] + 0.1 < min(rates["session"], rates["prefix"]) <= rates["shared"] == result["ceiling"]
    assert max(each["busiest_share"] for each in result["routings"]) < 0.4
    assert "routing-scatters-prefixes" in checks(result)


def test_records_that_name_their_replica_are_replayed_there():
    records = [{"prompt": list(range(33)), "api_base": f"http://engine-{number}"} for number in (0, 1, 0)]

    result = traffic(written(lines(records)))

    assert (result["routing"], result["replicas"], result["misses"]["other-replica"]) == ("recorded", 2, 32)


def test_a_manifest_gives_the_replicas_and_each_tier():
    manifest = engine(args=["--tensor-parallel-size=2"], env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "5"})
    written(manifest.replace("spec:\n  template", "spec:\n  replicas: 3\n  template"), "engine.yaml")
    written(json.dumps(LLAMA_70B), "config.json")
    written(lines(chats()))

    result = traffic(".", "--capacity=10GiB")
    (component,) = json.loads(run("config", ".", "--format=json").stdout)["components"]

    assert (result["replicas"], result["bytes_per_token"], result["capacity_tokens"]) == (3, 327_680, 32_768)
    assert [each["tokens"] for each in result["tiers"]] == [each["tokens"] for each in component["tiers"]] == [32_768]
    assert all(each["mp_server_bytes"] == round(each["bytes"] / 0.64) for each in result["sizes"])


@pytest.mark.parametrize(
    ("config", "ranks", "size", "hybrid"),
    [
        (LLAMA_70B, 8, 327_680, False),
        (LLAMA_70B, 16, 655_360, False),
        (DEEPSEEK, 1, 70_272, False),
        ({"text_config": LLAMA_70B | {"layer_types": ["sliding_attention", "full_attention"] * 40}}, 1, 163_840, True),
        (LLAMA_70B | {"sliding_window": 4096, "use_sliding_window": False}, 1, 327_680, False),
    ],
)
def test_bytes_per_token(config, ranks, size, hybrid):
    shape = model_shape(config, Origin("config.json"))

    assert (shape.bytes_per_token(ranks), shape.hybrid) == (size, hybrid)


def test_a_hybrid_model_makes_the_figures_upper_bounds():
    model = written(json.dumps(LLAMA_70B | {"full_attention_interval": 4}), "model.json")

    assert any("upper bounds" in note for note in traffic(written(lines(chats())), "--model", model)["notes"])


def with_usage(share):
    return lines(
        {
            "request": body,
            "response": {"usage": {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": share}}},
        }
        for body in chats()
    )


def test_recorded_hits_far_below_the_replay_are_a_fault():
    assert alarms(report_of({"calls.jsonl": with_usage(800)})) == []
    assert alarms(report_of({"calls.jsonl": with_usage(120)})) == ["hits-below-replay"]
    assert "broken, not small" in traffic(written(with_usage(120)), "--capacity=1M")["findings"][0]["summary"]
    assert checks(traffic(written(with_usage(120)), "--capacity=200")) == ["cache-too-small-for-traffic"]


def test_counters_far_below_the_replay_are_a_fault():
    page = (RECORDING / "metrics.prom").read_text()
    files = {"requests.jsonl.gz": RECORDING / "requests.jsonl.gz"}

    assert alarms(report_of(files | {"metrics.prom": page})) == []
    assert alarms(report_of(files | {"metrics.prom": page.replace("52032.0", "9000.0")})) == ["hits-below-replay"]


def test_the_shortfall_is_linked_to_its_cause():
    logs = {path.name: path for path in (CAPTURES / "lmcache-engine-0.5.7.post1/redis-killed").glob("*.log")}

    report = report_of(logs | {"calls.jsonl": with_usage(50)})

    assert found(report, "hits-below-replay").caused_by == found(report, "remote-store-unreachable").id


@pytest.mark.parametrize("size", [16, 512])
def test_a_trace_shows_its_block_size_and_its_ids_are_chained(size):
    trace = [{"input_length": 2 * size + 3, "hash_ids": ids} for ids in ([1, 2, 3], [9, 2, 3], [1, 2, 4])]

    result = traffic(written(lines(trace)))

    assert (result["block_size"], result["hit_tokens"]) == (size, 2 * size)


def test_a_repeated_lmcache_lookup_counts_once():
    lookup = {"model_name": "m", "chunk_size": 256, "seq_len": 600, "chunk_hashes": ["0x1f", "0x2e"]}

    result = traffic(written(lines(lookup | {"request_id": name} for name in "aab")))

    assert (result["requests"], result["hit_tokens"]) == (2, 512)


def test_lmcache_token_traces():
    ids = {"arrayValue": {"values": [{"intValue": str(number)} for number in range(20)]}}
    span = {"name": "mp.request.trace", "attributes": [{"key": "lmcache.input_ids", "value": ids}]}

    assert traffic(written(lines([span, span])))["hit_tokens"] == 16


def test_a_vllm_log_counts_each_request_once_with_its_own_tokens_and_adapter():
    bodies = chats(turns=1, sessions=2)
    log = FORMATS["vllm log"](bodies)
    adapted = log.replace("lora_request: None", "lora_request: LoRARequest(lora_name='a', lora_int_id=1)", 1)

    plain = traffic(written(log, "vllm.log"))

    assert (plain["requests"], plain["estimated"]) == (2, False)
    assert plain["prompt_tokens"] == sum(len(token_ids(templated(body))) for body in bodies)
    assert traffic(written(adapted, "vllm.log"))["misses"]["isolated"] == plain["hit_tokens"] > 0


def test_gzip_standard_input_and_the_order_of_an_export_change_nothing():
    def figures(*arguments, **keywords):
        result = traffic(*arguments, "--capacity=3000", **keywords)
        return result["curve"], result["misses"]

    text = lines(chats())
    Path("requests.gz").write_bytes(gzip.compress(text.encode()))

    assert figures("requests.gz") == figures("-", input=text) == figures(written(FORMATS["langfuse"](chats())))


def test_a_table_may_have_a_title_and_another_spelling():
    clean = FORMATS["langfuse table"](chats())
    header, _, rows = clean.partition("\n")

    edited = traffic(written(f"Export of Monday\n\n{header.upper().replace(',', ', ')}\n{rows}\n,,,,\n"))

    assert edited["misses"] == traffic(written(clean))["misses"]
    assert edited["misses"] == traffic(written(f"id,Trace Id,type,Start Time,input\n{rows}"))["misses"]


def test_bad_lines_are_named_and_cost_only_themselves():
    good = lines(chats(turns=2)).splitlines()
    bad = ['{"messages": [{"role": "us', "", '{"messages": [{}, 7]}', '{"prompt": [1, -5]}', '{"model": "m"}']
    cut = json.dumps({"messages": [{"role": "user", "content": "a ... (litellm_truncated 9 chars) b"}]})

    result = traffic(written("\n".join(["Requests of Monday", *good[:3], *bad, cut, *good[3:]])))

    assert result["requests"] == 12
    assert sorted(gap["why"].rpartition(": ")[2] for gap in result["not_checked"]) == [
        "line 10",
        "line 7",
        "line 8",
        "line 9",
        "lines 1 and 5",
    ]


def test_what_cannot_be_replayed_is_refused_with_its_cause(monkeypatch):
    Path("dump.pkl").write_bytes(pickle.dumps({"requests": []}))
    quiet = (
        "INFO 01-15 08:00:00 [request_logger.py:66] Received request a: params: SamplingParams(), lora_request: None."
    )
    name = written(lines(chats()))

    assert "pickle" in refusal("dump.pkl")
    assert "VLLM_LOGGING_LEVEL=DEBUG" in refusal(written(quiet, "vllm.log"))
    assert "no such file" in refusal("absent.jsonl").lower()
    assert "needs the model" in refusal(name, "--capacity=200GiB")
    assert "neither tokens" in refusal(name, "--capacity=1.500")
    assert "downloads nothing" in refusal(name, "--tokenizer=absent/model")
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 1000)
    assert "one request a line" in refusal(written(json.dumps(chats(), indent=1)))


def test_other_json_with_a_prompt_field_is_left_to_its_own_reader():
    error = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
    log = lines({"level": "error", "message": error, "model": "m", "prompt": "Hi"} for _ in range(10))

    for text in (log, json.dumps({"model": "m", "fields": {"prompt": "12"}}, indent=1)):
        assert not RequestFiles().take(text.encode(), iter(()), "file", ".")


def test_check_does_not_call_a_few_requests_healthy():
    report = report_of({"body.json": lines(chats()[:2])})

    assert report.status == "unknown"
    assert "2 requests, too few" in gaps(report)


@pytest.mark.parametrize("form", FORMATS)
def test_no_prompt_or_salt_is_shown_or_stored(form):
    def planted(body, turn):
        body["messages"][0]["content"] = f"PLANTED {turn.now} PLANTED {body['messages'][0]['content']}"
        body["messages"][-1]["content"] += " PLANTED CUDA out of memory"
        body["cache_salt"] = f"PLANTED{turn.number}"

    name = written(FORMATS[form](chats(planted, turns=3)))
    run("bundle", name, "-o", "bundle.gz")
    results = [run(verb, name, "--format", each) for verb in ("traffic", "check") for each in ("text", "json")]

    assert [each.exit_code for each in results] == [1] * 4
    assert "PLANTED" not in "".join(each.output for each in results)
    assert b"PLANTED" not in gzip.decompress(Path("bundle.gz").read_bytes())
    assert (
        json.loads(run("check", "bundle.gz", "--format=json").stdout)["findings"]
        == json.loads(results[3].stdout)["findings"]
    )


def test_a_tokenizer_applies_the_chat_template():
    Path("model").mkdir()
    shutil.copy(DATA / "traffic/tokenizer.json", "model")
    template = "{{ bos_token }}{% for each in messages %} {{ each.role }} {{ each.content }}{% endfor %}"
    written(json.dumps({"chat_template": template, "bos_token": {"content": "a"}}), "model/tokenizer_config.json")
    chat = [{"messages": [{"role": "user", "content": content}]} for content in ("a b a b a", "a b b b b")]

    result = traffic(written(lines(chat)), "--tokenizer=model", "--block-size=2")

    assert (result["prompt_tokens"], result["hit_tokens"], result["estimated"]) == (14, 4, False)


def test_the_demo_draws_its_charts():
    shown = run("demo", "low-hit-rate").output

    assert all(text in shown for text in ("prefix changed █", "one shared tier █", "prompt-prefix-varies"))
