"""Mooncake's master, from saved pages. tests/real/test_mooncake.py has the live one."""

import pytest

from tests.checks.cases import page, verify
from tests.support import alarms, report_of


def master(refused=0, puts=0, batched=0, capacity=2**30, **more):
    return page(
        master_allocated_bytes=capacity * 0.9,
        master_total_capacity_bytes=capacity,
        master_put_start_requests_total=puts,
        master_batch_put_start_items_total=batched,
        master_put_start_alloc_failures_total=refused,
        **more,
    )


@pytest.mark.parametrize("kind", ["puts", "batched"])
def test_puts_without_room(kind):
    verify(
        "mooncake-puts-refused",
        firing=master(300, **{kind: 3000}),
        quiet=master(30, **{kind: 3000}),
        missing=master(),
        says=["300 of 3,000 puts (10%)", "--eviction_high_watermark_ratio"],
        severity="warning",
    )


def test_no_segment_is_a_fault_only_once_something_is_put():
    verify("mooncake-puts-refused", firing=master(2, 2, capacity=0), quiet=master(capacity=0), missing=master())


def test_lost_capacity():
    earlier, later = master(puts=5, capacity=2**32), master(puts=6, capacity=2**31)
    assert alarms(report_of({"metrics-1.prom": earlier, "metrics-2.prom": later})) == ["mooncake-capacity-lost"]


def test_another_programs_master_is_not_mooncake():
    assert not report_of({"m.prom": page(master_uptime_secs=5, master_elected=1)}).examined


@pytest.mark.parametrize("lookups", ["master_exist_key_requests_total", "master_batch_exist_key_requests_total"])
@pytest.mark.parametrize("sound", [{"puts": 1}, {"batched": 1}, {"master_key_count": 9}])
def test_lookups_that_no_put_follows(lookups, sound):
    asked = {lookups: 5000, "master_key_count": 0}
    verify(
        "mooncake-never-written",
        firing=master(**asked),
        quiet=master(**asked | sound),
        missing=master(**asked | {lookups: 200}),
        says=["5,000 lookups"],
    )
