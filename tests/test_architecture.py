"""The layering, and what every check's declaration owes."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from kvdoctor.checks.base import Check
from kvdoctor.checks.registry import all_checks, coded_checks
from kvdoctor.diagnosis import diagnose
from kvdoctor.products.signatures import built_in_signatures, signatures_by_id
from tests.support import alarms, engine, gaps, snapshot_of

ROOT = Path(__file__).parent.parent
FRONT_ENDS = ("kvdoctor_tui", "kvdoctor_exporters")


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from kvdoctor.cli import main; main(['--help'], standalone_mode=False)", ["msgspec", "httpx"]),
        (
            "import kvdoctor.cli.check, kvdoctor.live.http_server, kvdoctor.checks.registry as r; r.coded_checks()",
            ["redis"],
        ),
    ],
)
def test_heavy_libraries_are_not_loaded_unasked(statement, unwanted):
    program = f"{statement}; import sys; print('\\nLOADED', *sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    heavy = {*FRONT_ENDS, "textual", "rich", "kubernetes", "torch", "yaml", "tree_sitter", "opentelemetry", *unwanted}
    assert heavy.isdisjoint(loaded.partition("LOADED")[2].split())


def test_declarations_are_whole_and_refer_to_checks_that_exist():
    checks = all_checks()
    for check in checks.values():
        assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)+", check.id)
        assert all((check.title, check.needs, check.why, check.remedy)), check.id
    referred = {name for check in checks.values() for name in (*check.caused_by, *check.explains)}
    assert referred | {each.check for each in signatures_by_id().values() if each.check} <= set(checks)


def test_no_two_checks_share_an_id():
    coded_checks()
    modules = [module for name, module in sys.modules.items() if name.startswith("kvdoctor.checks.")]
    coded = {id(each): each.id for module in modules for each in vars(module).values() if isinstance(each, Check)}
    ids = Counter([*coded.values(), *(entry.id for entry in built_in_signatures().checks)])
    assert [name for name, count in ids.items() if count > 1] == []


def test_every_coded_check_is_named_in_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in coded_checks() if f'"{name}"' not in tests] == []


def test_a_check_that_raises_stops_nothing_else(monkeypatch):
    def broken(component, scene):
        raise ZeroDivisionError("a bug")

    checks = coded_checks()
    monkeypatch.setitem(checks, "hash-seed-unset", replace(checks["hash-seed-unset"], judge=broken))
    report = diagnose(snapshot_of({"e": engine(env={"LMCACHE_CHUNK_SIZ": "1"})}))
    assert alarms(report) == ["setting-unknown"]
    assert "check hash-seed-unset of llm/chat: it raised ZeroDivisionError: a bug" in gaps(report)
