"""Which reader takes which document. A reader returns False for what is not its format."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from kvdoctor import limits
from kvdoctor.errors import InputError
from kvdoctor.readers import (
    bundles,
    compose,
    config_files,
    docker_inspect,
    dockerfiles,
    endpoint_picker,
    env_files,
    fragments,
    kernel_log,
    llm_d,
    machines,
    makefiles,
    metrics,
    package_lists,
    process_lists,
    production_stack,
    python_programs,
    redis_info,
    redis_settings,
    replies,
    scripts,
    service_units,
    tables,
    version_replies,
)
from kvdoctor.readers.intake import Document, Intake
from kvdoctor.readers.kubernetes import describe, objects
from kvdoctor.readers.logs import scanning
from kvdoctor.readers.prose import code_pieces
from kvdoctor.readers.tree import Node
from kvdoctor.readers.yaml_text import parse_trees

TextReader = Callable[[Document, Intake], bool]
TreeReader = Callable[[Node, Document, Intake], bool]

FILE_READERS: tuple[TextReader, ...] = (
    bundles.read,
    scripts.read_with_shebang,
    describe.read,
    dockerfiles.read,
    python_programs.read,
)
"""Formats that a glance tells apart. They are tried before YAML, which some of them would pass for."""

TREE_READERS: tuple[TreeReader, ...] = (
    production_stack.read,
    fragments.read_other_kind,
    objects.read,
    llm_d.read,
    compose.read,
    docker_inspect.read,
    replies.read,
    config_files.read,
    fragments.read,
)

COMMAND_READERS: tuple[TextReader, ...] = (
    service_units.read,
    makefiles.read,
    scripts.read_flags,
    scripts.read,
    redis_settings.read_file,
    env_files.read,
)
"""Formats that also occur inside YAML values, and so are tried after YAML."""

STREAM_READERS: tuple[TextReader, ...] = (metrics.read, tables.read, kernel_log.read)
OUTPUT_READERS: tuple[TextReader, ...] = (
    *STREAM_READERS,
    redis_info.read,
    redis_settings.read_reply,
    machines.read,
    process_lists.read,
    package_lists.read,
    version_replies.read,
)
"""One text may hold the output of several commands, so each of these sees all of it."""

_TREE_SUFFIXES = (".yaml", ".yml", ".json")
_ELISION = re.compile(r"^ +(?:- +)?(?:\.\.\.+|\u2026) *$", re.MULTILINE)
_TREE_START = re.compile(
    r"""(?:\s*+(?:#[^\n]*|---[^\n]*|%YAML[^\n]*)\n)*+\s*+(?:\{|\[\s*[{"]|(?:- +)?["']?[\w./-]+["']?:\s)"""
)
_HIDES_SETTINGS = re.compile(r"^(?:apiVersion|kind|services|servingEngineSpec|chunk_size):\s", re.MULTILINE)
_CERTAINLY_A_TREE = re.compile(rf'\A\s*+\{{\s*"|{_HIDES_SETTINGS.pattern}', re.MULTILINE)
_HELM_TEMPLATE = re.compile(r"\{\{-? *(?:\$?\.(?:Values|Release|Chart)\b|(?:include|template|toYaml|range|with|if) )")


def read_document(document: Document, intake: Intake) -> bool:
    """Whether anything was made of it. Raises InputError for a known format that is malformed."""
    if any(read(document, intake) for read in FILE_READERS):
        return True
    is_short = len(document.text) <= limits.PASTE_CHARACTERS
    is_data = document.filename.endswith(_TREE_SUFFIXES) or document.text.lstrip().startswith("{")
    pieces = code_pieces(document) if is_short and not is_data else None
    settings = False
    errors: list[InputError] = []
    for piece in [document] if pieces is None else pieces:
        try:
            is_file = pieces is not None and any(read(piece, intake) for read in FILE_READERS)
            is_tree = not is_file and _read_if_tree(piece, intake)
        except InputError as error:
            errors.append(error)
            is_file = is_tree = False
            if _CERTAINLY_A_TREE.search(piece.text) or _HELM_TEMPLATE.search(piece.text):
                continue
        if is_tree and pieces is None:
            return True
        settings |= is_file or is_tree or (is_short and any(read(piece, intake) for read in COMMAND_READERS))
    outputs = [read(document, intake) for read in (OUTPUT_READERS if is_short else STREAM_READERS)]
    logged = scanning.read(document, intake)
    recognised = settings or logged or any(outputs)
    if errors and (not recognised or _HIDES_SETTINGS.search(document.text)):
        raise errors[0]
    return recognised


def _read_if_tree(document: Document, intake: Intake) -> bool:
    certainly = document.filename.endswith(_TREE_SUFFIXES) or _CERTAINLY_A_TREE.search(document.text)
    if document.text.startswith("#!") or not (certainly or _TREE_START.match(document.text)):
        return False
    text, elisions = _ELISION.subn("", document.text)
    if elisions:
        intake.abridged.add(document.source)
    try:
        return _read_trees(replace(document, text=text), intake)
    except InputError:
        if certainly:
            raise
        return False


def _read_trees(document: Document, intake: Intake) -> bool:
    template = _HELM_TEMPLATE.search(document.text)
    try:
        trees = parse_trees(document.text, document.source, document.first_line)
    except InputError:
        if not template:
            raise
        trees = []
    # Values may hold template syntax, and so may a `|` block that is some other program's.
    is_manifest = any("kind" in tree for tree in trees)
    if template and (not trees or (is_manifest and re.search(r"\{\{-? *\$?\.(?:Values|Release)\b", document.text))):
        reason = "an unrendered Helm template; give its values.yaml, or the output of `helm template`"
        raise InputError(reason, document.origin(template.start()).line)
    recognised = [any(read(tree, document, intake) for read in TREE_READERS) for tree in trees]
    return endpoint_picker.read(trees, document, intake) or any(recognised)
