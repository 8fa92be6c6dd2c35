"""A live engine, LMCache server, coordinator or Mooncake master. Which it is, is told by what it answers."""

import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.readings.metrics import read_page
from kvdoctor.inputs.readings.replies import read_reply
from kvdoctor.live.http import Reply, Transport, get, open_client
from kvdoctor.live.network import LIVE_SCOPE, Target, Unreachable
from kvdoctor.model import Basis, Component, Gap, Origin, Outcome, Role, Sample, Scrape, Setting, Snapshot
from kvdoctor.model.options import Access
from kvdoctor.model.versions import parse_version
from kvdoctor.products.addresses import Address
from kvdoctor.products.base import HEALTH_WAIT, Program
from kvdoctor.products.registry import program_of
from kvdoctor.products.sglang.server_info import ROUTES as SERVER_INFO
from kvdoctor.syntax.tree import Node

_IDENTIFYING_ROUTES = ("/status", "/api/status", "/quota", "/l2/status", "/conf", *SERVER_INFO)
"""For servers with no metrics page: an old coordinator, an MP server that pushes its metrics, or SGLang by default."""
_UNCHANGING_ROUTES = ("/version", "/env", "/meta", "/inference_info")
_ESSENTIAL_ROUTES = ("/status", "/quota", "/conf", SERVER_INFO[0])
_SHORTEST_HEALTH_WAIT = 2.5
"""SGLang looks for output once a second."""


class HttpServer(Target):
    def __init__(
        self, url: str, address: Address, access: Access, named_by: str = "", transport: Transport | None = None
    ) -> None:
        super().__init__(address, access, named_by)
        parts = urlsplit(url)
        path = parts.path.rstrip("/")
        self._is_page = "metrics" in path.rpartition("/")[2]
        base = path.rpartition("/")[0] if self._is_page else path.removesuffix("/v1")
        self.name += base
        self._base = urlunsplit((parts.scheme, parts.netloc, base, "", ""))
        self._page = url if self._is_page else f"{self._base}/metrics"
        # The token was given for the addresses that the user named, and for no other.
        self._connect = partial(
            open_client, parts.scheme == "https", "" if named_by else access.token, access.ca_file, transport
        )
        self._client = self._connect()
        self._replies: dict[str, Reply] = {}
        self._started: float | None = None
        self._deadline = 0.0

    def read(self, snapshot: Snapshot) -> list[Component]:
        self._deadline = time.monotonic() + self.access.timeout
        first = self._read_metrics() or self._identify()
        if not first and self._replies[SERVER_INFO[0]].status == 401:
            raise Unreachable(Outcome.DENIED, "it has no /metrics, and HTTP 401 for the rest; pass a valid --token")
        if not first:
            why = "it answers, but not as vLLM, SGLang, an LMCache server, a coordinator or a Mooncake master does"
            snapshot.gaps.append(Gap(self.name, why))
            return []
        if first.role is Role.MP_SERVER and not first.pages.get("mp"):
            snapshot.gaps.append(Gap(f"metrics of {self.name}", "it serves no /metrics page"))
        if (enabled := first.flag("enable-metrics")) and not enabled.enabled:
            snapshot.gaps.append(Gap(f"metrics of {self.name}", "it was started without --enable-metrics"))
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
        if not (program := program_of(first)):
            return
        if program.health_route and not self._answers_health(program, first, snapshot):
            return
        identified_by = first.origin.source.removeprefix(self.name)
        for routes in program.routes:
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

    def _answers_health(self, program: Program, server: Component, snapshot: Snapshot) -> bool:
        """False where a route that waits for output gave none in time, which a check weighs. Raises Unreachable."""
        route, began = program.health_route, time.monotonic()
        try:
            status = self._get(route).status
        except Unreachable as failure:
            if not program.health_waits or failure.outcome is not Outcome.TIMED_OUT:
                raise
            if (waited := time.monotonic() - began) < _SHORTEST_HEALTH_WAIT:
                snapshot.gaps.append(Gap(self.name + route, "it takes a second or more; raise --timeout"))
            else:
                server.pages["health"] = [
                    Scrape(Origin(self.name + route), {HEALTH_WAIT: [Sample({}, waited)]}, time.time())
                ]
            return False
        if status in (500, 503):
            state = "is starting, stopping or stuck" if program.health_waits else "is dead"
            raise Unreachable(Outcome.BROKEN, f"its {route} answers HTTP {status}, so the engine {state}")
        return True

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
