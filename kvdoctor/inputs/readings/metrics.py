"""Pages of metrics, saved or live."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Basis, Component, Origin, Scrape, limits
from kvdoctor.model.units import format_bytes
from kvdoctor.products.registry import all_products
from kvdoctor.products.series_spellings import kept_buckets, own_names, spellings
from kvdoctor.syntax.decoding import decode
from kvdoctor.syntax.metrics_text import WHOLE_PAGE, SeriesFilter

_GLANCE_BYTES = 4096


def take(first: bytes, blocks: Iterator[bytes], source: str, scope: str, intake: Intake) -> Iterator[bytes] | None:
    """Read a file that holds only a page, and keep no text. Of any other, give back the blocks after `first`."""
    if not WHOLE_PAGE.match(decode(first[:_GLANCE_BYTES])):
        return blocks
    # A text that is short enough may be a paste, with more than the page in it.
    kept, size = [first], len(first)
    while size <= limits.PASTE_CHARACTERS and (block := next(blocks, None)) is not None:
        kept.append(block)
        size += len(block)
    is_short = size <= limits.PASTE_CHARACTERS
    if all(map(WHOLE_PAGE.fullmatch, islice(_whole_lines(kept), None if is_short else 1))):
        if page := _read_parts(_whole_lines(chain(kept, blocks)), source, scope):
            intake.add(page)
            return None
        if not is_short:
            raise InputError("a page of metrics with no series that kvdoctor knows")
    return chain(kept[1:], blocks)


def _read_parts(parts: Iterable[str], source: str, scope: str) -> Component | None:
    document = Document(source, scope, "")
    return _component(parse_metrics(document, parts=parts), document)


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[str]:
    rest, size = b"", 0
    for block in blocks:
        size += len(block)
        if size > limits.DOCUMENT_BYTES:
            raise InputError(f"a page of metrics larger than {format_bytes(limits.DOCUMENT_BYTES)}")
        lines, newline, rest = (rest + block).rpartition(b"\n")
        if newline:
            yield decode(lines + newline)
    if rest:
        yield decode(rest)


def read(document: Document, intake: Intake) -> bool:
    component = read_page(document)
    if component:
        intake.add(component)
    return component is not None


def read_page(document: Document, time: float | None = None) -> Component | None:
    """The component that a page of metrics speaks for, or None if it is no page that kvdoctor knows."""
    return _component(parse_metrics(document, time), document)


def parse_metrics(document: Document, time: float | None = None, parts: Iterable[str] = ()) -> Scrape:
    """`parts` stand in for the text of a document that is too large to hold."""
    series = own_names(_known_series().parse(parts or [document.text], None if time else document.first_line))
    started = series.pop("process_start_time_seconds", None)
    return Scrape(Origin(document.source), series, time, started[0].value if started else None)


def _component(scrape: Scrape, document: Document) -> Component | None:
    names = "\n".join(["", *scrape.series])
    for product in all_products():
        for page in product.pages:
            if f"\n{page.prefix}" in names:
                component = document.component(page.program.role, Basis.SIGNALS, page.program.name)
                component.pages[page.name] = [scrape]
                if product.read_page:
                    product.read_page(scrape, component)
                return component
    return None


@cache
def _known_series() -> SeriesFilter:
    prefixes = [each for product in all_products() for page in product.pages for each in spellings(page.prefix)]
    return SeriesFilter([*prefixes, "process_start", "process_resident"], kept_buckets())
