"""The index of replicas finds what comparing a signal with every replica would."""

import random

from kvdoctor.inputs.joining.replicas import Replicas, _can_be_same
from kvdoctor.inputs.joining.signals import merge
from kvdoctor.model import Basis, Component, Origin, Role, Scrape


def signal(draw):
    names = draw.sample(["vllm", "mp"], draw.randint(0, 2))
    pages = {name: [Scrape(Origin("page"), {}, started=draw.choice([None, draw.uniform(1, 30)]))] for name in names}
    hostnames = draw.choice([[], [], ["a"], ["b"]])
    return Component(
        name="page", role=Role.ENGINE, basis=Basis.SIGNALS, origin=Origin("page"), hostnames=hostnames, pages=pages
    )


def test_the_index_misses_no_replica_also_after_merges():
    for seed in range(50):
        draw, replicas = random.Random(seed), Replicas()
        for new in (signal(draw) for _ in range(40)):
            matching = list(replicas.matching(new))
            assert matching == [each for each in replicas if _can_be_same(each, new)]
            if matching and draw.random() < 0.5:
                merge(matching[0], new)
                new = matching[0]
            replicas.put(new)
