"""Bounded concurrency on daemon threads: Python joins an executor at exit, so a hung request would defy SIGTERM."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_at_once(work: Callable[[Item], Result], items: Iterable[Item], most: int) -> Iterator[Result]:
    """The results in order, with up to `most` being worked out at a time. Raises what `work` raises."""
    jobs: list[tuple[Item, Future[Result]]] = [(item, Future()) for item in items]
    waiting = deque(jobs)

    def take_jobs() -> None:
        while True:
            try:
                item, result = waiting.popleft()
            except IndexError:
                return
            try:
                result.set_result(work(item))
            except Exception as error:
                result.set_exception(error)

    for _ in range(min(most, len(jobs))):
        threading.Thread(target=take_jobs, name="cluster worker", daemon=True).start()
    # A failure waits for the rest, so that no job is still running when the next reading begins.
    for _, result in jobs:
        if result.exception():
            wait([other for _, other in jobs])
        yield result.result()
