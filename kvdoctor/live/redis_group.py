"""A Redis address, with the servers that it leads to: a Cluster's shards, or the primaries of a Sentinel."""

import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit, urlunsplit

from msgspec.structs import replace

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.redis_store import MOST_MEMBERS, RedisStore
from kvdoctor.model import Component, Gap, Role, Sample, Snapshot
from kvdoctor.model.options import Access
from kvdoctor.products.addresses import REDIS_SCHEMES, Address, parse_address, redis_addresses
from kvdoctor.products.redis import series
from kvdoctor.products.redis.product import GROUP_SCHEMES, TLS_SCHEMES


class _Server:
    """Read in a thread of its own, so that one that hangs delays no other."""

    def __init__(self, store: RedisStore) -> None:
        self.store = store
        self._thread = threading.Thread()
        self._result = Snapshot()

    def begin(self) -> None:
        if not self._thread.is_alive():
            self._thread = threading.Thread(target=self._collect, name=f"collect {self.store.name}", daemon=True)
            self._thread.start()

    def result(self, deadline: float) -> Snapshot:
        self._thread.join(max(0, deadline - time.monotonic()))
        return self.store.overdue() if self._thread.is_alive() else self._result

    def _collect(self) -> None:
        try:
            self._result = self.store.collect()
        except KvdoctorError as error:
            self._result = Snapshot(gaps=[Gap(self.store.name, str(error))])


class RedisGroup(RedisStore):
    """A password goes to the other servers only if the scheme names the whole group."""

    def __init__(self, url: str, address: Address, access: Access, named_by: str = "") -> None:
        super().__init__(url, address, access, named_by)
        parts, self._names_group = urlsplit(url), address.scheme in GROUP_SCHEMES
        self._credentials = "".join(parts.netloc.rpartition("@")[:2]) if self._names_group else ""
        self._query = parts.query
        listed = redis_addresses(url)[:MOST_MEMBERS] if self._names_group else []
        self._listed = [self._server(each, named_by) for each in dict.fromkeys(listed)]
        self._members: dict[Address, _Server] = {}
        self.deadline = access.timeout + 2

    def collect(self) -> Snapshot:
        deadline = time.monotonic() + self.access.timeout + 0.5
        snapshot = _read_all(self._listed, deadline) if self._listed else super().collect()
        answering = [each for each in snapshot.components if each.answered]
        if answering:
            # Clients need only one of those listed. What the others' absence costs, that one tells.
            silent = [(each.name, each.contact) for each in snapshot.components if each not in answering]
            snapshot.gaps += [Gap(name, contact.detail) for name, contact in silent if contact]
            snapshot.components = answering
            snapshot.absorb(_read_all(self._members_of(answering, snapshot), max(deadline, time.monotonic() + 1)))
        for component in snapshot.components:
            component.workload = self.name
        return snapshot

    def claim(self, live: Snapshot) -> None:
        """Keep one reading of a server that several addresses lead to, and make those addresses one workload."""
        stores = [each for each in live.components if each.role is Role.STORE and each.contact]
        first: dict[str, Component] = {}
        repeated = set()
        for store in sorted(stores, key=_was_announced):
            twin = next((first[each] for each in _identities(store) if each in first), None)
            if twin and _was_announced(store):
                repeated.add(store)
                names = store.workload, twin.workload
                for each in stores:
                    each.workload = min(names) if each.workload in names else each.workload
            else:
                first |= dict.fromkeys(_identities(store), store)
        live.components = [each for each in live.components if each not in repeated]

    def _members_of(self, answering: list[Component], snapshot: Snapshot) -> list[_Server]:
        scheme = "rediss" if self.address.scheme in TLS_SCHEMES else "redis"
        read = {
            each.labels["address"] for view in answering for each in _nodes(view) if each.labels["state"] == "myself"
        }
        announced = dict.fromkeys(each for view in answering for each in _data_holders(view) if each not in read)
        addresses = [replace(parse_address(each), scheme=scheme) for each in announced]
        wanted = addresses[:MOST_MEMBERS] if self.access.follow else []
        if any(map(_is_local, wanted)) and not self._runs_here(answering[0]):
            wanted = [each for each in wanted if not _is_local(each)]
        if skipped := len(addresses) - len(wanted):
            why = f"on its own loopback, or past the first {MOST_MEMBERS}" if self.access.follow else "--no-follow"
            snapshot.gaps.append(Gap(f"{skipped} more of the servers of {self.name}", why))
        self._members = {each: self._members.get(each) or self._server(each, self.name) for each in wanted if each.port}
        return list(self._members.values())

    @staticmethod
    def _runs_here(store: Component) -> bool:
        """A port-forward gives a remote server a loopback address too."""
        from kvdoctor.live.host.listeners import is_served_here

        address = parse_address(store.name)
        return address.loopback and address.port is not None and is_served_here(address.port)

    def _server(self, address: Address, named_by: str) -> _Server:
        url = urlunsplit((address.scheme, f"{self._credentials}{address}", "", self._query, ""))
        return _Server(RedisStore(url, address, self.access, named_by))


def _read_all(servers: list[_Server], deadline: float) -> Snapshot:
    for server in servers:
        server.begin()
    snapshot = Snapshot()
    for server in servers:
        snapshot.absorb(server.result(deadline))
    return snapshot


def _was_announced(store: Component) -> bool:
    return bool(store.contact and parse_address(store.contact.named_by).scheme in REDIS_SCHEMES)


def _is_local(address: Address) -> bool:
    return address.loopback or address.host in ("", "0.0.0.0", "::")


def _samples(store: Component, name: str) -> list[Sample]:
    return [sample for page in store.pages.get("redis", [])[-1:] for sample in page.series.get(name, [])]


def _nodes(store: Component) -> list[Sample]:
    return _samples(store, series.NODE_SLOTS)


def _data_holders(store: Component) -> Iterator[str]:
    """Without those that it says are down, which is a finding of its own."""
    yield from (each.labels["address"] for each in _nodes(store) if each.value and each.labels["state"] == "ok")
    yield from (each.labels["address"] for each in _samples(store, series.PRIMARY) if each.labels["status"] == "ok")


def _identities(store: Component) -> set[str]:
    runs = {each.labels["id"] for each in _samples(store, series.RUN)}
    return runs | ({store.contact.address} if store.contact else set())
