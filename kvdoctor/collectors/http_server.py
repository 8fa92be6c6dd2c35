"""A live vLLM, LMCache internal API, MP server or coordinator. Which it is, is told by what it answers."""

import json
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit, urlunsplit

from kvdoctor.collectors.http import Reply, get, open_client
from kvdoctor.collectors.network import LIVE_SCOPE, Target, Unreachable
from kvdoctor.effective.addresses import Address
from kvdoctor.model import Basis, Component, Gap, Outcome, Role, Setting, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.intake import Document
from kvdoctor.readers.metrics import read_page
from kvdoctor.readers.replies import read_reply
from kvdoctor.readers.tree import Node
from kvdoctor.versions import parse_version

if TYPE_CHECKING:
    from httpx import BaseTransport

# What to ask of each kind of server, all of it read-only. Within a tuple, the first route that answers is enough.
_ROUTES: dict[tuple[Role, str], tuple[tuple[str, ...], ...]] = {
    (Role.ENGINE, "vllm"): (("/version",),),
    (Role.ENGINE, "lmcache"): (("/conf",), ("/env",), ("/meta",), ("/inference_info",)),
    (Role.MP_SERVER, "lmcache"): (
        ("/status", "/api/status"),
        ("/config", "/conf"),
        ("/quota",),
        ("/env",),
        ("/version",),
    ),
    (Role.COORDINATOR, "lmcache"): (("/quota", "/l2/status"), ("/quota/config",)),
}
_IDENTIFYING_ROUTES = ("/status", "/api/status", "/quota", "/l2/status", "/conf")
"""For servers with no metrics page: an old coordinator, or an MP server that pushes its metrics."""
_UNCHANGING_ROUTES = ("/version", "/env", "/meta", "/inference_info")
_ESSENTIAL_ROUTES = ("/status", "/quota", "/conf")


class HttpServer(Target):
    def __init__(
        self, url: str, address: Address, options: Options, named_by: str = "", transport: "BaseTransport | None" = None
    ) -> None:
        super().__init__(address, options, named_by)
        parts = urlsplit(url)
        path = parts.path.rstrip("/")
        self._is_page = "metrics" in path.rpartition("/")[2]
        base = path.rpartition("/")[0] if self._is_page else path.removesuffix("/v1")
        self.name += base
        self._base = urlunsplit((parts.scheme, parts.netloc, base, "", ""))
        self._page = url if self._is_page else f"{self._base}/metrics"
        # The token was given for the addresses that the user named, and for no other.
        self._connect = partial(
            open_client, parts.scheme == "https", "" if named_by else options.token, options.ca_file, transport
        )
        self._client = self._connect()
        self._replies: dict[str, Reply] = {}
        self._started: float | None = None
        self._deadline = 0.0

    def read(self, snapshot: Snapshot) -> list[Component]:
        self._deadline = time.monotonic() + self.options.timeout
        first = self._read_metrics() or self._identify()
        if not first:
            snapshot.gaps.append(Gap(self.name, "it answers, but not as vLLM, an LMCache server or a coordinator does"))
            return []
        if first.role is Role.MP_SERVER and not first.pages.get("mp"):
            snapshot.gaps.append(Gap(f"metrics of {self.name}", "it serves no /metrics page"))
        return [first, *self._details(first, snapshot)]

    def overdue(self) -> Snapshot:
        # Headers that come a byte at a time never time out. Closing the connection under the reading ends it.
        stuck, self._client = self._client, self._connect()
        stuck.close()
        return super().overdue()

    def close(self) -> None:
        self._client.close()

    def _read_metrics(self) -> Component | None:
        previous, self._replies = self._replies, {}
        reply = get(self._client, self._page, self._deadline)
        if reply.status in (401, 403):
            raise Unreachable(Outcome.DENIED, f"HTTP {reply.status}; pass a valid --token")
        if 300 <= reply.status < 400:
            raise Unreachable(
                Outcome.DENIED, f"HTTP {reply.status}, and redirects are not followed; name the address it leads to"
            )
        page = read_page(self._document("/metrics", reply), time.time()) if reply.status == 200 else None
        if reply.status >= 500 and not self._identify():
            raise Unreachable(Outcome.BROKEN, f"HTTP {reply.status}")
        started = next(iter(page.pages.values()))[0].started if page else None
        if started and started == self._started:
            self._replies = {route: kept for route, kept in previous.items() if route in _UNCHANGING_ROUTES}
        self._started = started
        return page

    def _identify(self) -> Component | None:
        return next(filter(None, map(self._part, _IDENTIFYING_ROUTES)), None)

    def _details(self, first: Component, snapshot: Snapshot) -> Iterator[Component]:
        if first.program == "vllm" and (status := self._get("/health").status) in (500, 503):
            raise Unreachable(Outcome.BROKEN, f"its /health answers HTTP {status}, so the engine is dead")
        identified_by = first.origin.source.removeprefix(self.name)
        for routes in _ROUTES.get((first.role, first.program), ()):
            if identified_by in routes:
                continue
            try:
                part = next(filter(None, (self._part(route, first) for route in routes)), None)
            except Unreachable as failure:
                snapshot.gaps.append(Gap(self.name + routes[0], failure.detail))
                return
            if part:
                yield part
            elif routes[0] in _ESSENTIAL_ROUTES and (status := self._replies[routes[0]].status) != 404:
                snapshot.gaps.append(
                    Gap(self.name + routes[0], f"HTTP {status}" if status != 200 else "not a reply that kvdoctor knows")
                )

    def _part(self, route: str, server: Component | None = None) -> Component | None:
        reply = self._get(route)
        document = self._document(route, reply)
        try:
            tree = Node(json.loads(reply.text) if reply.status == 200 else None, document.source)
        except (ValueError, RecursionError):
            return None
        if route == "/version" and server:
            return _version(tree.value, document, server)
        return read_reply(tree, document, time.time())

    def _get(self, route: str) -> Reply:
        if route not in self._replies:
            self._replies[route] = get(self._client, self._base + route, self._deadline)
        return self._replies[route]

    def _document(self, route: str, reply: Reply) -> Document:
        return Document(self.name + route, LIVE_SCOPE, reply.text, first_line=0)


def _version(reply: Any, document: Document, server: Component) -> Component | None:
    text = reply.get("version") if isinstance(reply, dict) else reply
    if not isinstance(text, str) or not parse_version(text):
        return None
    part = document.component(server.role, Basis.SIGNALS)
    part.versions[server.program] = Setting(server.program, text, part.origin)
    return part
