"""Files that hold requests. They are replayed as they stream by, and only counts are kept."""

import heapq
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from kvdoctor.errors import InputError
from kvdoctor.inputs.progress import with_progress
from kvdoctor.model import Basis, Component, Gap, Origin, Role, Snapshot, limits
from kvdoctor.model.units import format_bytes, listing, plural
from kvdoctor.syntax.decoding import BLOCK_BYTES, utf8_blocks
from kvdoctor.traffic.recognising import Layout, is_pickle, logs_requests, record_layout

if TYPE_CHECKING:
    from kvdoctor.traffic.replay import Plan
    from kvdoctor.traffic.request import Request

STANDARD_INPUT = "stdin"
CHECKED_BYTES = 64 * limits.MIB
"""Of each file, by `check`. `traffic` reads all of it."""
FEWEST_REQUESTS = 8
_MOST_MERGED_FILES = 64


class RequestFile(Struct):
    source: str
    layout: Layout
    blocks: Iterable[bytes]


class RequestFiles:
    """Collects them among the files that `check` reads."""

    def __init__(self, replay_requests: bool = True) -> None:
        self._wanted = replay_requests
        self._by_scope: dict[str, list[RequestFile]] = defaultdict(list)

    def take(self, first: bytes, blocks: Iterator[bytes], source: str, scope: str) -> bool:
        """Whether it holds requests and nothing else, so that no other reader may see it."""
        if not (layout := record_layout(first)):
            return False
        from kvdoctor.traffic.reading import holds_requests

        if not holds_requests(first, layout, is_whole=len(first) < BLOCK_BYTES // 4):
            return False
        if self._wanted:
            kept = _blocks(source) if _can_reopen(source) else _within_limit(chain([first], blocks))[0]
            self._by_scope[scope].append(RequestFile(source, layout, kept))
        return True

    def watching(self, first: bytes, blocks: Iterator[bytes], source: str, scope: str) -> Iterator[bytes]:
        """Returns `blocks`, which follow `first`, for the reader of logs."""
        if not self._wanted or not logs_requests(first):
            return blocks
        if _can_reopen(source):
            self._by_scope[scope].append(RequestFile(source, Layout.LOG, _blocks(source)))
            return blocks
        kept, blocks = _within_limit(blocks)
        self._by_scope[scope].append(RequestFile(source, Layout.LOG, [first, *kept]))
        return chain(kept, blocks)

    def finish(self) -> Snapshot:
        snapshot = Snapshot()
        for scope, files in self._by_scope.items():
            from kvdoctor.traffic.replay import Plan

            for file in files:
                file.blocks = _first_part(file.blocks)
            component, gaps = replay_files(files, Plan(), scope)
            count = component.traffic.requests if component and component.traffic else 0
            records = [file.source for file in files if file.layout is not Layout.LOG]
            if component and count >= FEWEST_REQUESTS:
                snapshot.components.append(component)
                snapshot.gaps += gaps
            elif records:
                # A log is examined for its other lines, so a few requests in it need no remark.
                snapshot.gaps += [gap for gap in gaps if gap.what in records]
                snapshot.gaps.append(Gap(listing(records), f"it holds {plural(count, 'request')}, too few to judge"))
        return snapshot


def open_request_file(path: str) -> RequestFile:
    """Any file that is not a record of requests is searched as a log. Raises InputError."""
    source = STANDARD_INPUT if path == "-" else path
    blocks = _blocks(path)
    first = next(blocks)
    layout = record_layout(first) or Layout.LOG
    return RequestFile(source, layout, _blocks(path) if _can_reopen(source) else chain([first], blocks))


def replay_files(files: list[RequestFile], plan: "Plan", scope: str) -> tuple[Component | None, list[Gap]]:
    from kvdoctor.traffic.reading import Reader
    from kvdoctor.traffic.replay import Replay
    from kvdoctor.traffic.request import UnusableRecordError

    readers = {file.source: Reader(file.source, plan.block_size) for file in files}
    streams = [readers[each.source].requests(with_progress(each.blocks, each.source), each.layout) for each in files]
    replay, used = None, {}
    for request in _merged(streams):
        replay = replay or Replay(plan, request)
        try:
            replay.add(request)
            used[request.source] = True
        except UnusableRecordError as error:
            readers[request.source].skip(request.line, str(error))
    gaps = [gap for reader in readers.values() for gap in reader.gaps()]
    if not replay or not used:
        return None, gaps
    component = Component(
        name=listing(list(used), 2),
        role=Role.TRAFFIC,
        basis=Basis.SIGNALS,
        origin=Origin(next(iter(used))),
        scope=scope,
        traffic=replay.result(),
    )
    return component, gaps


def _merged(streams: list[Iterator["Request"]]) -> Iterator["Request"]:
    """By time. Requests that have none follow one another file by file."""
    if not 1 < len(streams) <= _MOST_MERGED_FILES:
        return chain.from_iterable(streams)
    return heapq.merge(*streams, key=lambda request: request.time or 0.0)


def _can_reopen(source: str) -> bool:
    return source != STANDARD_INPUT and Path(source).is_file()


def _blocks(path: str) -> Iterator[bytes]:
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            if isinstance(file, BufferedReader) and is_pickle(file.peek(2)):
                raise InputError("it is a pickle, which runs code when it is loaded; log the requests as JSON instead")
            yield from utf8_blocks(file)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from None


def _within_limit(blocks: Iterator[bytes]) -> tuple[list[bytes], Iterator[bytes]]:
    """A pipe can be read only once, so its start is kept. Also returns the rest."""
    kept, size = [], 0
    while size <= CHECKED_BYTES and (block := next(blocks, None)) is not None:
        kept.append(block)
        size += len(block)
    return kept, blocks


def _first_part(blocks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        size += len(block)
        if size > CHECKED_BYTES:
            yield block[: block.find(b"\n") + 1]
            raise InputError(f"only `kvdoctor traffic` reads requests beyond {format_bytes(CHECKED_BYTES)}")
        yield block
