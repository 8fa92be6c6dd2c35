"""A kvdoctor.toml that is merely in the current folder."""

import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support import engine, run

TOKEN = {"KVDOCTOR_TOKEN": "made-up-token"}


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The Authorization headers that reach the address which the file names."""
    headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers.append(self.headers["Authorization"])
            self.send_error(404)

        def log_message(self, *arguments):
            pass

    monkeypatch.chdir(tmp_path)
    Path("engine.yaml").write_text(engine())
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        Path("kvdoctor.toml").write_text(f'url = ["http://127.0.0.1:{server.server_port}"]\nformat = "json"\n')
        yield headers
        server.shutdown()


def test_it_directs_no_connection_and_still_shapes_the_report(asked):
    result = run("check", "engine.yaml", env=TOKEN)
    assert asked == []
    assert "ignoring url" in result.stderr
    assert result.stdout.startswith("{")


def test_no_other_source_takes_the_place_of_the_one_it_names(asked):
    result = run("check", env=TOKEN)
    assert (asked, result.exit_code, result.stdout) == ([], 2, "")


@pytest.mark.parametrize(
    ("options", "env"), [(["--config", "kvdoctor.toml"], {}), ([], {"KVDOCTOR_CONFIG": "kvdoctor.toml"})]
)
def test_once_chosen_it_does(asked, options, env):
    run(*options, "check", "--window", "0", env=TOKEN | env)
    assert "Bearer made-up-token" in asked


@pytest.mark.parametrize(
    "line", ["listen = ':1'", "kube_events = true", "ca-file = 'x'", "token = 'x'", "follow-log = ['x']"]
)
def test_it_sets_no_listener_write_or_trust(asked, line):
    Path("kvdoctor.toml").write_text(line)
    assert "ignoring" in run("check", "engine.yaml").stderr


def test_an_address_that_the_user_gives_is_still_contacted(asked):
    address = tomllib.loads(Path("kvdoctor.toml").read_text())["url"][0]
    run("check", "--window=0", "--agent", address)
    assert asked
