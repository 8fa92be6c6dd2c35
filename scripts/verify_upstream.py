"""Finds each metric name, route and log fragment that kvdoctor relies on in a capture or a released wheel.

    scripts/verify_upstream.py                    exit 1 if anything is found nowhere
    scripts/verify_upstream.py --newest           also say what the newest LMCache and vLLM changed
    scripts/verify_upstream.py --release vllm==0.26.0

Wheels are downloaded once into the user's cache, about 1 GB in all. Their sources are searched, never imported.
"""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import wheels
from ahocorasick_rs import AhoCorasick

from kvdoctor.products.signatures import built_in_signatures

ROOT = Path(__file__).parents[1]
KNOWN = {
    "lmcache": ("0.3.9.post2", "0.3.15", "0.4.2", "0.4.7", "0.5.6", "0.5.7.post1"),
    "vllm": ("0.11.0", "0.23.0", "0.35.0"),
    "sglang": ("1.0.1",),
}
"""The releases that kvdoctor was written against, oldest first."""
METRIC_USERS = ("kvdoctor/**/*.py", "exporters/**/*.py", "tui/**/*.py", "rules/*.y*ml", "dashboards/*.json")
ROUTE_USERS = (
    "kvdoctor/live/http_server.py",
    "kvdoctor/probes/cache/*.py",
    "kvdoctor/remedies/targets/servers.py",
)
OTHER_EXPORTERS = {"vllm:healthy_pods_total": "production-stack's router"}

_METRIC = re.compile(
    r"(?<![\w:/.-])(?:vllm:|sglang:|lmcache:|lmcache_mp_|lmcache_coordinator_)[a-z]\w*_\w*[a-z](?![\w:./-])"
)
_ROUTE = re.compile(r'"(/[a-z][a-z0-9_/-]*[a-z])"')
_EXPORTER_SUFFIX = re.compile(r"_(?:total|sum|count|bucket|chunks|tokens|requests|bytes|seconds)$")
_ADJACENT_LITERALS = re.compile(r"""["'][ \t]*\n\s*[fr]?["']""")


class Fact(NamedTuple):
    kind: str
    name: str
    user: str
    spellings: tuple[str, ...]
    """Finding any of them confirms it."""
    excuse: str = ""
    """Who writes it, when that is none of the wheels."""


def metric_spellings(name: str) -> tuple[str, ...]:
    """As a page shows it, and as the source declares it: exporters add suffixes and turn dots into underscores."""
    stems = [name]
    while (stem := _EXPORTER_SUFFIX.sub("", stems[-1])) != stems[-1]:
        stems.append(stem)
    declared = (re.sub(r"^(lmcache_(?:mp|coordinator))_", r"\1.", stem) + '"' for stem in stems)
    return (f"\n{name}{{", f"\n{name} ", *declared)


def facts() -> list[Fact]:
    found = {
        ("log fragment", fragment): Fact("log fragment", fragment, signature.id, (fragment,), signature.written_by)
        for signature in built_in_signatures().lines
        for fragment in signature.find
    }
    for user, text in _files(METRIC_USERS):
        for name in _METRIC.findall(text):
            fact = Fact("metric", name, user, metric_spellings(name), OTHER_EXPORTERS.get(name, ""))
            found.setdefault(("metric", name), fact)
    for user, text in _files(ROUTE_USERS):
        for route in _ROUTE.findall(text):
            found.setdefault(("route", route), Fact("route", route, user, (f'"{route}"', f'"{route}/', f" {route} ")))
    return list(found.values())


def _files(patterns: Iterable[str]) -> Iterator[tuple[str, str]]:
    for pattern in patterns:
        for path in sorted(ROOT.glob(pattern)):
            if path.is_file():
                yield str(path.relative_to(ROOT)), path.read_text(errors="replace")


def present(wanted: list[Fact], texts: Iterable[str]) -> set[Fact]:
    spellings = sorted({spelling for fact in wanted for spelling in fact.spellings})
    searcher = AhoCorasick(spellings)
    seen = {match for text in texts for match in searcher.find_matches_as_strings(text, overlapping=True)}
    return {fact for fact in wanted if seen.intersection(fact.spellings)}


def joined(source: str) -> str:
    """Source in which a message that was split over several lines is whole again."""
    return _ADJACENT_LITERALS.sub("", source)


def in_release(wanted: list[Fact], package: str, version: str) -> set[Fact]:
    print(f"reading {package} {version}", file=sys.stderr)
    return present(wanted, map(joined, wheels.python_sources(wheels.download(package, version)).values()))


def changes(before: set[Fact], after: set[Fact]) -> list[str]:
    return [
        f"  {verb} {fact.kind} {fact.name!r} ({fact.user})"
        for verb, differing in (("gone:", before - after), ("new: ", after - before))
        for fact in sorted(differing)
        if not fact.excuse
    ]


def _release(text: str) -> tuple[str, str]:
    package, _, version = text.partition("==")
    if package not in KNOWN or not version:
        raise argparse.ArgumentTypeError(f"write it as PACKAGE==VERSION, for one of {', '.join(KNOWN)}")
    return package, version


def verify(releases: list[tuple[str, str]]) -> bool:
    wanted = facts()
    known = {
        (package, version): in_release(wanted, package, version) for package in KNOWN for version in KNOWN[package]
    }
    captures = (text for name, text in _files(["tests/data/captures/**/*"]) if not name.endswith(".md"))
    confirmed = present(wanted, captures).union(*known.values())
    missing = [fact for fact in wanted if fact not in confirmed and not fact.excuse]
    for kind in dict.fromkeys(fact.kind for fact in wanted):
        of_kind = [fact for fact in wanted if fact.kind == kind]
        others = sum(bool(fact.excuse) for fact in of_kind if fact not in confirmed)
        remark = f"; {others} from other software or older releases, not confirmed" if others else ""
        print(f"{kind}s: {len(confirmed.intersection(of_kind))} of {len(of_kind)} confirmed{remark}")
    for fact in missing:
        print(f"NOT FOUND: {fact.kind} {fact.name!r} ({fact.user})")
    sound = not missing
    for package, version in releases:
        last = KNOWN[package][-1]
        before = known[package, last]
        after = known.get((package, version)) or in_release(wanted, package, version)
        print(f"{package} {version} against {last}:", *changes(before, after) or ["  no change"], sep="\n")
        sound &= all(fact.excuse for fact in before - after)
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--newest", action="store_true", help="compare with the newest LMCache and vLLM")
    parser.add_argument("--release", type=_release, action="append", default=[], metavar="PACKAGE==VERSION")
    arguments = parser.parse_args()
    try:
        packages = ("lmcache", "vllm") if arguments.newest else ()
        newest = [(package, wheels.published_versions(package)[-1]) for package in packages]
        return int(not verify([*arguments.release, *newest]))
    except wheels.WheelError as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
