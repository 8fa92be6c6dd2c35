"""The reply to INFO from Redis or Valkey."""

import re

from kvdoctor.model import Basis, Component, Origin, Role, Sample, Scrape, Setting
from kvdoctor.readers.intake import Document, Intake
from kvdoctor.units import parse_binary_size, parse_number

_FIELD = re.compile(r"\s*+([a-z]\w*+):(\S++)\s*+")
_SIGN = re.compile(r"^[ \t]*+(?:redis_version|valkey_version|used_memory(?:_human)?|maxmemory_policy):\S", re.MULTILINE)
_GAUGES = ("used_memory", "used_memory_rss", "connected_clients", "maxclients", "total_system_memory", "loading")
_COUNTERS = ("evicted_keys", "keyspace_hits", "keyspace_misses", "rejected_connections")
_FLAGS = {
    "maxmemory": "maxmemory",
    "maxmemory_policy": "maxmemory-policy",
    "role": "replication-role",
    "rdb_last_bgsave_status": "last-save-status",
    "tcp_port": "port",
}


def read(document: Document, intake: Intake) -> bool:
    if not _SIGN.search(document.text):
        return False
    intake.add(read_info(document))
    return True


def read_info(document: Document, time: float | None = None) -> Component:
    """Numbers become the series `redis:NAME`, and refused commands `redis:errors_total{kind}`."""
    fields = {
        match[1]: Setting(match[1], match[2], Origin(document.source) if time else origin)
        for origin, line in document.lines()
        if (match := _FIELD.fullmatch(line))
    }
    for name in ("used_memory", "maxmemory"):
        # People often paste only the lines that they can read.
        if (
            name not in fields
            and (human := fields.get(f"{name}_human"))
            and (size := parse_binary_size(human.value)) is not None
        ):
            fields[name] = Setting(name, str(size), human.origin)
    program = "valkey" if "valkey_version" in fields else "redis"
    component = document.component(Role.STORE, Basis.SIGNALS, program)
    component.reported_flags = {
        flag: Setting(flag, field.value, field.origin, name)
        for name, flag in _FLAGS.items()
        if (field := fields.get(name))
    }
    if version := fields.get(f"{program}_version"):
        component.versions[program] = version
    component.pages["redis"] = [Scrape(Origin(document.source), _series(fields), time)]
    return component


def _series(fields: dict[str, Setting]) -> dict[str, list[Sample]]:
    series: dict[str, list[Sample]] = {}

    def add(name: str, text: str, field: Setting, **labels: str) -> None:
        if (value := parse_number(text)) is not None:
            series.setdefault(f"redis:{name}", []).append(Sample(labels, value, field.origin.line))

    for name, field in fields.items():
        first_number = field.value.partition("=")[2].partition(",")[0]
        if name in _GAUGES:
            add(name, field.value, field)
        elif name in _COUNTERS:
            add(f"{name}_total", field.value, field)
        elif name == "uptime_in_seconds":
            add("uptime_seconds_total", field.value, field)
        elif name.startswith("errorstat_"):
            add("errors_total", first_number, field, kind=name.removeprefix("errorstat_"))
        elif re.fullmatch(r"db\d+", name):
            add("keys", first_number, field, db=name)
    return series
