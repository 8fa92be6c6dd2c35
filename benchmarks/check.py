"""One diagnosis of a live vLLM page beside vllm-doctor's, and the time to `--help`."""

import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.harness import (
    CACHE,
    Command,
    Scoreboard,
    in_lab,
    install,
    installed_kvdoctor,
    rerun_in_lab,
    run,
    side_by_side,
)
from tests.support import CAPTURES

PEER, PEER_VERSION = "vllm-doctor", "0.6.0"
PAGE = CAPTURES / "vllm-0.32.0/lmcache-mp-round-trip/vllm-metrics-4.prom"
REPLIES = {
    "/metrics": ("text/plain; version=0.0.4; charset=utf-8", PAGE.read_bytes()),
    "/health": ("text/plain", b""),
    "/version": ("application/json", b'{"version": "0.32.0"}'),
}
REPEATS = 15


class Engine(ThreadingHTTPServer):
    """Answers as vLLM does, and counts the requests for each address."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fetches: Counter[str] = Counter()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def most_fetches(self, command: Command) -> int:
        """Of any one address, in one run."""
        self.fetches.clear()
        run(command)
        return max(self.fetches.values())


class _Handler(BaseHTTPRequestHandler):
    server: Engine
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.server.fetches[self.path] += 1
        content_type, body = REPLIES.get(self.path, ("text/plain", b""))
        self.send_response_only(200 if self.path in REPLIES else 404)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def diagnose_page(board: Scoreboard) -> None:
    print(f"One diagnosis of a live vLLM page, median of {REPEATS}")
    engine = Engine()
    our_command = [installed_kvdoctor(), "check", "--url", engine.url, "--window", "0"]
    peer_command = [CACHE / PEER / "bin" / PEER, "diagnose", f"{engine.url}/metrics"]
    board.show(f"{PEER}, most fetches of one address", engine.most_fetches(peer_command))
    board.show("kvdoctor, most fetches of one address", engine.most_fetches(our_command), most=1)
    ours, peer = side_by_side(our_command, peer_command, repeats=REPEATS)
    engine.shutdown()
    board.require("both gave a report", "(engine)" in ours.output and bool(peer.output) and not peer.errors)
    board.show(f"{PEER} {PEER_VERSION}, CPU", peer.cpu_seconds, "s")
    board.show("kvdoctor, CPU", ours.cpu_seconds, "s")
    board.show("kvdoctor's share of that", ours.cpu_seconds / peer.cpu_seconds, most=1 / 5)
    board.show(f"{PEER}, peak memory", peer.peak_mib, "MiB")
    board.show("kvdoctor, peak memory", ours.peak_mib, "MiB", most=45)


def show_help(board: Scoreboard) -> None:
    print(f"Help, median of {REPEATS}")
    kvdoctor = installed_kvdoctor()
    program, command = side_by_side([kvdoctor, "--help"], [kvdoctor, "check", "--help"], repeats=REPEATS)
    board.require("both gave their help", all(cost.output.startswith("Usage:") for cost in (program, command)))
    board.show("kvdoctor --help, elapsed", program.wall_seconds, "s", most=0.15)
    board.show("kvdoctor check --help, elapsed", command.wall_seconds, "s", most=0.15)


def main() -> int:
    if not in_lab():
        installed_kvdoctor()
        install(PEER, f"{PEER}=={PEER_VERSION}")
        return rerun_in_lab("benchmarks.check")
    board = Scoreboard()
    diagnose_page(board)
    show_help(board)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
