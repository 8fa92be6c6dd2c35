"""Running the agent as a process: its endpoints, its OTLP exporter and its end."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Mapping

from kvdoctor import __version__
from kvdoctor_exporters.agent import Agent
from kvdoctor_exporters.endpoints import Endpoints
from kvdoctor_exporters.journal import log

CLOSING_SECONDS = 1.0


def wants_otlp(environment: Mapping[str, str]) -> bool:
    """The SDK's default of localhost:4318 applies only when OTLP is asked for by name."""
    if environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters := environment.get("OTEL_METRICS_EXPORTER", "").strip().lower():
        return "otlp" in map(str.strip, exporters.split(","))
    return any(environment.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "METRICS_"))


def serve(agent: Agent, host: str, port: int) -> None:
    """Until SIGTERM or SIGINT, which end the process with status 0."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    try:
        endpoints = Endpoints(host, port, agent)
        if wants_otlp(os.environ):
            from kvdoctor_exporters.otlp import OtlpPusher

            OtlpPusher(agent, port).start()
        endpoints.start()
        log("info", "started", url=endpoints.url, version=__version__, otlp=agent.otlp is not None)
        gc.freeze()
        gc.set_threshold(200_000)  # The agent collects between its cycles.
        agent.run()
    finally:
        # A source that is stuck in closing must not hold up the exit.
        closing = threading.Thread(target=agent.close, name="closing", daemon=True)
        closing.start()
        closing.join(CLOSING_SECONDS)
