"""The on-call screen in a real pseudo-terminal of 200x50: start-up, the answer to a key, and idle CPU."""

import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.harness import Scoreboard
from kvdoctor.app.options import Options
from kvdoctor.cli.tui import open_screen
from kvdoctor.demo import FOLDER
from kvdoctor.demo.recording import RecordedServer, recorded_servers
from kvdoctor.model import Snapshot
from kvdoctor.model.source import Source

COMPONENTS = 2000
DEFAULT_REFRESH = 5.0
IDLE_SECONDS = 20
# Each key, with something that only its answer puts on the screen.
KEYS = [
    ("2", b"HEALTH"),
    ("j", b"chat-0001"),
    ("j", b"chat-0002"),
    ("G", b"chat-1999"),
    ("s", b"by NAME"),
    ("\r", b"Cache path"),
    ("2", b"HEALTH"),
    ("/", b"keeps it"),
    ("7", b" of 2,000"),
    ("\x7f", b"chat-0000"),
    ("\r", b"chat-0000"),
    ("5", b"EVENT"),
    ("1", b"SEVERITY"),
]


class Fleet(Source):
    """Copies of a real vLLM's page, diagnosed afresh at every refresh."""

    name = "fleet"

    def __init__(self, server: RecordedServer) -> None:
        self._engine = server.collect().components[0]

    def collect(self) -> Snapshot:
        names = (f"chat-{number:04}" for number in range(COMPONENTS))
        engine = replace(self._engine, workload="chat", contact=None, network="")
        return Snapshot(components=[replace(engine, name=name) for name in names])


class Terminal:
    def __init__(self, *arguments: str) -> None:
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 200, 0, 0))
        environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self._process = subprocess.Popen(
            [sys.executable, *arguments], stdin=slave, stdout=slave, stderr=slave, env=environment | {"TERM": "xterm"}
        )
        os.close(slave)

    def seconds_until(self, text: bytes, key: str = "") -> float:
        began, seen = time.monotonic(), b""
        os.write(self._master, key.encode())
        while text not in seen:
            if not select.select([self._master], [], [], 60)[0]:
                raise TimeoutError(f"{text!r} did not appear after {key!r}")
            seen += os.read(self._master, 1 << 16)
        return time.monotonic() - began

    def watch(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if select.select([self._master], [], [], left)[0]:
                os.read(self._master, 1 << 16)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def drawing_cpu_seconds(self) -> float:
        """Of the main thread alone. Unlike the time to an answer, it does not grow on a busy machine."""
        return int(Path(f"/proc/{self._process.pid}/schedstat").read_text().split()[0]) / 1e9

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._master)


def first_screen() -> float:
    with Terminal("-m", "kvdoctor", "tui", str(FOLDER / "operator")) as terminal:
        return terminal.seconds_until(b"Fix  ")


def key_answers() -> list[tuple[float, float]]:
    """The keys are spread over a whole refresh, so some of them meet the diagnosis of the fleet."""
    with Terminal("-m", "benchmarks.tui", "fleet") as terminal:
        terminal.seconds_until(b"examined")
        answers = []
        for key, text in KEYS:
            terminal.watch(0.5)
            before = terminal.drawing_cpu_seconds()
            answers.append((terminal.seconds_until(text, key), terminal.drawing_cpu_seconds() - before))
        return answers


def idle_share() -> float:
    with Terminal("-m", "benchmarks.tui", "stack") as terminal:
        terminal.seconds_until(b"examined")
        terminal.watch(1)
        before = terminal.cpu_seconds()
        terminal.watch(IDLE_SECONDS)
        return (terminal.cpu_seconds() - before) / IDLE_SECONDS


def main() -> int:
    board = Scoreboard()
    print("The on-call screen")
    board.show("first screen on files, median of 5", statistics.median(first_screen() for _ in range(5)), "s", most=1)
    elapsed, cpu = zip(*(answer for _ in range(3) for answer in key_answers()), strict=True)
    board.show(
        f"a key with {COMPONENTS:,} components, median of {len(elapsed)}", statistics.median(elapsed) * 1000, "ms"
    )
    board.show("the slowest", max(elapsed) * 1000, "ms", most=100)
    board.show("the most CPU for one", max(cpu) * 1000, "ms")
    board.show(f"idle on four servers, read every {DEFAULT_REFRESH:g} s", idle_share() * 100, "%", most=3)
    return board.exit_status


def show(scenario: str) -> None:
    servers = recorded_servers()
    sources = [Fleet(servers[0])] if scenario == "fleet" else servers
    open_screen(sources, Options(follow=False), DEFAULT_REFRESH, readonly=True, theme="dark")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        show(sys.argv[1])
    else:
        sys.exit(main())
