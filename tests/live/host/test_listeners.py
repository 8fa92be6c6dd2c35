"""Telling a server on this machine from a port-forward, by the process that holds its port."""

import socket
import subprocess
import sys

import pytest

from kvdoctor.live.host.listeners import is_served_here
from kvdoctor.live.host.procfs import Proc


@pytest.fixture
def port(monkeypatch):
    """Held by this process, which is no engine."""
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.fixture
def holders_hidden(monkeypatch):
    monkeypatch.setattr(Proc, "socket_inodes", lambda *_: None)


def test_a_forwarder_that_can_be_seen_is_no_server_even_in_a_pod(port, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")

    assert not is_served_here(port)


@pytest.mark.parametrize("in_pod", [True, False])
def test_a_hidden_listener_is_a_server_only_in_kvdoctors_own_pod(port, holders_hidden, monkeypatch, in_pod):
    if in_pod:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")

    assert is_served_here(port) is in_pod


@pytest.mark.parametrize("same_port", [True, False])
def test_another_users_engine_counts_for_the_port_on_its_command_line(port, holders_hidden, tmp_path, same_port):
    (tmp_path / "vllm").write_text("print(flush=True); input()")
    command = [sys.executable, tmp_path / "vllm", "serve", "org/model", "--port", str(port if same_port else 1)]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as engine:
        engine.stdout.readline()

        assert is_served_here(port) is same_port
