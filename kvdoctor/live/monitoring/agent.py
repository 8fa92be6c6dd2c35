"""`--agent`: the report of a running `kvdoctor serve`."""

import time
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.http import Reply, get, open_client
from kvdoctor.live.monitoring.relaying import Relay, relayed, seen_from_here
from kvdoctor.live.network import Unreachable
from kvdoctor.live.urls import http_address
from kvdoctor.model import Component, Examined, Gap, Outcome, Report, Snapshot, Status
from kvdoctor.model.options import Access

SCHEMA = 1


class _Versioned(msgspec.Struct):
    schema: int


class Agent(Relay):
    def __init__(self, url: str, access: Access) -> None:
        base, address = http_address(url, "--agent")
        super().__init__(address, access)
        self._base = base.removesuffix("/report")
        self.name += urlsplit(self._base).path
        self._client = open_client(address.scheme == "https", access.token, access.ca_file)

    def read(self, snapshot: Snapshot) -> list[Component]:
        deadline = time.monotonic() + self.access.timeout
        report = _parse(get(self._client, f"{self._base}/report", deadline))
        snapshot.findings += [relayed(finding, self.name, self.name) for finding in report.findings]
        snapshot.gaps += [Gap(seen_from_here(gap.what, self.name), gap.why) for gap in report.not_checked]
        snapshot.vitals += [replace(each, workload=seen_from_here(each.workload, self.name)) for each in report.vitals]
        if report.status is not Status.UNKNOWN:
            examined = report.examined or [Examined(self.name, "agent", ["report"])]
            snapshot.examined += [
                Examined(seen_from_here(each.subject, self.name), each.role, each.seen) for each in examined
            ]
        elif not report.not_checked:
            snapshot.gaps.append(Gap(self.name, "the agent has examined nothing"))
        return []

    def close(self) -> None:
        self._client.close()


def _parse(reply: Reply) -> Report:
    if reply.status in (401, 403):
        raise Unreachable(Outcome.DENIED, f"HTTP {reply.status}; pass a valid --token")
    if reply.status == 503:
        raise KvdoctorError(f"the agent has no current report: {reply.text[:100].strip()}")
    try:
        schema = msgspec.json.decode(reply.text, type=_Versioned).schema
        if schema != SCHEMA:
            raise KvdoctorError(f"its report has schema {schema}, and this kvdoctor reads schema {SCHEMA}")
        return msgspec.json.decode(reply.text, type=Report)
    except (msgspec.DecodeError, RecursionError) as error:
        raise KvdoctorError(f"its /report (HTTP {reply.status}) is not a kvdoctor report: {error}") from None
