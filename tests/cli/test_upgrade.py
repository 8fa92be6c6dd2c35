"""`kvdoctor upgrade` on files."""

import json
from pathlib import Path

import pytest

from kvdoctor.output import FORMATS
from tests.support import CAPTURES, IN_PROCESS, MP, deployment, run

SERVER = "lmcache server --l1-size-gb 4 --eviction-policy LRU &"


def script(installed, *flags, transfer=None, before=""):
    connector = f"--kv-transfer-config '{json.dumps(transfer)}'" if transfer else ""
    return f"pip install {installed}\n{before}\nvllm serve org/model {' '.join(flags)} {connector}\n"


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def ask(text, *targets, name="run.sh"):
        Path(name).write_text(text)
        result = run("upgrade", name, "--format", "json", *(word for each in targets for word in ("--to", each)))
        report = json.loads(result.stdout)
        assert not [gap for gap in report["not_checked"] if " raised " in gap["why"]]
        said = {}
        for finding in report["findings"]:
            said[finding["check"]] = f"{said.get(finding['check'], '')}{finding['summary']} {finding['fix']} "
        return result.exit_code, said | {"gaps": json.dumps(report["not_checked"])}

    return ask


def test_it_lists_what_stops_what_is_ignored_and_what_changes(upgrade):
    before = f"{SERVER}\nexport VLLM_ATTENTION_BACKEND=FLASHINFER"
    status, said = upgrade(
        script("vllm==0.13.0 lmcache==0.3.12", "--swap-space 4", transfer=MP, before=before),
        "vllm=0.36.0",
        "lmcache=0.5.7",
    )
    assert status == 1
    assert "--swap-space" in said["flag-not-accepted"]
    assert "vLLM 0.36.0" in said["version-incompatible"]
    assert "Pass --attention-backend" in said["upgrade-ignores-variable"]
    assert (
        "--block-size is not set, and vLLM 0.36.0 changes its default from 16 to 64" in said["upgrade-changes-default"]
    )
    assert "vLLM 0.17.1 with LMCache 0.4.4" in said["upgrade-newest-working"]


def test_the_newest_working_pair_is_itself_free_of_failures(upgrade):
    text = script("vllm==0.30.0 lmcache==0.5.6", "--block-size 16", transfer=MP, before=SERVER)
    assert "--to vllm=0.33.0 --to lmcache=0.5.7" in upgrade(text, "vllm=latest")[1]["upgrade-newest-working"]
    assert upgrade(text, "vllm=0.33.0", "lmcache=0.5.7")[0] == 0


def test_a_setting_that_is_given_has_no_default_to_change(upgrade):
    status, said = upgrade(script("vllm==0.32.0", "--block-size 16"), "vllm=0.34.0")
    assert status == 0
    assert "--block-size" not in said.get("upgrade-changes-default", "")


def test_defaults_of_the_server_the_connector_and_the_in_process_keys_are_compared(upgrade):
    said = upgrade(f"pip install lmcache==0.5.5\n{SERVER}\n", "lmcache=0.5.6")[1]
    assert "--http-host is not set" in said["upgrade-changes-default"]
    transfer = {"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"}
    said = upgrade(script("vllm==0.16.0 lmcache==0.3.10", transfer=transfer), "vllm=0.17.0,lmcache=0.3.15")[1]
    assert "from recompute to fail" in said["upgrade-changes-default"]
    assert "SAVE_UNFULL_CHUNK from true to false" in said["upgrade-changes-default"]


def test_renamed_series_are_named_with_their_successors(upgrade):
    status, said = upgrade(script("vllm==0.10.2"), "vllm=0.12.0")
    assert status == 0
    assert "vllm:gpu_cache_usage_perc (now vllm:kv_cache_usage_perc)" in said["upgrade-drops-series"]


def test_a_pair_that_pip_refuses_is_a_warning(upgrade):
    status, said = upgrade(script("vllm==0.32.0 lmcache==0.5.7", "--block-size 16", transfer=MP), "vllm=0.34.0")
    assert status == 1
    assert "opentelemetry-api" in said["upgrade-pair-uncertain"]


def test_an_unknown_partner_is_never_called_safe(upgrade):
    manifest = deployment(image="lmcache/vllm-openai:v0.5.6", args=["m", "--kv-transfer-config", json.dumps(MP)])
    status, said = upgrade(manifest, "lmcache=0.5.7", name="chat.yaml")
    assert status == 1
    assert "only with vLLM 0.22.0 to 0.34.0" in said["upgrade-pair-uncertain"]


def test_files_that_already_name_the_broken_release_still_fail(upgrade):
    status, said = upgrade(script("vllm==0.32.0 lmcache==0.5.7", transfer=IN_PROCESS), "lmcache=0.5.7")
    assert (status, "version-incompatible" in said) == (1, True)


def test_a_fault_that_the_upgrade_leaves_is_only_pointed_to(upgrade):
    text = "docker run --memory 8g lmsysorg/sglang:v0.5.23 sglang serve m --enable-hicache --hicache-size 100"
    status, said = upgrade(text, "SGLang==v1.0.1")
    assert status == 0
    assert "cpu-cache-exceeds-memory-limit" in said["gaps"]


def test_metrics_alone_cannot_show_that_an_upgrade_is_safe(upgrade):
    page = next((CAPTURES / "vllm-0.32.0").rglob("*.prom")).read_text()
    status, said = upgrade(page, "vllm=0.33.0", name="metrics.prom")
    assert status == 2
    assert "command line" in said["gaps"]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ("vllm", "not PACKAGE=VERSION"),
        ("redis=7.4", "for one of vllm, sglang, lmcache"),
        ("vllm=soon", "not a version"),
        ("vllm=0.99.0", "the last that kvdoctor knows"),
        ("vllm=0.32.7", "the next that it knows is 0.33.0"),
        ("vllm=0.32.0,vllm=0.33.0", "two versions"),
        ("sglang=1.0.1", "nothing among the sources runs SGLang"),
    ],
)
def test_a_target_that_cannot_be_judged_is_refused(tmp_path, targets, message):
    (tmp_path / "run.sh").write_text(script("vllm==0.32.0"))
    result = run("upgrade", tmp_path, "--to", targets)
    assert result.exit_code == 2
    assert message in " ".join(result.output.split())


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_of_check_is_written_without_secrets(tmp_path, name):
    (tmp_path / "run.sh").write_text(script("vllm==0.17.0", "--swap-space 4 --api-key sk-verysecret123456"))
    result = run("upgrade", tmp_path, "--to", "vllm=0.18.0", "--format", name)
    assert (result.exit_code, "swap-space" in result.output, "verysecret" in result.output) == (1, True, False)
    assert run("upgrade", tmp_path, "--to", "vllm=0.18.0", "--format", name, "--fail-on", "never").exit_code == 0
