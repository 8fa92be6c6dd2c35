"""Made-up series of past hours, with which to backfill a Prometheus."""

import random
import time
from collections import defaultdict

SCRAPE = 15
HOURS = 3
END = int(time.time()) // 7200 * 7200 - 7200
BEGIN = END - HOURS * 3600
GIB = 2**30
OLD, NEW = "chat-7d9c6b5f48-x2lqp", "chat-5b8f6d7c99-k4wzt"


class Night:
    def __init__(self):
        self.series = defaultdict(list)
        self.random = random.Random(1)

    def put(self, name, moment, value, **labels):
        self.series[name, ",".join(f'{key}="{text}"' for key, text in labels.items())].append((moment, value))

    def scrapes(self, start=BEGIN, end=END):
        return range(start + self.random.randrange(SCRAPE), end, SCRAPE)

    def process(self, namespace, pod, rises, down=lambda _: False, span=(BEGIN, END), gauges=lambda _: {}):
        """Its counters start again after each time that it is down."""
        where = {"job": "pods", "instance": f"{namespace}.{pod}:8000", "namespace": namespace, "pod": pod}
        totals = defaultdict(float)
        for moment in self.scrapes(*span):
            self.put("up", moment, int(not down(moment)), **where)
            if down(moment):
                totals.clear()
                continue
            for name, rise in rises(moment).items():
                totals[name] += rise
            for name, value in (totals | gauges(moment)).items():
                self.put(name, moment, value, **where)

    def engine(self, namespace, pod=OLD, hits=lambda _: 0.7, delay=None, load=lambda _: 20, kind="vllm", **more):
        def rises(moment):
            prompts = [self.random.randrange(500, 4000) for _ in range(self.random.randint(0, 2 * load(moment)))]
            found = sum(tokens for tokens in prompts if self.random.random() < hits(moment))
            asked, cached = (
                ("prefix_cache_queries", "prefix_cache_hits") if kind == "vllm" else ("prompt_tokens", "cached_tokens")
            )
            seconds = len(prompts) * delay(moment) if delay else (sum(prompts) - found) / 4000
            return {
                f"{kind}:{asked}_total": sum(prompts),
                f"{kind}:{cached}_total": found,
                f"{kind}:time_to_first_token_seconds_count": len(prompts),
                f"{kind}:time_to_first_token_seconds_sum": seconds,
            }

        self.process(namespace, pod, rises, **more)

    def cache_server(self, namespace, fails=lambda _: False):
        """Some of its writes are in flight at each scrape."""
        flying = []

        def rises(moment):
            begun = [self.random.randrange(1, 40) for _ in range(10)]
            flying.extend(begun)
            ended = [flying.pop(0) for _ in range(len(flying) - self.random.randrange(3))]
            return {
                "lmcache_mp_l2_store_submitted_requests_total": len(begun),
                "lmcache_mp_l2_store_submitted_objects_chunks_total": sum(begun),
                "lmcache_mp_l2_store_completed_requests_total": len(ended),
                "lmcache_mp_l2_store_completed_objects_chunks_total": 0 if fails(moment) else sum(ended),
            }

        self.process(namespace, "cache-0", rises)

    def container(self, namespace, pod=OLD, image="vllm/vllm-openai:v1", span=(BEGIN, END), killed=(), state=True):
        where = {"namespace": namespace, "pod": pod, "container": "vllm"}
        for moment in self.scrapes(*span):
            deaths = [each for each in killed if each + 40 <= moment]
            left = min((each - moment for each in killed if each > moment), default=1200)
            self.put(
                "container_memory_working_set_bytes", moment, 16 * GIB - min(left, 1200) * 5e6, **where, image=image
            )
            self.put("container_spec_memory_limit_bytes", moment, 16 * GIB, **where, image=image)
            self.put("container_start_time_seconds", moment, max([span[0], *deaths]), **where, image=image)
            if state:
                self.put("kube_pod_container_status_restarts_total", moment, len(deaths), **where)
            if state and deaths:
                self.put("kube_pod_container_status_last_terminated_reason", moment, 1, **where, reason="OOMKilled")

    def text(self):
        rows = ((name, labels, *point) for (name, labels), points in sorted(self.series.items()) for point in points)
        return "".join(f"{name}{{{labels}}} {value} {moment}\n" for name, labels, moment, value in rows) + "# EOF\n"
