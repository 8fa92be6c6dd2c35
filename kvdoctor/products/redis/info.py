"""The replies to INFO, CLUSTER INFO and CLUSTER NODES from Redis or Valkey."""

import re
from collections.abc import Iterator

from kvdoctor.model import Component, Origin, Sample, Scrape, Setting
from kvdoctor.model.units import parse_binary_size, parse_number
from kvdoctor.products.redis import series

_FIELD = re.compile(r"\s*+([a-z][\w|]*+):(\S++)\s*+")
_NODE = r"[0-9a-f]{40} (\S*?):(\d+)(?:@\S*)? (\S+) \S+ \d+ \d+ \d+ (?:dis)?connected"
_NODE_LINE = re.compile(rf"\s*+{_NODE}(.*)", re.DOTALL)
INFO_LINE = re.compile(
    r"^[ \t]*+(?:(?:redis_version|valkey_version|used_memory(?:_human)?|maxmemory_policy|cluster_state|sentinel_masters"
    rf"|errorstat_[A-Z]+):\S|{_NODE})",
    re.MULTILINE,
)
_GAUGES = (
    *("used_memory", "used_memory_rss", "connected_clients", "maxclients", "total_system_memory", "loading"),
    *("cluster_slots_assigned", "cluster_slots_fail", "cluster_slots_pfail", "cluster_size", "min_slaves_good_slaves"),
)
_COUNTERS = ("evicted_keys", "expired_keys", "keyspace_hits", "keyspace_misses", "rejected_connections")
_FLAGS = {
    "maxmemory": "maxmemory",
    "maxmemory_policy": "maxmemory-policy",
    "role": "replication-role",
    "rdb_last_bgsave_status": "last-save-status",
    "aof_last_write_status": "last-append-status",
    "cluster_state": "cluster-state",
    "tcp_port": "port",
}
_WRITES = ("set", "setex", "psetex", "setnx", "mset", "hset")
DATA_COMMANDS = (*_WRITES, "get", "mget", "hget", "exists")
"""What a cache sends. Health checks and exporters send none of them."""

_Entry = tuple[str, str | None, dict[str, str]]


def fill_from_info(component: Component, lines: list[tuple[Origin, str]], time: float | None) -> None:
    if time:
        lines = [(Origin(component.origin.source), line) for _, line in lines]
    fields = {
        match[1]: Setting(match[1], match[2], origin) for origin, line in lines if (match := _FIELD.fullmatch(line))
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
    component.program = program
    component.reported_flags = {
        flag: Setting(flag, value, field.origin, field.name) for flag, value, field in _flags(fields)
    }
    if version := fields.get(f"{program}_version"):
        component.versions[program] = version
    entries = [(field.origin, entry) for field in fields.values() for entry in _entries(field.name, field.value)]
    entries += [(origin, _node(match)) for origin, line in lines if (match := _NODE_LINE.fullmatch(line))]
    page = Scrape(Origin(component.origin.source), {}, time)
    for origin, (name, text, labels) in entries:
        if (value := parse_number(text or "")) is not None:
            page.series.setdefault(name, []).append(Sample(labels, value, origin.line))
    component.pages["redis"] = [page]


def _flags(fields: dict[str, Setting]) -> Iterator[tuple[str, str, Setting]]:
    """Under the names and values of redis.conf, where it has them."""
    for name, field in fields.items():
        if name in _FLAGS:
            yield _FLAGS[name], field.value, field
        elif name == "cluster_enabled":
            yield "cluster-enabled", "yes" if field.value == "1" else "no", field
        elif name == "slave_read_only":
            yield "replica-read-only", "yes" if field.value == "1" else "no", field
        elif name == "master_host" and (port := fields.get("master_port")):
            yield "replicaof", f"{field.value} {port.value}", field
        elif name == "sentinel_masters" or (name in ("redis_mode", "server_mode") and field.value == "sentinel"):
            yield "sentinel", "true", field


def _entries(name: str, value: str) -> Iterator[_Entry]:
    parts = {key: text for key, _, text in (part.partition("=") for part in value.split(","))}
    if name in _GAUGES:
        yield f"redis:{name}", value, {}
    elif name in _COUNTERS:
        yield f"redis:{name}_total", value, {}
    elif name == "uptime_in_seconds":
        yield series.UPTIME, value, {}
    elif name == "total_commands_processed":
        yield series.ALL_COMMANDS, value, {}
    elif name == "run_id":
        yield series.RUN, "1", {"id": value}
    elif name.startswith("errorstat_"):
        yield series.ERRORS, parts.get("count"), {"kind": name.removeprefix("errorstat_")}
    elif (command := name.removeprefix("cmdstat_")) in DATA_COMMANDS:
        kind = "write" if command in _WRITES else "read"
        yield series.COMMANDS, parts.get("calls"), {"command": command, "kind": kind, "outcome": "run"}
        yield series.COMMANDS, parts.get("rejected_calls"), {"command": command, "kind": kind, "outcome": "refused"}
    elif re.fullmatch(r"db\d+", name):
        yield series.KEYS, parts.get("keys"), {"db": name}
        yield series.EXPIRING_KEYS, parts.get("expires"), {"db": name}
        if milliseconds := parse_number(parts.get("avg_ttl", "")):
            yield series.MEAN_TTL, str(milliseconds / 1000), {"db": name}
    elif re.fullmatch(r"master\d+", name):
        labels = {"primary": parts.get("name", ""), **{key: parts.get(key, "") for key in ("status", "address")}}
        yield series.PRIMARY, parts.get("slaves", "0"), labels


def own_slots(nodes: str) -> list[range]:
    """Those of the node that gave this reply to CLUSTER NODES."""
    matches = filter(None, map(_NODE_LINE.fullmatch, nodes.splitlines()))
    return [slots for match in matches if "myself" in match[3] for slots in _slots(match)]


def _slots(node: re.Match[str]) -> list[range]:
    ranges = re.findall(r"(?<!\S)(\d{1,5})(?:-(\d{1,5}))?(?!\S)", node[4])
    return [range(int(first), int(last or first) + 1) for first, last in ranges]


def _node(match: re.Match[str]) -> _Entry:
    slots = sum(map(len, _slots(match)))
    flags = match[3].split(",")
    state = next((each for each in ("fail", "fail?", "myself") if each in flags), "ok")
    host = f"[{match[1]}]" if ":" in match[1] else match[1]
    return series.NODE_SLOTS, str(slots), {"address": f"{host}:{match[2]}", "state": state}
