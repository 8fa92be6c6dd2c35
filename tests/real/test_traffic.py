"""The replay against real vLLM, request by request."""

import json
import random

from kvdoctor.traffic.records import requests_in
from kvdoctor.traffic.replay import Plan, Replay
from tests.real import lab
from tests.real.lab.place import installed

BLOCK_SIZE, BLOCKS, REQUESTS = 32, 70, 100


def next_body(chance, openings, calls):
    """A new conversation, a follow-up, a repeat, or a repeat of whole blocks."""
    kind = chance.choice(["new", "follow-up", "follow-up", "repeat", "aligned"]) if calls else "new"
    fresh = [chance.randrange(100, 9000) for _ in range(chance.randint(1, 70))]
    body = {"prompt": chance.choice(openings) + fresh, "cache_salt": chance.choice([None, None, "a", "b"])}
    if kind != "new":
        earlier = chance.choice(calls)
        prompt, answer = earlier["request"]["prompt"], earlier["response"]["choices"][0]["token_ids"]
        prompts = {"follow-up": prompt + answer + fresh, "aligned": prompt[: len(prompt) // BLOCK_SIZE * BLOCK_SIZE]}
        body = earlier["request"] | {"prompt": prompts.get(kind, prompt)[:600]}
    sampling = {"max_tokens": chance.randint(1, 6), "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    return body | sampling | {"model": lab.VLLM.model}


def test_the_replay_predicts_every_cached_token(start, kvdoctor, tmp_path):
    engine = start(lab.VLLM("--block-size", BLOCK_SIZE, "--num-gpu-blocks-override", BLOCKS))
    chance, calls = random.Random(5), []
    openings = [[chance.randrange(100, 9000) for _ in range(length)] for length in (64, 100, 150)]
    for _ in range(REQUESTS):
        body = next_body(chance, openings, calls)
        calls.append(
            {"request": body, "response": engine.request("POST", "/v1/completions", json=body, timeout=280).json()}
        )
    # Chats, whose tokens come from the model's own template.
    for question in ("What is a cache?", "What is a prefix?"):
        messages = [{"role": "system", "content": "Answer in few words. " * 20}, {"role": "user", "content": question}]
        body = {"model": engine.model, "messages": messages, "max_tokens": 2}
        calls.append(
            {"request": body, "response": engine.request("POST", "/v1/chat/completions", json=body, timeout=280).json()}
        )
    usages = [call["response"]["usage"] for call in calls]
    cached = [(usage["prompt_tokens_details"] or {}).get("cached_tokens", 0) for usage in usages]
    record = tmp_path / "calls.jsonl"
    record.write_text("".join(f"{json.dumps(call)}\n" for call in calls))

    requests = [requests_in(call)[0] for call in calls[:REQUESTS]]
    replay = Replay(Plan(block_size=BLOCK_SIZE, capacities=(BLOCKS * BLOCK_SIZE,)), requests[0])
    result = kvdoctor("traffic", record, "--url", engine.url, "--tokenizer", installed("model"), "--format=json").json

    assert list(map(replay.add, requests)) == cached[:REQUESTS]
    assert (result["block_size"], result["capacity_tokens"]) == (BLOCK_SIZE, BLOCKS * BLOCK_SIZE)
    assert (result["prompt_tokens"], result["hit_tokens"]) == (
        sum(each["prompt_tokens"] for each in usages),
        sum(cached),
    )
    assert result["misses"]["evicted"] and result["misses"]["isolated"] and cached[-1]
    assert "hits-below-replay" not in [finding["check"] for finding in result["findings"]]
