"""Raw JSON requests to the API server. The client's own models cost seconds, and raise on some valid replies."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
from kubernetes.client.rest import RESTClientObject

from kvdoctor import __version__
from kvdoctor.errors import KvdoctorError
from kvdoctor.live.kube.credentials import Credentials
from kvdoctor.live.network import unreachable

Json = dict[str, Any]
Query = Mapping[str, str | int]

STRATEGIC_MERGE = "application/strategic-merge-patch+json"
MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"

CONNECTIONS = 16
_ATTEMPTS = 5
_LONGEST_PAUSE = 5.0
_SLOWEST_REPLY = 60.0
_BUSY = (429, 502, 503, 504)


class ApiError(KvdoctorError):
    """`status` is the HTTP status, or 0 when the server gave no answer."""

    def __init__(self, status: int, message: str, retry_after: float | None = None, relayed: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.relayed = relayed
        """The reply is not the API server's own, but that of a pod behind its proxy."""


class KubeApi:
    """One cluster. Safe to share between threads. Its methods raise ApiError, and its constructor KvdoctorError."""

    def __init__(self, timeout: float, context: str = "", namespace: str = "") -> None:
        self._credentials = credentials = Credentials(context)
        self.context = credentials.context
        self.in_cluster = credentials.in_cluster
        self.namespace = namespace or credentials.namespace
        self.server: str = credentials.configuration.host
        credentials.configuration.connection_pool_maxsize = 3 * CONNECTIONS
        try:
            self._pool = RESTClientObject(credentials.configuration).pool_manager
        except (OSError, ValueError) as error:
            raise KvdoctorError(f"the cluster's certificates or proxy cannot be used: {error}") from None
        if not credentials.configuration.verify_ssl:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        self._timeout = timeout
        self._signing = threading.Lock()

    def get(self, path: str, query: Query | None = None) -> Json:
        """Tried again while the server is busy or restarting."""
        for attempt in range(_ATTEMPTS - 1):
            try:
                return self._json("GET", path, query)
            except ApiError as error:
                if error.status not in _BUSY and error.retry_after is None:
                    raise
                time.sleep(min(_LONGEST_PAUSE, error.retry_after or 0.25 * 2**attempt))
        return self._json("GET", path, query)

    def create(self, path: str, body: Json) -> Json:
        return self._json("POST", path, {"fieldManager": "kvdoctor"}, body)

    def patch(self, path: str, body: Any, kind: str = STRATEGIC_MERGE, dry_run: bool = False) -> Json:
        """The object as patched. With `dry_run` the server validates and admits the change, and stores nothing."""
        query = {"fieldManager": "kvdoctor"} | ({"dryRun": "All"} if dry_run else {})
        return self._json("PATCH", path, query, body, kind)

    def stream(self, path: str, query: Query | None = None, patience: float | None = None) -> Iterator[bytes]:
        """A log, a watch or a pod's page, as it arrives. `patience` is the longest silence, in seconds."""
        with self._open("GET", path, query, patience or self._timeout, {"Accept": "*/*"}) as response:
            yield from response.stream(2**16)

    def close(self) -> None:
        self._pool.clear()

    def _json(
        self, method: str, path: str, query: Query | None, body: Any = None, kind: str = "application/json"
    ) -> Json:
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip"}
        if body is not None:
            headers["Content-Type"], body = kind, msgspec.json.encode(body)
        with self._open(method, path, query, _SLOWEST_REPLY, headers, body) as response:
            data = response.read()
        try:
            return msgspec.json.decode(data, type=Json)
        except msgspec.DecodeError:
            raise ApiError(0, f"{self.server} does not answer as a Kubernetes API server does") from None

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        patience: float,
        headers: dict[str, str],
        body: bytes | None = None,
    ) -> Iterator[Any]:
        headers = headers | {"User-Agent": f"kvdoctor/{__version__}"} | self._authorization()
        try:
            response = self._pool.urlopen(
                method,
                f"{self.server}{path}?{urlencode(query)}" if query else self.server + path,
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(connect=self._timeout, read=patience),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            try:
                if response.status >= 300:
                    raise _refusal(response)
                yield response
            finally:
                if not response.isclosed():
                    response.close()  # Its unread rest must not reach the connection's next user.
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._silence(error) from None

    def _authorization(self) -> dict[str, str]:
        try:
            with self._signing:
                value = self._credentials.authorization().strip()
        except KvdoctorError as error:
            raise ApiError(401, str(error)) from None
        return {"Authorization": value} if value else {}

    def _silence(self, error: Exception) -> ApiError:
        if isinstance(error, urllib3.exceptions.SSLError) and "CERTIFICATE" in str(error):
            return ApiError(0, f"TLS with {self.server} failed; check the kubeconfig's certificates: {error}")
        detail = unreachable(error).detail
        # A server that refuses or hangs up may be restarting. One that is silent has already had its time.
        return ApiError(0, f"no answer from {self.server}: {detail}", None if detail == "timed out" else 0)


def _refusal(response: Any) -> ApiError:
    text = response.read(2**16)
    try:
        reply = msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, UnicodeError):
        reply = {}
    own = reply.get("kind") == "Status"
    message = reply.get("message") if own else text[:200].decode(errors="replace").strip()
    if response.status == 401:
        message = "the cluster does not accept these credentials; log in again"
    pause = response.headers.get("Retry-After", "")
    retry_after = int(pause) if pause.isdecimal() else None
    return ApiError(response.status, f"HTTP {response.status}: {message}", retry_after, relayed=not own)
