"""A simulated engine, MP server and Redis, read as the agent and `check` read real ones."""

import math
import random
from collections import Counter, OrderedDict

from kvdoctor.analysis.reuse import undecided
from kvdoctor.analysis.scene import Scene
from kvdoctor.app.history import History
from kvdoctor.app.tracking import Tracker, Turn
from kvdoctor.diagnosis import diagnose
from kvdoctor.model import (
    Basis,
    Component,
    Contact,
    Origin,
    Outcome,
    Role,
    Sample,
    Scrape,
    Setting,
    Severity,
    Snapshot,
)
from kvdoctor.model.options import Rules
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import series_names

START = 1_800_000_000.0
DOCUMENT_BYTES = 2**20
DAY = 86400


class Counters:
    """What the three servers have counted, and the snapshot of that."""

    def __init__(self, seed, replicas=1):
        self.random = random.Random(seed)
        self.time = START
        self.engines = [Counter() for _ in range(replicas)]
        self.engine_starts = [START - DAY] * replicas
        self.server, self.store, self.salts = Counter(), Counter(), Counter()
        self.store[Meaning.UPTIME] = DAY
        self.store_documents, self.round_trip, self.frozen = 1000, 0.001, False

    def count(self, engine, requests, tokens, gpu_hits, external_hits, lookup_seconds, salt=""):
        prefill = (tokens - gpu_hits - external_hits) / 10_000
        engine.update(
            {
                Meaning.FINISHED_REQUESTS: requests,
                Meaning.FIRST_TOKEN_COUNT: requests,
                Meaning.FIRST_TOKEN_SECONDS: prefill + (lookup_seconds + 0.02) * requests,
                Meaning.GPU_QUERIES: tokens,
                Meaning.GPU_HITS: gpu_hits,
                Meaning.EXTERNAL_QUERIES: tokens - gpu_hits,
                Meaning.EXTERNAL_HITS: external_hits,
                Meaning.LOOKUP_COUNT: requests,
                Meaning.LOOKUP_SECONDS: lookup_seconds * requests,
                Meaning.PREFILL_SECONDS: prefill,
                Meaning.COMPUTED_TOKENS: tokens - gpu_hits - external_hits,
            }
        )
        self.server.update({Meaning.LOOKUPS: requests, Meaning.L2_HITS: external_hits})
        self.salts[salt] += tokens

    def snapshot(self):
        engines = [
            self._component(f"chat-{number}", Role.ENGINE, "vllm", counts, started, workload="chat")
            for number, (counts, started) in enumerate(zip(self.engines, self.engine_starts, strict=True))
        ]
        server = self._component("mp", Role.MP_SERVER, "lmcache", self.server)
        salted = [Sample({"cache_salt": salt}, tokens) for salt, tokens in self.salts.items()]
        server.pages["lmcache"][0].series[series_names(Meaning.LOOKED_UP_TOKENS)[0]] = salted
        gauges = {Meaning.ROUND_TRIP: self.round_trip, Meaning.CACHE_BYTES: self.store[Meaning.KEYS] * DOCUMENT_BYTES}
        store = self._component("redis", Role.STORE, "redis", {**self.store, **gauges})
        flags = {"maxmemory": str(self.store_documents * DOCUMENT_BYTES), "maxmemory-policy": "allkeys-lru"}
        store.reported_flags = {name: Setting(name, value, store.origin) for name, value in flags.items()}
        if self.frozen:
            store.pages, store.contact = {}, Contact("redis:1", Outcome.TIMED_OUT, "timed out")
        return Snapshot(components=[*engines, server, store], time=self.time)

    def _component(self, name, role, program, counts, started=None, **fields):
        series = {
            next(each for each in series_names(meaning) if each.startswith(program)): [Sample({}, count)]
            for meaning, count in counts.items()
        }
        return Component(
            name=name,
            role=role,
            program=program,
            basis=Basis.SIGNALS,
            origin=Origin(name),
            network="node",
            contact=Contact(f"{name}:1", Outcome.ANSWERED),
            pages={program: [Scrape(Origin(name), series, self.time, started)]},
            **fields,
        )


class CachingStack(Counters):
    """Questions about documents, through an LRU store. Change the attributes to inject a fault."""

    def __init__(self, seed, rate, documents=100, replicas=1):
        super().__init__(seed, replicas)
        self.rate, self.documents, self.store_documents = rate, documents, 2 * documents
        self.timestamps = self.salt_per_request = False
        self.cut_off = set()
        """The replicas whose external cache finds nothing."""
        self._held, self._ever_written = OrderedDict(), set()
        self.run(10 * documents / rate)

    def flush(self):
        self._held.clear()

    def run(self, seconds):
        clock = self.random.expovariate(self.rate)
        while clock < seconds:
            self._request()
            clock += self.random.expovariate(self.rate)
        self.time += seconds
        self.store[Meaning.UPTIME] += seconds
        self.store[Meaning.KEYS] = len(self._held)
        self.store[Meaning.EVICTIONS] += 0

    def _request(self):
        document, replica = self.random.randrange(self.documents), self.random.randrange(len(self.engines))
        salt = str(self.random.random()) if self.salt_per_request else ""
        key = (document, salt, self.timestamps and self.random.random())
        tokens = 1000 + 200 * (document % 7)
        hit = key in self._held and replica not in self.cut_off
        self.count(self.engines[replica], 1, tokens + 50, 0, tokens * hit, 0.01 + self.round_trip, salt)
        if key not in self._held:
            new = key not in self._ever_written
            self.server.update({Meaning.WRITES: 1, Meaning.L2_WRITES: 1, Meaning.L2_FIRST_WRITES: int(new)})
        self._ever_written.add(key)
        self._held[key] = self._held.pop(key, None)
        while len(self._held) > self.store_documents:
            self._held.popitem(last=False)
            self.store[Meaning.EVICTIONS] += 1


class HealthyTraffic(Counters):
    """Nothing is wrong, and nothing is steady.

    The rate follows the day, with bursts of five times the load and with pauses. Prompt lengths are log-normal, and
    one in 500 is a new document of 60 times the usual length. A session's requests come in runs that hit or miss
    together, and the chance of a hit wanders by the minute and by the day. The store is full and evicts, now and then
    a chunk that is wanted again. Some lookups take a second, and new tenants keep coming.
    """

    _MOST_DRAWN = 60

    def __init__(self, seed, rate, hit_chance, replicas=1):
        super().__init__(seed, replicas)
        self.rate, self.hit_chance = rate, hit_chance
        self._load, self._wander = 1.0, 0.0
        self.store[Meaning.KEYS] = self.store_documents

    def run(self, seconds):
        draw = self.random
        if draw.random() < seconds / (600 if self._load == 1 else 60):
            self._load = draw.choice([0.0, 5.0, 5.0]) if self._load == 1 else 1.0
        memory = math.exp(-seconds / 60)
        self._wander = memory * self._wander + math.sqrt(1 - memory**2) * draw.gauss(0, 0.2)
        daytime = math.sin(2 * math.pi * self.time / DAY)
        odds = self.hit_chance / (1 - self.hit_chance) * math.exp(self._wander + 0.2 * daytime)
        expected = self.rate * seconds * self._load * (1 + 0.6 * daytime) / len(self.engines)
        for engine in self.engines:
            self._serve(engine, expected, odds / (1 + odds))
        self.time += seconds
        self.store[Meaning.UPTIME] += seconds
        self.round_trip = 0.5 if draw.random() < 0.002 else 0.001

    def _serve(self, engine, expected, chance):
        """Past `_MOST_DRAWN` runs, the rest are taken at their mean, with their share of the variance."""
        draw, runs, clock = self.random, expected / 1.5, self.random.expovariate(1)
        requests = tokens = hits = missed = 0
        while clock < min(runs, self._MOST_DRAWN):
            count, length = draw.choice([1, 1, 1, 3]), int(draw.lognormvariate(7.5, 0.8))
            hit = draw.random() < chance
            if draw.random() < 0.002:
                count, length, hit = 1, 150_000, False
            requests, tokens, hits = requests + count, tokens + count * length, hits + hit * count * length * 0.95
            missed += not hit
            clock += draw.expovariate(1)
        if (rest := runs - self._MOST_DRAWN) > 0:
            share = min(1, max(0, draw.gauss(chance, math.sqrt(2.5 * chance * (1 - chance) / rest))))
            requests, tokens, hits = requests + int(1.5 * rest), tokens + 4030 * rest, hits + 3550 * rest * share
            missed += int(rest * (1 - share))
        lookup = draw.lognormvariate(-4, 0.5) + (1 / max(requests, 1) if draw.random() < 0.01 else 0)
        on_gpu = draw.uniform(0.2, 0.6)
        tenant = f"tenant-{int(min(draw.paretovariate(1), 30))}"
        self.count(engine, requests, int(tokens), int(hits * on_gpu), int(hits * (1 - on_gpu)), lookup, tenant)
        again = int(0.05 * missed + draw.random()) if missed else 0
        self.server.update({Meaning.WRITES: missed, Meaning.L2_WRITES: missed, Meaning.L2_FIRST_WRITES: missed - again})
        self.store[Meaning.EVICTIONS] += missed


class Watch:
    """The agent's cycle on a simulated stack."""

    def __init__(self, stack, interval=15, rules=None):
        self.stack, self.interval, self.rules = stack, interval, rules or Rules()
        self.opened = []
        """The warnings that have opened, as root causes or not."""
        self._history, self._tracker = History(thresholds=self.rules.thresholds), Tracker()
        self.cycle()

    def cycle(self):
        snapshot = self.stack.snapshot()
        self._history.extend(snapshot.components)
        tracked = self._tracker.update(snapshot, diagnose(snapshot, self.rules))
        self.report = tracked.report
        self.opened += [
            each for each in tracked.transitions if each.turn is Turn.OPENED and each.finding.severity != Severity.INFO
        ]

    def run(self, seconds):
        for _ in range(max(1, round(seconds / self.interval))):
            self.stack.run(self.interval)
            self.cycle()
        return self.report


def check(stack, window=5, after_first=lambda: None, rules=None):
    """As `kvdoctor check` samples."""
    rules = rules or Rules()
    history = History(thresholds=rules.thresholds)
    history.extend(stack.snapshot().components)
    after_first()
    for left in (3, 2, 1, 0):
        stack.run(window)
        snapshot = stack.snapshot()
        history.extend(snapshot.components)
        if not undecided(Scene(snapshot, rules), left * window):
            break
    return diagnose(snapshot, rules)
