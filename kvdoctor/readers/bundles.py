"""Bundles among the files."""

import re

from kvdoctor.readers.intake import Document, Intake

_START = re.compile(r'\s*\{\s*"kvdoctor_bundle"\s*:')


def is_bundle(text: str) -> bool:
    return bool(_START.match(text))


def read(document: Document, intake: Intake) -> bool:
    if not is_bundle(document.text):
        return False
    from kvdoctor.bundle import read_bundle

    intake.replayed.append(read_bundle(document.text))
    return True
