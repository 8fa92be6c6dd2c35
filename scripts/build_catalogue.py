"""Rebuilds kvdoctor/products/catalogue from the wheels of every supported release of vLLM, SGLang and LMCache.

Usage: make catalogue
The first run downloads about 17 GB with pip, and keeps under 1 GB of sources in the user's cache.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wheels
from catalogue import imports, lmcache, requirements, sglang, vllm
from catalogue.sources import ExtractionError, Facts, Sources

OUTPUT = Path(__file__).resolve().parents[1] / "kvdoctor" / "products" / "catalogue"
FORMAT = 2
READERS = {"lmcache": lmcache, "vllm": vllm, "sglang": sglang}

Wheels = dict[str, list[Sources]]
"""By release, oldest first: its own wheel, then those of its post releases."""


def published(package: str) -> Wheels:
    releases: Wheels = {}
    for version in wheels.published_versions(package):
        release = ".".join(version.split(".")[:3])
        if tuple(map(int, release.split("."))) >= READERS[package].FIRST_RELEASE:
            releases.setdefault(release, []).append(Sources(package, wheels.download(package, version)))
    return releases


def release_facts(variants: list[Sources]) -> Facts:
    """A post release adds names to its base release, so that none of them is called unknown."""
    merged: Facts = {}
    for sources in reversed(variants):
        for section, values in READERS[sources.package].facts(sources).items():
            merged[section] = merged.get(section, {}) | values
    return merged


def pair_facts(variants: list[Sources], lmcache_wheels: Wheels) -> Facts:
    """An import counts as failed only if it fails in every post release of both."""
    ways = {engine: imports.integrations(engine) for engine in variants}
    failed, conflicts = {}, {}
    for release, caches in lmcache_wheels.items():
        pairs = [(engine, imports.Pair(engine, cache)) for engine in variants for cache in caches]
        for way in ways[variants[-1]]:
            missing = [pair.run(engine.package, ways[engine].get(way, ())) for engine, pair in pairs]
            if all(missing):
                failed[f"{way} {release}"] = missing[-1]
        if conflict := requirements.conflict(variants[-1].requirements, caches[-1].requirements):
            conflicts[release] = conflict
    return {"integrations": dict.fromkeys(ways[variants[-1]]), "failed_imports": failed, "conflicts": conflicts}


def spans(releases: dict[str, Facts], section: str) -> Iterator[list[Any]]:
    """[name, first release, last release or "" if it is the newest, value if any] for each run of equal values."""
    order = list(releases)
    for name in sorted({name for facts in releases.values() for name in facts[section]}):
        values = {release: facts[section].get(name, ...) for release, facts in releases.items()}
        for value, run in itertools.groupby(order, key=values.get):
            within = list(run)
            if value is not ...:
                yield [name, within[0], "" if within[-1] == order[-1] else within[-1], *([value] * (value is not None))]


def render(releases: dict[str, Facts]) -> str:
    """JSON with one span to a line, so that a new release makes a readable diff."""
    sections = []
    for section in list(releases.values())[-1]:
        rows = ",\n".join(json.dumps(row, separators=(",", ":")) for row in spans(releases, section))
        sections.append(f'"{section}": [\n{rows}\n]')
    head = f'"format": {FORMAT},\n"releases": {json.dumps(list(releases))}'
    return f'{{\n{head},\n"sections": {{\n' + ",\n".join(sections) + "\n}\n}\n"


def build() -> None:
    by_package = {package: published(package) for package in READERS}
    for package, releases in by_package.items():
        facts = {}
        for release, variants in releases.items():
            print(f"Reading {package} {release}", file=sys.stderr)
            facts[release] = release_facts(variants)
            if package != "lmcache":
                facts[release] |= pair_facts(variants, by_package["lmcache"])
        (OUTPUT / f"{package}.json").write_text(render(facts))


if __name__ == "__main__":
    try:
        build()
    except (ExtractionError, wheels.WheelError) as error:
        sys.exit(f"error: {error}")
