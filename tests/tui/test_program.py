"""The commands themselves, and the recording that the demo plays."""

import os
import pty
import select
import socket
import subprocess
import sys
import time
from itertools import groupby

import pytest

from kvdoctor.app.options import Options
from kvdoctor.demo import FOLDER
from kvdoctor.demo.recording import OPTIONS, BundledIncident, recorded_servers
from kvdoctor_tui.feed import Feed
from tests.support import run
from tests.tui.driving import LARGE, NEVER, opened


@pytest.mark.parametrize("arguments", [("tui", FOLDER / "operator"), ("demo", "--tui")])
def test_without_a_terminal_the_error_says_what_to_use(arguments):
    result = run(*arguments)
    assert result.exit_code == 2
    assert "needs a terminal" in result.output


def test_piped_input_is_diagnosed_and_keys_still_come_from_the_terminal():
    master, slave = pty.openpty()
    with (FOLDER / "controller/deployment.yaml").open() as manifest:
        command = [sys.executable, "-m", "kvdoctor", "tui", "-"]
        process = subprocess.Popen(command, stdin=manifest, stdout=slave, stderr=slave)
    try:
        seen, deadline, asked_to_quit = b"", time.monotonic() + 120, False
        while process.poll() is None:
            assert time.monotonic() < deadline, seen[-2000:]
            if select.select([master], [], [], 0.1)[0]:
                seen += os.read(master, 1 << 16)
            if b"serving/drafting" in seen and not asked_to_quit:
                asked_to_quit = bool(os.write(master, b"q"))
        assert asked_to_quit, seen[-2000:]
        assert process.returncode == 0
    finally:
        process.kill()
        process.wait()
        os.close(master)
        os.close(slave)


async def test_a_bundled_incident_names_its_files_as_their_owner_would():
    async with opened(Feed([BundledIncident("controller")], Options(), NEVER), LARGE) as terminal:
        await terminal.shows(" deployment.yaml:")


def test_the_recording_goes_from_healthy_to_failing_and_opens_no_socket(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    monkeypatch.setattr("kvdoctor_tui.feed._SLOW_SOURCE_SECONDS", None)
    servers = recorded_servers()
    for server in servers:
        server.deadline = None
    feed = Feed(servers, OPTIONS, NEVER)

    reports = [feed.viewer.view(*feed.read()).report for _ in range(42)]

    statuses = [status for status, _ in groupby(report.status for report in reports if report.status != "unknown")]
    assert statuses == ["ok", "warning", "critical"]
    assert reports[-1].findings[0].check == "redis-full-noeviction"
