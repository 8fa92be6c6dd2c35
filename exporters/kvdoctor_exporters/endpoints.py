"""The agent's read-only HTTP endpoints."""

import contextlib
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from kvdoctor.errors import KvdoctorError
from kvdoctor_exporters import prometheus
from kvdoctor_exporters.agent import Agent

MOST_CLIENTS = 64
IDLE_SECONDS = 10
_TEXT = "text/plain; charset=utf-8"
_ROUTES = ("/metrics", "/report", "/healthz", "/readyz")


def answer(agent: Agent, path: str) -> tuple[HTTPStatus, str, bytes]:
    published = agent.published
    if path == "/metrics":
        return HTTPStatus.OK, prometheus.CONTENT_TYPE, published.metrics
    if path not in _ROUTES:
        return HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND, _TEXT, "\n".join((*_ROUTES, "")).encode()
    # An old "ok" must not pass for a current one.
    if agent.stalled:
        return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"stalled: no cycle has ended lately\n"
    if path == "/healthz":
        return HTTPStatus.OK, _TEXT, b"ok\n"
    if published.report is None:
        return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"the first cycle has not ended\n"
    if path == "/report":
        return HTTPStatus.OK, "application/json", published.report
    return HTTPStatus.OK, _TEXT, b"ok\n"


class _Handler(BaseHTTPRequestHandler):
    server: "Endpoints"
    timeout = IDLE_SECONDS
    error_content_type = _TEXT
    error_message_format = "%(code)d %(explain)s\n"

    def do_GET(self) -> None:
        self.wfile.write(self._send_head())

    def do_HEAD(self) -> None:
        self._send_head()

    def _refuse(self) -> None:
        self.send_response(HTTPStatus.METHOD_NOT_ALLOWED)
        self.send_header("Allow", "GET, HEAD")
        self.end_headers()

    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def _send_head(self) -> bytes:
        status, content_type, body = answer(self.server.agent, self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def version_string(self) -> str:
        return "kvdoctor"

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""


class Endpoints(ThreadingTCPServer):
    """A thread for each client. When too many are connected the oldest is dropped, so slow ones lock nobody out."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host: str, port: int, agent: Agent) -> None:
        self.agent = agent
        self._clients: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:
            why = getattr(error, "strerror", None) or error
            raise KvdoctorError(f"cannot listen on {host}:{port}: {why}; choose another --listen") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="endpoints", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            if len(self._clients) >= MOST_CLIENTS:
                oldest = next(iter(self._clients))
                del self._clients[oldest]
                with contextlib.suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            self._clients[request] = None
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no fault of the agent's."""
