"""YAML and JSON: parsing a segment, and giving each of its documents to the reader of its shape."""

import re
from collections.abc import Callable

from kvdoctor.errors import InputError
from kvdoctor.inputs.charts import endpoint_picker, llm_d, production_stack
from kvdoctor.inputs.docker import compose, docker_inspect
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes import objects
from kvdoctor.inputs.platforms import app_template, containers, ray_serve, skypilot, srt_slurm
from kvdoctor.inputs.readings import replies
from kvdoctor.inputs.settings import config_files, fragments
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.yaml_text import parse_trees

TreeReader = Callable[[Node, Document, Intake], bool]
"""Returns False for a tree that is not of its shape."""

_READERS: tuple[TreeReader, ...] = (
    production_stack.read,
    app_template.read,
    ray_serve.read,
    fragments.read_other_kind,
    fragments.read_release,
    objects.read,
    llm_d.read,
    compose.read,
    docker_inspect.read,
    replies.read,
    srt_slurm.read,
    skypilot.read,
    config_files.read,
    fragments.read_pod,
    fragments.read_endpoint,
    containers.read,
    fragments.read_variables,
)
_OF_WHAT_RAN = (docker_inspect.read, replies.read)
_ELISION = re.compile(r"^ +(?:- +)?(?:\.\.\.+|\u2026) *$", re.MULTILINE)
_HELM_TEMPLATE = re.compile(r"\{\{-? *(?:\$?\.(?:Values|Release|Chart)\b|(?:include|template|toYaml|range|with|if) )")
_TEMPLATE = re.compile(r"(?<!\$)\{\{-? *[$.\w]|\{%-? *\w|%\{ *(?:if|for) |^[ \t]*\$\{?\w+\}?[ \t]*$", re.MULTILINE)


def is_template(document: Document) -> bool:
    return document.source.endswith((".j2", ".tpl", ".tmpl")) or bool(_TEMPLATE.search(document.text))


def parse(document: Document, intake: Intake) -> list[Node]:
    """Raises InputError."""
    text = document.text
    if "..." in text or "\u2026" in text:
        text, elisions = _ELISION.subn("", text)
        if elisions:
            intake.abridged.add(document.source)
    template = _HELM_TEMPLATE.search(text)
    try:
        trees = parse_trees(text, document.source, document.first_line)
    except InputError:
        if not template:
            raise
        trees = []
    # Values may hold template syntax, and so may a `|` block that is some other program's.
    is_manifest = any("kind" in tree and tree["kind"].text != "HelmRelease" for tree in trees)
    if template and (not trees or (is_manifest and re.search(r"\{\{-? *\$?\.(?:Values|Release)\b", text))):
        reason = "an unrendered Helm template; give its values.yaml, or the output of `helm template`"
        raise InputError(reason, document.origin(template.start()).line)
    return trees


def read(trees: list[Node], document: Document, intake: Intake) -> bool:
    is_example = document.source in intake.guides
    readers = [each for each in _READERS if not (is_example and each in _OF_WHAT_RAN)]
    found = [any(reader(tree, document, intake) for reader in readers) for tree in trees]
    return endpoint_picker.read(trees, document, intake) or any(found)
