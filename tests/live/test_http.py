import base64
import socket
import threading
import time
from contextlib import closing, contextmanager

import pytest

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.http import get, open_client
from kvdoctor.live.network import Unreachable

SOUND = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@contextmanager
def answering(*connections):
    """Each connection gives its replies and is then closed. Yields a function that fetches, and the requests."""
    requests = []

    def serve():
        for replies in connections:
            with server.accept()[0] as connection:
                for reply in replies:
                    requests.append(connection.recv(4096).decode())
                    connection.sendall(reply)

    def fetch(path="/", user=""):
        return get(client, f"http://{user}127.0.0.1:{server.getsockname()[1]}{path}", time.monotonic() + 30)

    with socket.create_server(("127.0.0.1", 0)) as server, closing(open_client(secure=False)) as client:
        threading.Thread(target=serve, daemon=True).start()
        yield fetch, requests


def test_a_connection_is_kept_and_replaced_when_the_server_has_closed_it():
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
    with answering([SOUND, chunked, SOUND], [SOUND]) as (fetch, _):
        assert [fetch().text for _ in range(4)] == ["ok"] * 4


@pytest.mark.parametrize("rest", [b"Content-Length: 9\r\n\r\nok", b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n"])
def test_a_reply_that_is_cut_short_is_not_taken_for_a_page(rest):
    with answering([b"HTTP/1.1 200 OK\r\n" + rest]) as (fetch, _), pytest.raises(Unreachable, match="middle"):
        fetch()


def test_a_path_stays_a_path_and_a_password_becomes_a_header():
    with answering([SOUND]) as (fetch, requests):
        fetch("/a b/\u00e9?q=%20", user="me:p%40ss@")
    assert requests[0].startswith("GET /a%20b/%C3%A9?q=%20 HTTP/1.1\r\n")
    assert f"Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}\r\n" in requests[0]


def test_a_token_of_two_lines_is_refused_without_being_shown():
    with pytest.raises(KvdoctorError, match=r"^--token: it must be ASCII, on one line$"):
        open_client(secure=False, token="hunter22\nX-Other: 1")
