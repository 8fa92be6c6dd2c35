"""The lab's own promises, on which the other tests' verdicts rest."""

import pytest

from tests.real import lab


def test_a_server_that_cannot_start_fails_with_its_log():
    with pytest.raises(lab.LabError, match="no-such-option"):
        lab.Redis({"no-such-option": "1"}).start()


def test_a_healed_stack_serves_a_hit_from_redis(stack):
    stack.redis.kill()
    stack.heal()

    prompt = stack.prove_store()
    stack.vllm.reset_prefix_cache()
    stack.mp_server.clear_l1()

    assert stack.complete(prompt).external_hit_tokens == 256
    assert stack.mp_server.metric("lmcache_mp_lookup_hit_l2_tokens_total") == 256
