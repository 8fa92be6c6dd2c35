"""Curing a finding by a call to a running Redis, coordinator or MP server."""

from collections.abc import Callable, Sequence
from urllib.parse import urlsplit, urlunsplit

from kvdoctor.live.urls import url_source
from kvdoctor.model import Action, Change, Component
from kvdoctor.remedies.case import Case
from kvdoctor.remedies.live_checks import LiveCheck
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.servers import Quota, RedisParameter
from kvdoctor.remedies.work import NoSafeChange, Work

_COSTS = {
    Action.SET_STORE_CONFIG: (
        "No restart. A full store then evicts cache entries, and any other key in it. "
        "The change lasts until the store restarts, so make it in its config too."
    ),
    Action.SET_QUOTA: (
        "No restart. What a tenant holds beyond its quota is evicted within seconds. "
        "A quota lasts until the server restarts, unless a coordinator has --metadata-path."
    ),
}


class ServerWork(Work):
    def __init__(self, case: Case, changes: Sequence[Change]) -> None:
        super().__init__(case)
        self._changes = [(change, case.components(change)[0]) for change in changes]
        self.cost = " ".join(dict.fromkeys(_COSTS[change.action] for change in changes))
        self.steps = self.plan()
        if not self.steps:
            raise NoSafeChange("the server has that setting already")
        self.loses_data = any(step.target.loses_data(step.before, step.after) for step in self.steps)

    def plan(self) -> list[Step]:
        access, steps = self.case.options.access, []
        for change, server in self._changes:
            target = self._target(change, server)
            before = target.read(access)
            after = target.rehearse(before, change.value, access)
            if after != before:
                steps.append(Step(target, before, after))
        return steps

    def prepare(self) -> None:
        self._check = LiveCheck(self.case, {server.workload for _, server in self._changes})

    def verify(self, wait: float, progress: Callable[[str], None]) -> list[str]:
        return self._check.verify(wait, progress)

    def _target(self, change: Change, server: Component) -> RedisParameter | Quota:
        named = self._as_named(server)
        if change.action is Action.SET_STORE_CONFIG:
            return RedisParameter(named, change.name)
        page = server.pages.get("quota")
        if not page:
            raise NoSafeChange(f"{server.name} serves no list of quotas")
        address = urlsplit(server.name)
        base = urlunsplit(address._replace(netloc=urlsplit(named).netloc))
        return Quota(base, page[-1].origin.source.removeprefix(server.name), change.name, named=True)

    def _as_named(self, server: Component) -> str:
        """The address as the user gave it, with its credentials. Raises NoSafeChange for one that was followed."""
        for url in self.case.options.urls:
            source = url_source(url, self.case.options.access)
            source.close()
            if source.name == server.name:
                return url if "://" in url else f"http://{url}"
        raise NoSafeChange(f"{server.name} was only found in a setting; to have it changed, name it with --url")
