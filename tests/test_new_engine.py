"""A new engine is one folder under products/, and the general checks then work on it."""

import json
import subprocess
import sys

PRODUCT = """
from kvdoctor.model import Role
from kvdoctor.products.base import Engine, Page, Program
from kvdoctor.products.meanings import Meaning

SERVER = Program("zebra", Role.ENGINE, ("zebra-serve",), ("model",))
ZEBRA = Engine(
    title="Zebra",
    programs=(SERVER,),
    pages=(Page("zebra_", "zebra", SERVER),),
    series={
        Meaning.KV_USAGE: ("zebra_blocks_used_ratio",),
        Meaning.RUNNING_REQUESTS: ("zebra_active",),
        Meaning.WAITING_REQUESTS: ("zebra_backlog",),
        Meaning.FINISHED_REQUESTS: ("zebra_done_total",),
        Meaning.GPU_HITS: ("zebra_reused_total",),
        Meaning.GPU_QUERIES: ("zebra_read_total",),
    },
    running_limit_flag="slots",
    more_kv_room=lambda engine: "Raise --pool.",
)
"""
RUN = "import kvdoctor.products as p, kvdoctor.cli as cli; p.__path__.append('products'); cli.main()"


def test_a_made_up_engine_gets_queue_memory_and_hit_rate_findings(tmp_path):
    (tmp_path / "products/zebra").mkdir(parents=True)
    (tmp_path / "products/zebra/product.py").write_text(PRODUCT)
    (tmp_path / "run.sh").write_text("#!/bin/sh\nzebra-serve org/model --slots 8\n")
    numbers = {"blocks_used_ratio": 0.99, "active": 8, "backlog": 40, "done_total": 900}
    numbers |= {"reused_total": 10, "read_total": 900_000}
    (tmp_path / "page.prom").write_text("".join(f"zebra_{name} {value}\n" for name, value in numbers.items()))

    command = [sys.executable, "-c", RUN, "check", "run.sh", "page.prom", "--format", "json"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).stdout)

    findings = {finding["check"]: finding for finding in report["findings"]}
    assert {"requests-queueing", "kv-cache-pressure", "hit-rate-low"} <= set(findings)
    assert findings["kv-cache-pressure"]["fix"] == "Raise --pool."
    assert "run.sh" in findings["requests-queueing"]["subject"]
