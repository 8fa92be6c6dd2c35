"""A local copy of one kind of object: listed in pages once, then kept up to date by a watch."""

import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from kvdoctor.live.kube.api import ApiError, Json, KubeApi
from kvdoctor.live.kube.resources import Resource, explain
from kvdoctor.model import Gap

PAGE = 250
_LISTINGS = 3
_WATCH_SECONDS = 120
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 10.0
_PAUSE_WHEN_REFUSED = 60.0


def pages(api: KubeApi, path: str, query: dict[str, str]) -> Iterator[Json]:
    following = ""
    while True:
        page = api.get(path, {**query, "limit": PAGE, "continue": following})
        yield page
        if not (following := page.get("metadata", {}).get("continue")):
            return


class Mirror:
    """`digest` reduces each object to what is kept of it, or to None."""

    def __init__(
        self, api: KubeApi, resource: Resource, namespace: str, digest: Callable[[Json], Any], labels: str = ""
    ) -> None:
        self.resource = resource
        self.error: ApiError | None = None
        """Why the copy is missing or out of date."""
        self._api = api
        self._namespace = namespace
        self._digest = digest
        selectors = {"labelSelector": labels, "fieldSelector": resource.fields}
        self._query = {name: value for name, value in selectors.items() if value}
        self._objects: dict[tuple[str, str], Any] = {}
        self._version = ""
        self._watch_refused: ApiError | None = None
        self._polled = False
        self._watcher: threading.Thread | None = None
        self._closed = threading.Event()

    def refresh(self) -> None:
        """Lists the first time, and after that only if watching is not allowed."""
        if self._watcher and self._watcher.is_alive():
            return
        self._polled = bool(self._watch_refused)
        self._list()
        if not self._watch_refused:
            self._watcher = threading.Thread(target=self._follow, name=f"watch {self.resource.title}", daemon=True)
            self._watcher.start()

    def objects(self) -> list[Any]:
        """By namespace and name."""
        current = self._objects.copy()
        return [current[key] for key in sorted(current)]

    def gap(self) -> Gap | None:
        title = self.resource.title
        if self.error:
            return Gap(title, explain(self.error, "list and watch", title, self._namespace))
        if self._polled and self._watch_refused:
            why = explain(self._watch_refused, "watch", title, self._namespace)
            return Gap(f"changes to {title} between readings", why)
        return None

    def close(self) -> None:
        self._closed.set()

    def _list(self) -> None:
        for _ in range(_LISTINGS):
            objects: dict[tuple[str, str], Any] = {}
            try:
                for page in pages(self._api, self.resource.path(self._namespace), self._query):
                    for item in page.pop("items", None) or []:
                        self._keep(item, objects)
            except ApiError as error:
                failure = error
                if error.status == 410:
                    continue  # The pages' snapshot was compacted away.
                break
            self._objects, self._version, self.error = objects, page["metadata"].get("resourceVersion", ""), None
            return
        self.error = failure

    def _keep(self, item: Json, objects: dict[tuple[str, str], Any], deleted: bool = False) -> None:
        key = item["metadata"].get("namespace", ""), item["metadata"]["name"]
        item["kind"] = self.resource.kind
        if deleted or (kept := self._digest(item)) is None:
            objects.pop(key, None)
        else:
            objects[key] = kept

    def _follow(self) -> None:
        pause = _FIRST_PAUSE
        while not self._closed.is_set():
            unbroken = not self.error and self._watch()
            if self._watch_refused:
                return
            refused = self.error and self.error.status in (403, 404)
            pause = _FIRST_PAUSE if unbroken else _PAUSE_WHEN_REFUSED if refused else min(2 * pause, _LONGEST_PAUSE)
            # The jitter keeps a fleet of agents from all listing at once when the server comes back.
            if not self._closed.wait(pause * random.uniform(0.5, 1)) and not unbroken:
                self._list()

    def _watch(self) -> bool:
        """Whether it ended without a change having been missed."""
        query = {
            **self._query,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        unfinished = b""
        try:
            for chunk in self._api.stream(self.resource.path(self._namespace), query, _WATCH_SECONDS + 15):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                if self._closed.is_set() or not all(self._apply(msgspec.json.decode(line)) for line in lines if line):
                    return False
        except ApiError as error:
            # A server that is starting refuses everything for a moment, and then the listing too.
            if error.status in (403, 405) and self._may_list():
                self._watch_refused = error
            return False
        except (msgspec.DecodeError, KeyError, TypeError):
            return False
        return True

    def _apply(self, change: Json) -> bool:
        if change["type"] == "ERROR":
            return False
        if change["type"] != "BOOKMARK":
            self._keep(change["object"], self._objects, deleted=change["type"] == "DELETED")
        self._version = change["object"]["metadata"]["resourceVersion"]
        return True

    def _may_list(self) -> bool:
        try:
            self._api.get(self.resource.path(self._namespace), {**self._query, "limit": 1})
        except ApiError:
            return False
        return True
