"""`kvdoctor timeline` after a real outage, with nothing but Prometheus to go by."""

import math
import time
from datetime import datetime

from tests.real import lab

REQUESTS = 26
"""In each phase: a few more than a hit rate is judged by."""


def ask_past_the_nearer_tiers(stack, prompt, count):
    """Only Redis can serve these, and each miss is written to it."""
    for _ in range(count):
        stack.vllm.reset_prefix_cache()
        stack.mp_server.clear_l1()
        stack.vllm.complete(prompt, max_tokens=1)


def wait_for_a_scrape(prometheus):
    query = f"count(timestamp(up) > {time.time()} and up == 1) == 2"
    lab.wait_for(lambda: prometheus.query(query), "a scrape of both servers", timeout=300)


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def test_a_killed_redis_is_placed_within_two_scrapes_and_before_its_effects(stack, start, kvdoctor):
    began = time.time()
    prompt = stack.prove_store()
    # A dead store shows at the next write, so a machine on which that takes long is scraped less often.
    interval = max(4, math.ceil(2 * (time.time() - began)))
    jobs = {"vllm": [stack.vllm.address], "lmcache": [stack.mp_server.address]}
    prometheus = start(lab.Prometheus(jobs, interval=f"{interval}s"))
    wait_for_a_scrape(prometheus)

    def timeline():
        return kvdoctor("timeline", "--prometheus", prometheus.url, "--since", began, "--format", "json")

    ask_past_the_nearer_tiers(stack, prompt, REQUESTS)
    wait_for_a_scrape(prometheus)
    quiet = timeline()
    try:
        killed = time.time()
        stack.redis.kill()
        ask_past_the_nearer_tiers(stack, prompt, REQUESTS)
        wait_for_a_scrape(prometheus)
        ask_past_the_nearer_tiers(stack, prompt, 1)
        wait_for_a_scrape(prometheus)
    finally:
        restored = time.time()
        stack.heal()  # The MP server does not reconnect to a new Redis, so this restarts it too.
    prompt = stack.prove_store()
    wait_for_a_scrape(prometheus)
    ask_past_the_nearer_tiers(stack, prompt, REQUESTS)
    wait_for_a_scrape(prometheus)
    result = timeline()
    print(f"began {began}, killed {killed}, restored {restored}, scraped every {interval} s\n{result.stdout}")

    assert not {"store-failing", "hits-fell"} & {event["kind"] for event in quiet.json["events"]}
    assert result.status == 1
    (incident,) = [each for each in result.json["incidents"] if each["severity"] == "critical"]
    cause = incident["first_cause"]
    assert (cause["kind"], cause["subject"]) == ("store-failing", stack.mp_server.address)
    assert abs(seconds(cause["time"]) - killed) <= 2 * interval
    kinds = [event["kind"] for event in result.json["events"] if not event["recovery"]]
    assert kinds.index("store-failing") < kinds.index("hits-fell")
    assert seconds(incident["end"]) > restored
    (impact,) = incident["impacts"]
    assert impact["before"]["hit_rate"] > 0.7 > 0.35 > impact["during"]["hit_rate"]
    assert impact["during"]["first_token_seconds"] > 0
