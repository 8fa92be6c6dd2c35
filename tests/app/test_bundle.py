import gzip
import json

import pytest

from kvdoctor.app.bundle import write_bundle
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.diagnosis import diagnose
from kvdoctor.model.options import Thresholds
from kvdoctor.output import render
from tests.support import DATA, INCIDENTS, alarms, engine, report_on, run, snapshot_of


@pytest.mark.parametrize("folder", sorted(INCIDENTS.glob("*/*/broken")), ids=lambda folder: folder.parent.name)
def test_a_bundle_replays_to_the_same_report(folder, tmp_path):
    snapshot = take_snapshot(Options(paths=(str(folder),)))
    write_bundle(snapshot, tmp_path / "bundle")
    assert render(report_on(tmp_path / "bundle"), "json") == render(diagnose(snapshot), "json")


def test_a_stored_bundle_of_format_1_opens_whole(tmp_path):
    stored = DATA / "formats/bundle-1.json.gz"
    assert {"declared-backend-ignored", "redis-full-noeviction", "tenant-over-quota"} <= set(alarms(report_on(stored)))
    write_bundle(take_snapshot(Options(paths=(str(stored),))), tmp_path / "again")
    before, after = (
        json.loads(gzip.decompress(path.read_bytes()))["snapshot"] for path in (stored, tmp_path / "again")
    )
    assert unordered(after["components"]) == unordered(before["components"])
    assert after["services"] == before["services"]


def test_what_format_1_kept_among_the_flags_is_still_judged():
    stored = DATA / "formats/bundle-1-related-files.json.gz"
    checks = {finding.check for finding in report_on(stored).findings}
    assert {"watched-metric-gone", "precise-index-unused", "peer-address-is-loopback"} <= checks
    shown = run("config", stored, env={"COLUMNS": "200"}).stdout
    assert all(layer in shown for layer in ("autoscaler", "Mooncake's config file", "endpoint picker"))
    assert "--kv-event-index" not in shown


def unordered(value):
    """Sets are written in no fixed order, and the migration adds runs and positions."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if key not in ("runs", "first_line")}
        return {key: sorted(item) if key == "inputs" else unordered(item) for key, item in kept.items()}
    return [unordered(item) for item in value] if isinstance(value, list) else value


def test_the_authors_thresholds_go_along(tmp_path):
    options = Options(thresholds=Thresholds(memory_headroom=0.5))
    write_bundle(snapshot_of({"e": engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "200"})}), tmp_path / "b", options)
    assert alarms(report_on(tmp_path / "b")) == ["cpu-cache-exceeds-memory-limit"]


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"kvdoctor_bundle": 9}', "upgrade kvdoctor"), ('{"kvdoctor_bundle": 1, "snap', "damaged bundle")],
)
def test_a_bundle_that_cannot_be_read_says_why(text, message):
    result = run("check", "-", input=text, env={"COLUMNS": "200"})
    assert (result.exit_code, message in result.stdout) == (2, True)


def test_a_bundle_is_private_and_overwrites_only_a_bundle(tmp_path):
    manifest, bundle = tmp_path / "e.yaml", tmp_path / "b.gz"
    manifest.write_text(engine())
    assert [run("bundle", manifest, "-o", target).exit_code for target in (bundle, bundle, manifest)] == [0, 0, 2]
    assert manifest.read_text() == engine()
    assert bundle.stat().st_mode & 0o077 == 0


def test_fix_never_edits_the_files_that_a_bundle_names(tmp_path):
    manifest, text = tmp_path / "e.yaml", engine(env={"LMCACHE_CHUNK_SIZ": "512"})
    manifest.write_text(text)
    run("bundle", manifest, "-o", tmp_path / "b.gz")
    run("fix", tmp_path / "b.gz", "--apply", "--yes", env={"XDG_STATE_HOME": str(tmp_path)})
    assert manifest.read_text() == text
