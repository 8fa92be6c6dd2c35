"""The HTML pages in a real browser."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.real.lab.server import HOST

OFFLINE = ("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync")


def chromium(profile, *arguments):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", "--headless", *OFFLINE, "--disable-component-update", *as_root, f"--user-data-dir={profile}"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, check=True, timeout=180).stdout


def test_a_page_asks_for_nothing_runs_nothing_and_prints(kvdoctor, tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page.encode())

        def log_message(self, *_):
            """Keep requests out of the test's output."""

    hostile = "<img src=/leak><script>document.title='ran'</script>"
    (tmp_path / "engine.log").write_text(f"[2026-03-01 10:00:00,000] LMCache ERROR: odd {hostile}\n")
    page = kvdoctor("check", tmp_path / "engine.log", "--format", "html").stdout
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://{HOST}:{server.server_port}/report"
        document = chromium(tmp_path / "profile", "--dump-dom", url)
        chromium(tmp_path / "profile", f"--print-to-pdf={tmp_path / 'report.pdf'}", url)
        server.shutdown()

    assert set(asked) == {"/report"}
    assert "&lt;img src=/leak&gt;" in document and "<title>kvdoctor: " in document
    assert (tmp_path / "report.pdf").read_bytes().startswith(b"%PDF")
