"""Prometheus text from vLLM, LMCache and SGLang."""

import math
import re
from collections import defaultdict
from functools import lru_cache

from msgspec.structs import replace

from kvdoctor.effective.engine import MP_CONNECTOR
from kvdoctor.model import Basis, Component, Origin, Role, Sample, Scrape, Setting
from kvdoctor.readers.intake import Document, Intake

# Names are filtered first: most of a page is histogram buckets and creation times that no check reads.
_SAMPLE = re.compile(
    r"^[ \t]*((?:vllm:|lmcache[:_]|sglang:|process_(?:start|resident))[\w:]*+)(?<!_created)"
    r"(?:(?<!_bucket)|(?<=request_prompt_tokens_bucket)|(?<=first_token_seconds_bucket)|(?<=queue_time_seconds_bucket))"
    r"[ \t]*(?:\{(.*)\}[ \t]*|(?<=[ \t]))([^\s{}]+)(?:[ \t]+-?[\d.]+)?[ \t\r]*$",
    re.MULTILINE | re.ASCII,
)
_WHOLE_PAGE = re.compile(
    r"(?:(?:# (?:HELP|TYPE) .*+|[a-zA-Z_][\w:]*+(?:\{.*\})? [-+.\deINanf]++)(?:\n++|\Z))++", re.ASCII
)
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")
_CACHE_CONFIG_FLAGS = (
    "block_size",
    "enable_prefix_caching",
    "gpu_memory_utilization",
    "kv_cache_size_tokens",
    "mamba_cache_mode",
    "num_gpu_blocks",
    "prefix_caching_hash_algo",
)

# The prefix of a series, the page that it marks, and whose page that is. The first match wins.
_PAGES = (
    ("vllm:", "vllm", Role.ENGINE, "vllm"),
    ("sglang:", "sglang", Role.ENGINE, "sglang"),
    ("lmcache_coordinator_", "coordinator", Role.COORDINATOR, "lmcache"),
    ("lmcache_mp", "mp", Role.MP_SERVER, "lmcache"),
    ("lmcache:", "lmcache", Role.ENGINE, "lmcache"),
)


def read_whole_page(document: Document, intake: Intake) -> bool:
    """Only a text that holds nothing else, so that no other reader need look at it."""
    return bool(_WHOLE_PAGE.fullmatch(document.text)) and read(document, intake)


def read(document: Document, intake: Intake) -> bool:
    component = read_page(document)
    if component:
        intake.add(component)
    return component is not None


def read_page(document: Document, time: float | None = None) -> Component | None:
    """The component that a page of metrics speaks for, or None if it is no page that kvdoctor knows."""
    scrape = parse_metrics(document, time)
    for prefix, page, role, program in _PAGES:
        if names := [name for name in scrape.series if name.startswith(prefix)]:
            if "vllm:healthy_pods_total" in names:
                role, program = Role.ROUTER, "vllm-router"
            if page == "lmcache":
                # Each of an engine's processes serves a page of its own.
                labels = scrape.series[names[0]][0].labels
                page = f"lmcache {labels.get('role', 'worker')} {labels.get('worker_id', '0')}"
            component = document.component(role, Basis.SIGNALS, program)
            return replace(component, pages={page: [scrape]}, reported_flags=_reported_flags(scrape))
    return None


def parse_metrics(document: Document, time: float | None = None) -> Scrape:
    text = document.text
    series: dict[str, list[Sample]] = defaultdict(list)
    line, counted = document.first_line, 0
    for match in _SAMPLE.finditer(text):
        try:
            value = float(match[3])
        except ValueError:
            continue
        if math.isfinite(value):
            line += text.count("\n", counted, match.start())
            counted = match.start()
            series[match[1]].append(Sample(_labels(match[2] or ""), value, None if time else line))
    started = series.pop("process_start_time_seconds", None)
    return Scrape(Origin(document.source), dict(series), time, started[0].value if started else None)


@lru_cache(maxsize=1024)
def _labels(text: str) -> dict[str, str]:
    """Shared between the samples that have the same labels, so never changed."""
    pairs = _LABEL.findall(text)
    return {name: _ESCAPE.sub(lambda match: "\n" if match[1] == "n" else match[1], value) for name, value in pairs}


def _reported_flags(scrape: Scrape) -> dict[str, Setting]:
    flags = {}
    for sample in scrape.series.get("vllm:cache_config_info", [])[:1]:
        for label in _CACHE_CONFIG_FLAGS:
            if (value := sample.labels.get(label, "None")) != "None":
                name = label.replace("_", "-")
                flags[name] = Setting(name, value.lower(), Origin(scrape.origin.source, sample.line))
    if own := next((samples for name, samples in scrape.series.items() if name.startswith("vllm:lmcache_mp_")), None):
        flags["kv-connector"] = Setting("kv-connector", MP_CONNECTOR, Origin(scrape.origin.source, own[0].line))
    return flags
