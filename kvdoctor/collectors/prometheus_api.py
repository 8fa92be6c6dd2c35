"""Queries to Prometheus, or to anything that serves its HTTP API."""

import json
import re
import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode, urlsplit

from kvdoctor.collectors.http import get, open_client
from kvdoctor.collectors.network import Unreachable
from kvdoctor.collectors.urls import http_address
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Outcome, Reading
from kvdoctor.options import Options

Labels = dict[str, str]
_PATIENCE = 6
"""A query over a fleet is given so many times `--timeout`."""


def one_of(values: Iterable[str]) -> str:
    """The quoted pattern of a `=~` matcher for exactly these values."""
    return json.dumps("|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(set(values))))


class PrometheusApi:
    """Its methods raise Unreachable, or KvdoctorError when the server answers with something else than a result."""

    def __init__(self, options: Options) -> None:
        self._base, self.address = http_address(options.prometheus, "--prometheus")
        self.name = f"{self.address.scheme}://{self.address}{urlsplit(self._base).path}"
        self._timeout = _PATIENCE * options.timeout
        self._client = open_client(self.address.scheme == "https", options.token, options.ca_file)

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

    def close(self) -> None:
        self._client.close()

    def _get(self, route: str, query: dict[str, Any]) -> Any:
        reply = get(self._client, f"{self._base}/api/v1/{route}?{urlencode(query)}", time.monotonic() + self._timeout)
        if reply.status in (401, 403):
            raise Unreachable(Outcome.DENIED, f"HTTP {reply.status}; pass a valid --token")
        try:
            answer = json.loads(reply.text)
            if answer["status"] != "success":
                raise KvdoctorError(f"a query failed: {answer['error']}")
            return answer.get("data")
        except (ValueError, KeyError, TypeError, RecursionError):
            raise KvdoctorError(f"it answers HTTP {reply.status}, but not as Prometheus does") from None


def _reading(pair: list[Any]) -> Reading:
    return Reading(float(pair[0]), float(pair[1]))
