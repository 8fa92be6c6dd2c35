"""The catalogue and `kvdoctor upgrade` against the releases that the lab has installed."""

import json
import os
import subprocess

import pytest

from kvdoctor.model.versions import parse_version
from kvdoctor.products.catalogue.flags import CommandLine
from tests.real.lab.lmcache import CURRENT, LAST_WITH_LEGACY_SERVER, engine_environment
from tests.real.lab.place import installed

IN_PROCESS_IMPORT = "from lmcache.integration.vllm.vllm_v1_adapter import LMCacheConnectorV1Impl"
PRINT_FLAGS = """
import json, vllm
from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser
print(json.dumps([vllm.__version__, list(make_arg_parser(FlexibleArgumentParser())._option_string_actions)]))
"""


def in_engine(code, lmcache=CURRENT):
    environment = os.environ | {name: str(value) for name, value in engine_environment(lmcache).items()}
    command = [installed("engine/bin/python"), "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(("lmcache", "works"), [(LAST_WITH_LEGACY_SERVER, True), (CURRENT, False)])
def test_the_verdict_on_a_pair_is_what_importing_it_gives(kvdoctor, tmp_path, lmcache, works):
    transfer = json.dumps({"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"})
    script = f"pip install vllm==0.31.0 lmcache==0.5.5\nvllm serve m --kv-transfer-config '{transfer}'\n"
    (tmp_path / "run.sh").write_text(script)

    verdict = kvdoctor("upgrade", tmp_path, "--to", "vllm=0.32.0", "--to", f"lmcache={lmcache}", "--format", "json")
    imported = in_engine(IN_PROCESS_IMPORT, lmcache)

    assert verdict.checks("critical") == ([] if works else ["version-incompatible"])
    assert (imported.returncode == 0) is works, imported.stderr
    assert works or "No module named 'lmcache.integration.vllm.vllm_v1_adapter'" in imported.stderr


def test_the_catalogue_has_every_flag_of_the_real_parser():
    finished = in_engine(PRINT_FLAGS)
    assert finished.returncode == 0, finished.stderr
    version, options = json.loads(finished.stdout.splitlines()[-1])
    real = {option.removeprefix("--") for option in options if option.startswith("--")}
    assert real - CommandLine("vllm").spellings(parse_version(version)).keys() == set()


def test_a_running_stack_is_judged_under_the_planned_releases(stack, kvdoctor):
    def upgrade(version):
        return kvdoctor("upgrade", "--host", "--to", f"vllm={version}", "--format", "json")

    assert upgrade("0.33.0").checks("critical") == []
    broken = upgrade("0.35.0")
    assert (broken.status, broken.checks("critical")) == (1, ["version-incompatible"])
