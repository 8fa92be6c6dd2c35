"""Seeded random files: an edit means what was asked, keeps every other line and comment, and undoes to the byte."""

import codecs
import copy
import json
import random
import subprocess
from pathlib import Path

import pytest
import yaml

from kvdoctor.errors import InputError
from kvdoctor.model import Action
from kvdoctor.remedies.editing.encoding import SavedText
from kvdoctor.remedies.editing.yaml_document import YamlDocument
from tests.remedies.fixing import make, write
from tests.support import run

AWKWARD = ["0", "1.10", "1e3", "010", "true", "no", "y", "null", "", "a: b", "a #b", "- a", "é✓𝄞", "it's", '"q"', "{a}"]
AWKWARD += ["a,b", "*a", "$(id)", "a\\b", " a ", "12:30", "--flag", "a\nb", "plain"]
ENCODINGS = [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (b"", "cp1252")]


def random_tree(chance, depth=0):
    kind = chance.random()
    if depth and (depth > 3 or kind < 0.4):
        return chance.choice(AWKWARD[:-2])
    children = [random_tree(chance, depth + 1) for _ in range(chance.randint(1, 3))]
    return children if depth and kind < 0.7 else {f"key{index}": child for index, child in enumerate(children)}


def random_layout(chance, data):
    if chance.random() < 0.2:
        return json.dumps(data, indent=chance.choice([None, 2]), ensure_ascii=False)
    text = yaml.safe_dump(
        data,
        indent=chance.choice([2, 4]),
        default_flow_style=chance.choice([False, False, None]),
        default_style=chance.choice([None, None, '"', "'"]),
        allow_unicode=True,
        width=1000,
    )
    lines = []
    for number, line in enumerate(text.splitlines()):
        lines += [f"# note-{number} é"] * (chance.random() < 0.2) + [""] * (chance.random() < 0.1)
        lines.append(line + "  # beside" * (chance.random() < 0.2))
    return "\n".join(lines) + chance.choice(["", "\n"])


def random_place(chance, data):
    """A collection of `data`, and its path."""
    path = (0,)
    while True:
        keys = list(data) if isinstance(data, dict) else list(range(len(data)))
        key = chance.choice(keys)
        if isinstance(data[key], str) or chance.random() < 0.3:
            return data, path, key
        data, path = data[key], (*path, key)


def test_a_yaml_edit_parses_to_the_intended_data_and_keeps_the_rest():
    for seed in range(400):
        chance = random.Random(seed)
        data = random_tree(chance)
        text = random_layout(chance, data)
        expected = copy.deepcopy(data)
        holder, path, key = random_place(chance, expected)
        document, value = YamlDocument(text), chance.choice([*AWKWARD, random_tree(chance)])
        operation = chance.choice(["set", "add", "remove"])
        if operation == "set":
            holder[key], edited = value, document.set((*path, key), value)
        elif operation == "add" and isinstance(holder, list):
            holder.append(value)
            edited = document.append(path, value)
        elif operation == "add":
            holder["new"], edited = value, document.set((*path, "new"), value)
        elif len(holder) > 1 or len(path) > 1:
            holder.pop(key)
            edited = document.remove((*path, key))
        else:
            continue

        assert yaml.safe_load(edited.text) == expected, (seed, text, edited.text)
        if text.startswith('{"') and "#" not in text:
            assert json.loads(edited.text) == expected, seed
        if operation == "add":
            remaining = iter(edited.text)
            assert all(character in remaining for character in text), seed


def test_an_edit_that_would_reach_other_values_is_refused():
    document = YamlDocument("first: &shared x\nsecond: *shared\n")

    with pytest.raises(InputError, match="other values"):
        document.set((0, "first"), "y")
    assert document.set((0, "second"), "z").text == "first: &shared x\nsecond: z\n"


def test_mixed_line_ends_stay_with_their_lines():
    saved = SavedText(b"a\r\nb\nc\r\nd")

    assert saved.saved("a\nB\nc\nnew\nd") == b"a\r\nB\nc\r\nnew\r\nd"


@pytest.mark.parametrize("seed", range(24))
def test_a_manifest_keeps_its_encoding_line_ends_and_mode(seed):
    chance = random.Random(seed)
    container = {"name": "main", "image": "lmcache/vllm-openai:v0.4.7", "args": ["org/model"]}
    if chance.random() < 0.7:
        container["env"] = [{"name": name, "value": "café"} for name in chance.sample("ABC", chance.randint(0, 3))]
    manifest = {"kind": "Pod", "metadata": {"name": "chat"}, "spec": {"containers": [container]}}
    (mark, encoding), ending = chance.choice(ENCODINGS), chance.choice(["\n", "\r\n"])
    original = mark + random_layout(chance, manifest).replace("\n", ending).encode(encoding)
    mode, value = chance.choice([0o600, 0o644, 0o755]), chance.choice(["0", "no", "a: b", "it's", "8001,8002"])
    write({"pod.yaml": original})
    Path("pod.yaml").chmod(mode)

    make(Action.SET_VARIABLE, "B", value)

    data = Path("pod.yaml").read_bytes()
    text = data.removeprefix(mark).decode(encoding)
    before = {entry["name"]: entry["value"] for entry in container.get("env", [])}
    after = {entry["name"]: entry["value"] for entry in yaml.safe_load(text)["spec"]["containers"][0]["env"]}
    assert after == before | {"B": value}
    assert data.startswith(mark) and text.count("#") == original.decode(encoding).count("#")
    assert "\n" not in text.replace(ending, "") or ending.encode(encoding) not in original
    assert Path("pod.yaml").stat().st_mode & 0o777 == mode
    run("fix", "--undo", "--yes")
    assert Path("pod.yaml").read_bytes() == original


@pytest.mark.parametrize("seed", range(24))
def test_the_shell_itself_sees_the_new_values(seed):
    chance = random.Random(seed)
    old = chance.choice(["4", '"4"', "'4'", "$N", '"${N}"', "${UNSET:-4}", "$((2 + 2))"])
    gap, value = chance.choice([" ", " \\\n  "]), chance.choice([each for each in AWKWARD if each and "\n" not in each])
    flag = "--max-num-seqs" + chance.choice([" ", "="]) + old
    words = chance.sample([flag, "--enforce-eager", "--seed 4"], 3)
    write({"serve.sh": f"#!/bin/sh\nN=4 # four\n{gap.join(['vllm serve org/model', *words])}\n"})

    make(Action.SET_FLAG, "max-num-seqs", "8")
    make(Action.SET_VARIABLE, "NOTE", value)

    printing = 'vllm() { printenv NOTE; echo "$@"; }; . ./serve.sh'
    printed = subprocess.run(["sh", "-c", printing], capture_output=True, encoding="utf-8", check=True).stdout
    arguments = " ".join(words).replace(flag, flag.removesuffix(old) + "8")
    assert printed == f"{value}\nserve org/model {arguments}\n"
