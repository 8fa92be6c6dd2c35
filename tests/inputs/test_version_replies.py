"""Saved answers of /version."""

import pytest

from tests.support import CAPTURES, snapshot_of

LAUNCH = {"run.sh": "vllm serve org/m\n"}


@pytest.mark.parametrize(
    ("name", "text", "package", "version"),
    [
        ("version.json", CAPTURES / "vllm-0.32.0/prefix-cache-only/version.json", "vllm", (0, 32, 0)),
        ("vllm-version.json", '{\n  "version": "0.19.1"\n}\n', "vllm", (0, 19, 1)),
        ("paste.txt", '$ curl -s localhost:8000/version | jq\n{\n  "version": "0.19.1"\n}\n', "vllm", (0, 19, 1)),
        ("version.json", '"0.5.6-g1181bea5"', "lmcache", (0, 5, 6)),
        ("paste.txt", '$ curl localhost:8080/lmc_version\n"0.5.6"\n', "lmcache", (0, 5, 6)),
    ],
)
def test_a_reply_gives_its_neighbour_a_version(name, text, package, version):
    (engine,) = snapshot_of(LAUNCH | {name: text}).components
    assert engine.version(package) == version


@pytest.mark.parametrize(
    "text",
    [
        '{"version": "1.2.3"}\n',
        '{"version":"1.2.3","name":"app"}',
        '"1.2.3"',
        '$ curl localhost:11434/api/version\n{"version": "0.5.1"}\n',
    ],
)
def test_the_version_of_something_else_is_left_alone(text):
    (engine,) = snapshot_of(LAUNCH | {"version.json": text}).components
    assert not engine.versions
