"""The dashboards on the real stack. Those of SGLang are tested with it, and the panels for faults with the agent."""

from tests.real.dashboards import NEED_A_FAULT, NEED_A_QUOTA, empty_panels_under_traffic


def test_the_dashboards_show_a_real_vllm_and_its_cache(stack, start, kvdoctor):
    agent = start(kvdoctor.agent(*(f"--url={url}" for url in stack.urls), "--interval=2s", "--timeout=60s"))
    assert empty_panels_under_traffic(stack.vllm, agent) <= NEED_A_FAULT | NEED_A_QUOTA
