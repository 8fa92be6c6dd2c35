"""Which reader takes which document. A reader returns False for what is not its format."""

import re
from collections.abc import Callable

from kvdoctor.errors import InputError
from kvdoctor.readers import (
    compose,
    config_files,
    dockerfiles,
    env_files,
    machines,
    makefiles,
    metrics,
    package_lists,
    production_stack,
    redis_info,
    replies,
    scripts,
    tables,
)
from kvdoctor.readers.intake import Document, Intake
from kvdoctor.readers.kubernetes import describe, objects
from kvdoctor.readers.logs import scanning
from kvdoctor.readers.tree import Node
from kvdoctor.readers.yaml_text import parse_trees

TextReader = Callable[[Document, Intake], bool]
TreeReader = Callable[[Node, Document, Intake], bool]

TEXT_READERS: tuple[TextReader, ...] = (
    scripts.read_with_shebang,
    metrics.read,
    redis_info.read,
    describe.read,
    dockerfiles.read,
    makefiles.read,
)
"""Formats that a glance tells apart. They are tried before YAML, which many of them would pass for."""

TREE_READERS: tuple[TreeReader, ...] = (
    objects.read,
    production_stack.read,
    compose.read,
    replies.read,
    config_files.read,
)

OUTPUT_READERS: tuple[TextReader, ...] = (tables.read, machines.read, package_lists.read, scanning.read)
"""One text may hold the output of several commands, so each of these sees all of it."""

_TREE_START = re.compile(
    r"""(?:\s*(?:#[^\n]*|---[^\n]*|%YAML[^\n]*)\n)*+\s*(?:\{|\[\s*[{"]|(?:- +)?["']?[\w./-]+["']?:\s)"""
)
_CERTAINLY_A_TREE = re.compile(
    r"\A\s*\{\s*\"|^(?:apiVersion|kind|services|servingEngineSpec|chunk_size):\s", re.MULTILINE
)
_HELM_TEMPLATE = re.compile(r"\{\{-? *(?:\$?\.(?:Values|Release|Chart)\b|(?:include|template|toYaml|range|with|if) )")


def read_document(document: Document, intake: Intake) -> bool:
    """Whether anything was made of it. Raises InputError for a known format that is malformed."""
    if any(read(document, intake) for read in TEXT_READERS):
        return True
    certainly = document.filename.endswith((".yaml", ".yml", ".json")) or _CERTAINLY_A_TREE.search(document.text)
    malformed: InputError | None = None
    if certainly or _TREE_START.match(document.text):
        try:
            if _read_trees(document, intake):
                return True
        except InputError as error:
            malformed = error if certainly else None
    if malformed and _CERTAINLY_A_TREE.search(document.text) and not document.text.lstrip().startswith("{"):
        raise malformed
    commands = scripts.read(document, intake) or env_files.read(document, intake)
    if any([commands, *(read(document, intake) for read in OUTPUT_READERS)]):
        return True
    if malformed:
        raise malformed
    return False


def _read_trees(document: Document, intake: Intake) -> bool:
    template = _HELM_TEMPLATE.search(document.text)
    try:
        trees = parse_trees(document.text, document.source, document.first_line)
    except InputError:
        if not template:
            raise
        trees = []
    # Template syntax inside a `|` block is some other program's, and is only text here.
    if template and (not trees or re.search(r"\{\{-? *\$?\.(?:Values|Release)\b", document.text)):
        reason = "an unrendered Helm template; give its values.yaml, or the output of `helm template`"
        raise InputError(reason, document.origin(template.start()).line)
    recognised = [any(read(tree, document, intake) for read in TREE_READERS) for tree in trees]
    return any(recognised)
