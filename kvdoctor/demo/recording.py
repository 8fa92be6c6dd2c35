"""What `demo --tui` shows: the replies of a real stack, played back with no socket opened, or a bundled incident."""

import json
import lzma
import time
from contextlib import chdir
from itertools import chain, repeat

from kvdoctor.app.options import Options
from kvdoctor.demo import FOLDER
from kvdoctor.inputs.files import FileSource
from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.readings.metrics import read_page
from kvdoctor.inputs.readings.redis_info import read_info
from kvdoctor.inputs.readings.replies import read_reply
from kvdoctor.live.network import LIVE_SCOPE, Target
from kvdoctor.model import Component, Snapshot
from kvdoctor.model.options import Assumptions
from kvdoctor.model.source import Source
from kvdoctor.products.addresses import parse_address
from kvdoctor.syntax.tree import Node

RECORDING = FOLDER / "redis-fills.json.xz"
SECONDS_PER_FRAME = 1.5
# The whole incident takes under a minute, so the forecast looks ahead by as little.
OPTIONS = Options(horizon=14 * SECONDS_PER_FRAME, follow=False)


class RecordedServer(Target):
    """Each reading gives the next frame, and after the last one the server stays as it was."""

    def __init__(self, url: str, frames: list[dict[str, str]]) -> None:
        super().__init__(parse_address(url), OPTIONS.access)
        self._frames = chain(frames, repeat(frames[-1]))

    def read(self, snapshot: Snapshot) -> list[Component]:
        parts = (self._part(route, text) for route, text in next(self._frames).items())
        return [part for part in parts if part]

    def _part(self, route: str, text: str) -> Component | None:
        if route == "INFO":
            return read_info(Document(self.name, LIVE_SCOPE, text, first_line=0), time.time())
        document = Document(self.name + route, LIVE_SCOPE, text, first_line=0)
        if route == "/metrics":
            return read_page(document, time.time())
        return read_reply(Node(json.loads(text), document.source), document, time.time())


class BundledIncident(Source):
    """Read at once from inside its folder, so that the evidence names the files as their owner would."""

    name = "files"
    live = False

    def __init__(self, incident: str) -> None:
        with chdir(FOLDER / incident):
            self._snapshot = FileSource((".",), Assumptions()).collect()

    def collect(self) -> Snapshot:
        return self._snapshot


def recorded_servers() -> list[RecordedServer]:
    frames = json.loads(lzma.decompress(RECORDING.read_bytes()))["frames"]
    return [RecordedServer(url, [frame[url] for frame in frames]) for url in frames[0]]
