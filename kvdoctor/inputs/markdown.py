"""The fenced blocks and the headings of a Markdown text."""

import re
import textwrap
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.inputs.intake import Document

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# A language, a language with attributes, or a directive. Anything else is code that starts on the fence's own line.
_LANGUAGE = re.compile(r"\{[\w-]++\} *(\w*).*|([\w+.-]*+)(?: *\{.*| (?:title|filename|linenums|hl_lines)=.*)?")
_FENCE = re.compile(r"^[ \t>]*+(?:[-*] +|\d+\. +)?(?:```|~~~+[ \w]*$)", re.MULTILINE)


class Markdown(Struct, frozen=True):
    blocks: list[Document]
    prose: Document
    """The text with the blocks blanked."""
    headings: list[int]
    """Their lines."""


def has_fence(text: str) -> bool:
    return ("```" in text or "~~~" in text) and bool(_FENCE.search(text))


def parse_markdown(document: Document) -> Markdown:
    if not has_fence(document.text):
        return Markdown([], document, [])
    lines = document.text.split("\n")
    blocks, headings = [], []
    for token in _parser().parse(document.text):
        start, end = token.map or (0, 0)
        if token.type == "heading_open":
            headings.append(document.first_line + start)
        elif token.type == "fence":
            named = _LANGUAGE.fullmatch(token.info.strip())
            block = replace(
                document,
                text=textwrap.dedent(token.content).removesuffix("\n") if named else f"{token.info}\n{token.content}",
                first_line=document.first_line + start + bool(named),
                language=(named[1] or named[2] or "").lower() if named else "",
            )
            blocks.append(block)
            lines[start:end] = [""] * len(lines[start:end])
    return Markdown(blocks, replace(document, text="\n".join(lines)), headings)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # People indent a fence under a tab or an admonition, and put one straight after <details>.
    return MarkdownIt("commonmark").disable(["code", "html_block", "reference", "lheading", "inline"])
