"""Giving a file, or each segment of a paste or a guide, to the reader of its kind."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.inputs import bundles, model_configs, trees
from kvdoctor.inputs.docker import dockerfiles
from kvdoctor.inputs.guides import DOCUMENT_SUFFIXES, is_guide, quotes_log
from kvdoctor.inputs.intake import LOG, Document, Intake
from kvdoctor.inputs.kinds import SETTINGS_KEY, Kind, kind_of_file, kind_of_segment, kind_of_whole
from kvdoctor.inputs.kubernetes import describe
from kvdoctor.inputs.logs import scanning
from kvdoctor.inputs.markdown import Markdown, has_fence, parse_markdown
from kvdoctor.inputs.pastes import split_at_heredocs, split_at_prompts
from kvdoctor.inputs.prose import code_pieces, indented_blocks
from kvdoctor.inputs.readings import (
    kernel_log,
    machines,
    metrics,
    package_lists,
    process_lists,
    redis_info,
    tables,
    version_replies,
)
from kvdoctor.inputs.scripts import makefiles, python_programs, service_units, shell_scripts
from kvdoctor.inputs.settings import redis_settings
from kvdoctor.inputs.signs import has_engine_command, seems_to_launch
from kvdoctor.model import limits
from kvdoctor.syntax.tree import Node

Reader = Callable[[Document, Intake], bool]
"""Returns whether it made anything of the text. Raises InputError for one that is malformed."""

_STREAM_READERS: tuple[Reader, ...] = (metrics.read, tables.read, kernel_log.read)
_OUTPUT_READERS: tuple[Reader, ...] = (
    *_STREAM_READERS,
    redis_info.read,
    redis_settings.read_reply,
    machines.read,
    process_lists.read,
    package_lists.read,
    version_replies.read,
)
"""One text may hold the output of several commands, and each of these picks out its own lines."""

_COMMENT = re.compile(r"^[ \t]*+(?:#|//) .*", re.MULTILINE)
_NOT_OUTPUT = re.compile(r"^[ \t]*+(?:# |echo |printf |grep ).*", re.MULTILINE)
_JSON_OBJECT = re.compile(r'\s*+\{\s*".*', re.DOTALL)
_MARGIN_FENCE = re.compile(r"^(?:```|~~~)", re.MULTILINE)


def read_file(document: Document, intake: Intake) -> bool:
    """Whether anything was made of it."""
    kind = kind_of_file(document)
    if kind is Kind.SCRIPT:
        *manifests, script = split_at_heredocs(document)
        found = [_read_segment(Kind.TREE, each, intake) for each in manifests]
        return _read_segment(kind, script, intake) or any(found)
    if kind is not Kind.TEXT:
        return _read_segment(kind, document, intake)
    if len(document.text) > limits.PASTE_CHARACTERS:
        if kind_of_segment(replace(document, text=document.text[: limits.MIB])) is Kind.TREE:
            return _read_segment(Kind.TREE, document, intake)
        return _read_output(document, _STREAM_READERS, intake)
    # Indented fences alone are more likely Markdown inside a YAML value or a program.
    is_whole = not document.filename.endswith(DOCUMENT_SUFFIXES) and not _MARGIN_FENCE.search(document.text)
    is_whole = (
        is_whole and kind_of_segment(document) not in (Kind.TEXT, Kind.TYPED) and not _starts_with_prose(document)
    )
    is_whole |= document.filename.endswith(".rst")  # Its headings are underlined with what would be fences.
    markdown = Markdown([], document, []) if is_whole else parse_markdown(document)
    if is_guide(document, markdown.prose.text, intake):
        if document.source not in intake.in_repository and quotes_log(document):
            why = "it reads as a guide, so the log lines in it were taken as examples; save a real log by itself"
            intake.skip(document.source, why)
        return read_guide(markdown, intake)
    intake.add_sections(document.source, markdown.headings)
    found = [_read_pasted(part, intake) for part in _parts([*markdown.blocks, markdown.prose])]
    return any(found)


def read_guide(markdown: Markdown, intake: Intake) -> bool:
    """Only the settings in its blocks count, and they reach nothing outside it."""
    source = markdown.prose.source
    intake.guides.add(source)
    intake.add_sections(source, markdown.headings)
    found = False
    for part in _parts(markdown.blocks or indented_blocks(markdown.prose)):
        is_output = part.command and not part.command.startswith("cat ")
        kind = Kind.TEXT if is_output else kind_of_segment(part)
        if kind not in (Kind.TEXT, Kind.DESCRIPTION, Kind.BUNDLE, Kind.SOURCE_CODE):
            found |= _read_segment(kind, replace(part, scope=source), intake)
    return found


def _starts_with_prose(document: Document) -> bool:
    pieces = code_pieces(replace(document, text=document.text.lstrip().partition("\n")[0]))
    return not pieces


def _parts(blocks: list[Document]) -> list[Document]:
    return [part for block in blocks for typed in split_at_prompts(block) for part in split_at_heredocs(typed)]


def _read_pasted(part: Document, intake: Intake) -> bool:
    """Its segments of settings go to their readers, and the rest is output."""
    if kind := kind_of_whole(part):
        return _read_segment(kind, part, intake)
    lines = part.text.split("\n")
    found = False
    for segment in code_pieces(part):
        kind = kind_of_segment(segment)
        understood = kind is not Kind.TEXT and _read_segment(kind, segment, intake, pasted=True)
        found |= understood
        start, length = segment.first_line - part.first_line, segment.text.count("\n") + 1
        if kind is Kind.TYPED:
            lines[start : start + length] = _NOT_OUTPUT.sub("", segment.text).split("\n")
        elif kind not in (Kind.TEXT, Kind.TREE, Kind.REDIS_CONF) or (kind is Kind.TREE and understood):
            lines[start : start + length] = [""] * length  # Much output, such as /proc/meminfo, only looks like YAML.
    return _read_output(replace(part, text="\n".join(lines)), _OUTPUT_READERS, intake) or found


def _read_output(output: Document, readers: tuple[Reader, ...], intake: Intake) -> bool:
    if not output.text.strip():
        return False
    found = [read(output, intake) for read in readers]
    if output.language != LOG and not output.filename.endswith(DOCUMENT_SUFFIXES):
        output = replace(output, text=_COMMENT.sub("", output.text))
    # A project's own text files quote errors far more often than they record one.
    may_be_log = output.source not in intake.in_repository or output.language == LOG
    return ((may_be_log or "Traceback (" in output.text) and scanning.read(output, intake)) or any(found)


def _read_segment(kind: Kind, segment: Document, intake: Intake, pasted: bool = False) -> bool:
    is_code = kind in (Kind.PYTHON, Kind.SOURCE_CODE, Kind.SCRIPT, Kind.TYPED)
    launches = has_engine_command(segment.text) if is_code else seems_to_launch(segment.text)
    if launches and kind is not Kind.BUNDLE:
        intake.launching.add(segment.source)
        if is_code or has_engine_command(segment.text):
            intake.with_engine_command.add(segment.source)
    try:
        return kind in _READERS and _READERS[kind](segment, intake)
    except InputError as error:
        is_certain = not pasted or SETTINGS_KEY.search(segment.text)
        if kind is Kind.TREE and not (is_certain or launches or _JSON_OBJECT.fullmatch(segment.text)):
            return False
        is_example = segment.source in intake.guides
        if launches or not is_example:
            intake.skip(segment.source, str(error))
        if launches and is_certain and not is_example and kind is Kind.TREE and not trees.is_template(segment):
            intake.note_unparsed(segment.source, error)
        return not is_example


def _read_trees(document: Document, intake: Intake) -> bool:
    if model_configs.read(document, intake):
        return True
    parsed = trees.parse(document, intake)
    found = trees.read(parsed, document, intake)
    if has_fence(document.text) and document.source not in intake.guides:
        guides = [text for tree in parsed for text in tree.walk() if _is_markdown(text)]
        texts = [replace(document, text=each.text, first_line=each.line or 1) for each in guides]
        read = [read_guide(parse_markdown(text), intake) for text in texts]
        found |= any(read)
    return found or version_replies.read(document, intake)


def _read_notebook(document: Document, intake: Intake) -> bool:
    from kvdoctor.inputs.platforms.notebooks import parse_notebook

    notebook = parse_notebook(document)
    found = [_read_segment(Kind.PYTHON, notebook.python, intake), _read_segment(Kind.TYPED, notebook.commands, intake)]
    found += [_read_pasted(each, intake) for each in notebook.files]
    # What a project's notebook printed long ago is an example.
    if document.source not in intake.in_repository:
        found += [_read_output(each, _OUTPUT_READERS, intake) for each in notebook.outputs]
    return any(found)


def _read_terraform(document: Document, intake: Intake) -> bool:
    from kvdoctor.inputs.platforms import terraform

    return terraform.read(document, intake)


def _is_markdown(node: Node) -> bool:
    return isinstance(node.value, str) and has_fence(node.value)


_READERS: dict[Kind, Reader] = {
    Kind.BUNDLE: bundles.read,
    Kind.TREE: _read_trees,
    Kind.DESCRIPTION: describe.read,
    Kind.DOCKERFILE: dockerfiles.read,
    Kind.MAKEFILE: makefiles.read,
    Kind.SERVICE_UNIT: service_units.read,
    Kind.SCRIPT: shell_scripts.read,
    Kind.TYPED: shell_scripts.read_typed,
    Kind.FLAGS: shell_scripts.read_flags,
    Kind.REDIS_CONF: redis_settings.read_file,
    Kind.NOTEBOOK: _read_notebook,
    Kind.TERRAFORM: _read_terraform,
    Kind.PYTHON: python_programs.read,
}
