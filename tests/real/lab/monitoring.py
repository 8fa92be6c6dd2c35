"""Prometheus, Alertmanager and a webhook at the end of the line, all set to one-second intervals."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .server import HOST, HttpServer, free_port


class Webhook(ThreadingHTTPServer):
    """Collects in `alerts` each alert that Alertmanager delivers during a `with` block."""

    def __init__(self):
        super().__init__((HOST, free_port()), WebhookHandler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.alerts = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def firing(self, name):
        """The deliveries of this alert as firing."""
        return [alert for alert in self.alerts if alert["labels"]["alertname"] == name and alert["status"] == "firing"]


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.alerts.extend(json.loads(body)["alerts"])
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        """Keep requests out of the test's output."""


class Alertmanager(HttpServer):
    """Sends every alert straight to `webhook`."""

    def __init__(self, webhook, **options):
        super().__init__("alertmanager", ready_path="/-/ready", **options)
        config = {
            "route": {"receiver": "webhook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "webhook", "webhook_configs": [{"url": webhook.url}]}],
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        self.command = [
            *("prometheus-alertmanager", "--config.file=config.yaml", "--storage.path=data"),
            *(f"--web.listen-address={self.address}", "--cluster.listen-address="),
        ]


class Prometheus(HttpServer):
    """Scrapes `jobs`, which maps a job's name to its "host:port" targets. Its first scrape takes about 5 s.

    `past` is OpenMetrics text with times, which it holds from the start.
    """

    def __init__(
        self,
        jobs,
        *,
        rule_files=(),
        alertmanager=None,
        remote_read="",
        interval="1s",
        job_options=None,
        past="",
        **options,
    ):
        super().__init__("prometheus", ready_path="/-/ready", **options)
        config = {
            "global": {"scrape_interval": interval, "evaluation_interval": "1s"},
            "rule_files": [str(Path(path).resolve()) for path in rule_files],
            "scrape_configs": [
                {"job_name": name, "static_configs": [{"targets": targets}], **(job_options or {}).get(name, {})}
                for name, targets in jobs.items()
            ],
        }
        if remote_read:
            config["remote_read"] = [{"url": remote_read, "read_recent": True}]
        if alertmanager:
            config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]}
        (self.folder / "config.yaml").write_text(json.dumps(config))
        if past:
            (self.folder / "past.txt").write_text(past)
            backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]
            subprocess.run(backfill, cwd=self.folder, check=True, capture_output=True)
        self.command = [
            *("prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data"),
            *(f"--web.listen-address={self.address}", "--rules.alert.resend-delay=1s"),
        ]

    def query(self, expression):
        """The series that an instant query returns. A malformed query raises."""
        return self.get("/api/v1/query", query=expression)["data"]["result"]
