"""Queries to Prometheus, or to anything that serves its HTTP API."""

import json
import re
import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode, urlsplit

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.http import get, open_client
from kvdoctor.live.network import Unreachable
from kvdoctor.live.urls import http_address
from kvdoctor.model import Gap, Outcome, Reading
from kvdoctor.model.options import Access
from kvdoctor.redaction import MASK

Labels = dict[str, str]
_PATIENCE = 6
"""A query over a fleet is given so many times `--timeout`."""
_HEADER = re.compile(r"([\w-]+) *[:=] *([!-~][ -~]*)", re.ASCII)
_HOW_TO_GET_IN = "pass a valid --token, or the tenant as --prometheus-header 'X-Scope-OrgID: NAME'"
_MOST_WARNINGS = 3
_LONGEST_MESSAGE = 300


def one_of(values: Iterable[str]) -> str:
    """The quoted pattern of a `=~` matcher for exactly these values."""
    return json.dumps("|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(set(values))))


class PrometheusApi:
    """Its methods raise Unreachable, or KvdoctorError when the server answers with something else than a result."""

    def __init__(self, url: str, access: Access) -> None:
        self._base, self.address = http_address(url, "--prometheus")
        self.name = f"{self.address.scheme}://{self.address}{urlsplit(self._base).path}"
        self._timeout = _PATIENCE * access.timeout
        self._client = open_client(self.address.scheme == "https", access.token, access.ca_file)
        self._client.headers.update(dict(map(_header, access.prometheus_headers)))
        self._header_values = [value for _, value in map(_header, access.prometheus_headers)]
        self._warnings: dict[str, None] = {}

    def instant(self, query: str, at: float | None = None) -> list[tuple[Labels, Reading]]:
        """`at` defaults to the server's own clock."""
        result = self._get("query", {"query": query} | ({"time": at} if at else {}))["result"]
        return [(each["metric"], _reading(each["value"])) for each in result]

    def history(self, query: str, start: float, end: float, step: float) -> list[tuple[Labels, list[Reading]]]:
        result = self._get("query_range", {"query": query, "start": start, "end": end, "step": step})["result"]
        return [(each["metric"], [_reading(pair) for pair in each["values"]]) for each in result]

    def label_values(self, label: str, selector: str, since: float) -> list[str]:
        return list(self._get(f"label/{label}/values", {"match[]": selector, "start": since}) or [])

    def now(self) -> float:
        return self.instant("vector(time())")[0][1].used

    def take_warnings(self) -> list[Gap]:
        """Since the last call. Thanos and remote reads answer with what they have, and warn of the rest."""
        warnings, self._warnings = self._warnings, {}
        return [Gap(self.name, f"its answer may be partial: {each}") for each in list(warnings)[:_MOST_WARNINGS]]

    def close(self) -> None:
        self._client.close()

    def _get(self, route: str, query: dict[str, Any]) -> Any:
        reply = get(self._client, f"{self._base}/api/v1/{route}?{urlencode(query)}", time.monotonic() + self._timeout)
        if reply.status in (401, 403):
            raise Unreachable(Outcome.DENIED, f"HTTP {reply.status}; {_HOW_TO_GET_IN}")
        try:
            answer = json.loads(reply.text)
            if answer["status"] != "success":
                raise KvdoctorError(f"a query failed: {self._shown(answer['error'])}")
            warnings = map(self._shown, answer.get("warnings") or ())
            self._warnings |= dict.fromkeys(each for each in warnings if not each.startswith("PromQL info"))
            return answer.get("data")
        except (ValueError, KeyError, TypeError, RecursionError):
            raise KvdoctorError(f"it answers HTTP {reply.status}, but not as Prometheus does") from None

    def _shown(self, message: object) -> str:
        """A server may quote the request's headers."""
        text = str(message)
        for value in self._header_values:
            for secret in (value, value.split()[-1]):
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
        return text[:_LONGEST_MESSAGE]


def _header(text: str) -> tuple[str, str]:
    if not (match := _HEADER.fullmatch(text.strip())):
        raise KvdoctorError("--prometheus-header: write it as 'NAME: VALUE', in ASCII and on one line")
    return match[1], match[2]


def _reading(pair: list[Any]) -> Reading:
    return Reading(float(pair[0]), float(pair[1]))
