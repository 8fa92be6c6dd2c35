"""Indented `Key: value` text, as `kubectl describe` prints it."""

from collections.abc import Iterator

from kvdoctor.inputs.intake import Document
from kvdoctor.model import limits


class Entry:
    """One line, with the more deeply indented lines below it."""

    def __init__(self, raw: str, line: int) -> None:
        self.raw = raw
        self.line = line
        self.key, _, text = raw.partition(":")
        self.text = "" if text.strip() in ("<none>", "<unset>") else text.strip()
        self.children: list[Entry] = []

    def __getitem__(self, key: str) -> "Entry":
        return next((child for child in self.children if child.key == key), Entry("", self.line))

    def descendants(self) -> Iterator["Entry"]:
        for child in self.children:
            yield child
            yield from child.descendants()


def outlines(document: Document) -> list[Entry]:
    """One entry for each described object."""
    tops: list[Entry] = []
    open_entries: list[tuple[int, Entry]] = []
    margin: int | None = None
    for number, line in enumerate(document.text.expandtabs().split("\n"), document.first_line):
        if not (raw := line.strip()):
            continue
        indent = len(line) - len(line.lstrip())
        if raw.startswith("Name:") and margin in (None, indent):
            margin = indent
            tops.append(Entry("", number))
            open_entries = [(-1, tops[-1])]
        if not open_entries:
            continue
        while open_entries[-1][0] >= indent or len(open_entries) > limits.NESTING_DEPTH:
            open_entries.pop()
        entry = Entry(raw, number)
        open_entries[-1][1].children.append(entry)
        open_entries.append((indent, entry))
    return tops
