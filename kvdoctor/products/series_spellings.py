"""The names that series have after Ray or an OpenTelemetry collector has passed them on."""

from functools import cache, lru_cache

from kvdoctor.products.registry import all_products
from kvdoctor.syntax.metrics_text import Series


def spellings(name: str) -> list[str]:
    """Of a series or a prefix. Both turn a colon into an underscore, and Ray puts its own name first."""
    if ":" not in name:
        return [name]
    plain = name.replace(":", "_")
    return [name, plain, f"ray_{name}", f"ray_{plain}"]


def kept_buckets() -> list[str]:
    """Those that have a meaning, in every spelling. Other buckets are most of a page, and no check reads them."""
    return [each for name in sorted(_meaningful()) if name.endswith("_bucket") for each in spellings(name)]


def own_names(series: Series) -> Series:
    """The series under the names that their product gave them.

    Other programs, such as routers, also start their names with an engine's. So a spelling counts only on a page
    where it spells a series that has a meaning.
    """
    respelt = {name: found for name in series if (found := _respelt(name))}
    if not respelt:
        return series
    confirmed = {prefix for prefix, own in respelt.values() if own in _meaningful()}
    renamed = {own: series[name] for name, (prefix, own) in respelt.items() if prefix in confirmed}
    return renamed | {name: samples for name, samples in series.items() if name not in respelt}


@lru_cache(maxsize=4096)
def _respelt(name: str) -> tuple[str, str] | None:
    """Its product's prefix and its own name, if it is not spelt as that."""
    prefixes = [page.prefix for product in all_products() for page in product.pages]
    if name.startswith(tuple(prefixes)):
        return None
    for prefix in sorted(prefixes, key=len):
        for spelling in spellings(prefix):
            if name.startswith(spelling):
                return prefix, prefix + name.removeprefix(spelling)
    return None


@cache
def _meaningful() -> set[str]:
    return {name for product in all_products() for names in product.series.values() for name in names}
