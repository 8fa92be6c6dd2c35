"""The memory readings that an agent exported before it restarted, read back from Prometheus."""

import socket
from collections import defaultdict
from itertools import pairwise

from kvdoctor.live.monitoring.prometheus_api import PrometheusApi
from kvdoctor.model import Reading
from kvdoctor.model.usage import UsageKey

_POINTS = 300


def exported_usage(prometheus: PrometheusApi, seconds: float) -> dict[UsageKey, list[Reading]]:
    """By component, resource and name. Where several agents export one name, only this pod's own series counts."""
    now = prometheus.now()
    series = prometheus.history("kvdoctor_memory_used_bytes", now - seconds, now, max(1, seconds / _POINTS))
    found = defaultdict(list)
    for labels, readings in series:
        found[labels.get("subject", ""), labels.get("resource", ""), labels.get("name", "")].append((labels, readings))
    histories = {}
    for key, candidates in found.items():
        own = [each for each in candidates if each[0].get("pod") == socket.gethostname()] or candidates
        lives = sorted((readings for _, readings in own), key=lambda readings: readings[0].time)
        # An agent that was replaced has a new series. Two at the same time are two different machines.
        if all(later[0].time >= earlier[-1].time for earlier, later in pairwise(lives)):
            histories[key] = [reading for readings in lives for reading in readings]
    return histories
