"""The manual against the product. Commands that need a server are run by tests/real/test_docs.py."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from kvdoctor import __version__
from kvdoctor.checks.registry import all_checks
from kvdoctor.cli import COMMANDS
from kvdoctor.model.options import Thresholds
from tests.manual import FENCE, PAGES, ROOT, Shell, blocks, example_blocks
from tests.support import deployment, run

BLOCKS = example_blocks()
ON_FILES = {name: found for name, block in BLOCKS.items() if (found := [e for e in block if e.needs_only_files])}
TRANSCRIPTS = [pytest.param(block, id=page.stem) for page in PAGES for block in blocks(page, "console")]
STAMP = re.compile(r"^kvdoctor \S+ at .* UTC$", re.MULTILINE)
SETTINGS_PAGE = ROOT / "docs/commands.md"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(tmp_path)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_example_parses_and_every_command_has_one(shell):
    shown = {example.parse()[0] for block in BLOCKS.values() for example in block}

    assert {name.split()[0] for name in shown if name} == set(COMMANDS)


def test_no_example_is_in_a_kind_of_block_that_is_not_run():
    for page in PAGES:
        for language, block in FENCE.findall(page.read_text(encoding="utf-8")):
            assert language in ("sh", "console") or not re.search(r"^(\$ )?kvdoctor ", block, re.MULTILINE), page


@pytest.mark.parametrize("name", ON_FILES)
def test_examples_on_files_run(name, shell):
    for example in ON_FILES[name]:
        _, values = example.parse()
        assert all(path == "-" or Path(path).exists() for path in values.get("paths", ())), example.line

        status, output = shell.follow(example)

        assert status in ((0,) if example.opens_screen else (0, 1)), f"{example.line}\n{output}"


@pytest.mark.parametrize("transcript", TRANSCRIPTS)
def test_output_is_shown_as_it_is(transcript, shell):
    command, _, shown = transcript.removeprefix("$ ").partition("\n")

    assert STAMP.sub("", shell.run(command).stdout).strip() == shown.strip()


def test_the_settings_example_takes_effect(shell):
    Path("store.yaml").write_text(
        deployment(image="lmcache/vllm-openai:v0.4.7", command=["lmcache_server", "0.0.0.0", "8080"]).replace(
            "namespace: llm", "namespace: staging"
        )
    )
    before = run("check", "store.yaml", "--format=json")
    assert "cache-server-unbounded" in before.output

    example = blocks(SETTINGS_PAGE, "toml")[0]
    Path("kvdoctor.toml").write_text(re.sub(r"until = \d{4}", "until = 2999", example))
    after = run("check", "store.yaml", "--format=json")

    assert (after.exit_code, json.loads(after.output)["suppressed"]) == (0, 1)


def test_the_json_example_has_the_reports_fields(shell):
    shown = json.loads(blocks(SETTINGS_PAGE, "json")[0])
    real = json.loads(run("check", "deploy", "--format=json").output)

    assert shown.keys() == real.keys()
    for table in ("findings", "not_checked", "examined"):
        assert shown[table][0].keys() == real[table][0].keys()


def test_the_table_of_thresholds_has_every_default():
    table = prose(SETTINGS_PAGE).partition("| Threshold |")[2].partition("\n\n")[0]
    shown = {name: float(value) for name, value in re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", table, re.MULTILINE)}

    assert shown == msgspec.structs.asdict(Thresholds())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    known = {}
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            known[target] = known.get(target) or anchors(target)
            assert anchor in known[target], link


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_no_check_that_was_published_is_gone():
    published = set(re.findall(r"^## (\S+)$", prose(ROOT / "docs/checks.md"), re.MULTILINE))

    assert published and published <= set(all_checks())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ch", {"check"}),
        ("probe ''", {"cache", "gpu", "store"}),
        ("check --fail", {"--fail-on"}),
        ("check --format s", {"sarif"}),
        ("explain redis-full-no", {"redis-full-noeviction"}),
    ],
)
def test_bash_completes(typed, offered, shell):
    if shell.run("((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404))").returncode:
        pytest.skip("completion needs bash 4.4")
    set_up = re.search(r"\| bash \| `(.*)` \|", prose(ROOT / "docs/getting-started.md"))[1]
    press_tab = """
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p kvdoctor | sed 's/.*-F //')
        echo "${COMPREPLY[@]}"
    """

    finished = shell.run(f"{set_up}\nCOMP_WORDS=(kvdoctor {typed}){press_tab}")

    assert set(finished.stdout.split()) == offered, finished.stderr


def test_the_version_is_printed(shell):
    assert shell.run("kvdoctor --version").stdout == f"kvdoctor, version {__version__}\n"
