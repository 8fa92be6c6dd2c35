"""Taking a paste apart: Markdown fences, and commands typed at a prompt with their output."""

import re
import textwrap
from collections.abc import Iterator

from msgspec.structs import replace

from kvdoctor.launch.variables import interpolate
from kvdoctor.readers.intake import Document
from kvdoctor.readers.prose import is_prose

# A language, a language with a title, or a directive. Anything else is code that starts on the fence's own line.
_FENCE_INFO = r"(?:\{[\w-]++\}[^`\n]*+|[\w+.-]*+(?: (?:title|filename|linenums|hl_lines)=[^`\n]*+)?)"
FENCE = re.compile(rf"^[ \t]*+(`{{3,}}+|~{{3,}}+)[ \t]*+{_FENCE_INFO}[ \t]*+$", re.MULTILINE)
PROMPT = re.compile(
    r"^(?:\([\w./-]++\) +)?"  # The name of a virtual environment.
    r"(?:\[?[\w.-]++@[\w.-]++(?:[: ][^\s$#%\]]*+)?\]? ?[$#%]|PS [^>\n]*+>|[\w~/.-]*+\$|[%\u276f\u279c]) +(?=\S)",
    re.MULTILINE,
)
_HEREDOC = re.compile(r"""<<-? *(["']?)(\w+)""")
_MANIFEST = re.compile(r"^(?:apiVersion|servingEngineSpec|services):", re.MULTILINE)
_SETTINGS = re.compile(
    r"^(?: {4})?(?:export \w+=|\w+=\S* (?:\\|\w+=|vllm|python)|LMCACHE_\w+=|vllm serve |lmcache(?: server|_server) "
    r"|python[\d.]* -m |docker run |(?:apiVersion|chunk_size|local_cpu): |(?:lmcache|vllm)(?:==| +)\d)",
    re.MULTILINE,
)


def has_more_than_log(text: str) -> bool:
    return any(pattern.search(text) for pattern in (FENCE, PROMPT, _SETTINGS))


def split_paste(document: Document) -> list[Document]:
    """The parts that may each be a file of their own, and the text around them, with its line numbers kept."""
    return [each for part in _split_at_fences(document) for each in _split_at_heredocs(part)]


def _split_at_heredocs(document: Document) -> list[Document]:
    """Manifests and values that a script feeds to `kubectl`, `helm` or a file."""
    if "<<" not in document.text:
        return [document]
    lines = document.text.split("\n")
    parts: list[Document] = []
    opening: tuple[int, re.Match[str]] | None = None
    for number, line in enumerate(lines):
        if not opening:
            opening = (number + 1, match) if (match := _HEREDOC.search(line)) and line[0] != " " else None
        elif line.strip() == opening[1][2]:
            (start, marker), opening = opening, None
            text = "\n".join(lines[start:number])
            if _MANIFEST.search(text):
                text = text if marker[1] else interpolate(text, {})
                parts.append(replace(document, text=text, first_line=document.first_line + start))
                lines[start:number] = [""] * (number - start)
    return [*parts, replace(document, text="\n".join(lines))]


def _split_at_fences(document: Document) -> list[Document]:
    if document.text.startswith("#!"):
        return [document]
    lines = document.text.split("\n")
    fences = [(number, match[1]) for number, line in enumerate(lines) if (match := FENCE.match(line))]
    # Indented fences alone are more likely a Markdown text inside a YAML value or a program.
    is_report = document.filename.endswith(".md") or is_prose(lines[0])
    if not fences or not (is_report or any(lines[number][0] in "`~" for number, _ in fences)):
        return list(_split_at_prompts(document))
    parts: list[Document] = []
    for start, end in _fenced_ranges(fences, len(lines)):
        text = textwrap.dedent("\n".join(lines[start + 1 : end]))
        parts += _split_at_prompts(replace(document, text=text, first_line=document.first_line + start + 1))
        lines[start : end + 1] = [""] * len(lines[start : end + 1])
    return [*parts, *_split_at_prompts(replace(document, text="\n".join(lines)))]


def _fenced_ranges(fences: list[tuple[int, str]], line_count: int) -> Iterator[tuple[int, int]]:
    opening: tuple[int, str] | None = None
    for number, mark in fences:
        if not opening:
            opening = number, mark
        elif mark.startswith(opening[1]):
            yield opening[0], number
            opening = None
    if opening:
        yield opening[0], line_count


def _split_at_prompts(document: Document) -> Iterator[Document]:
    """Each command's output, and then all of the commands as one script."""
    if not PROMPT.match(document.text.lstrip()) and not PROMPT.search(document.text):
        yield document
        return
    lines = document.text.split("\n")
    typed = [""] * len(lines)
    command, start, continued = "", 0, False
    for number, line in enumerate([*lines, "$ exit"]):
        prompt = PROMPT.match(line.lstrip())
        if not prompt and not continued:
            continue
        if (output := "\n".join(lines[start:number])).strip():
            yield replace(document, text=output, first_line=document.first_line + start, command=command)
        if number < len(lines):
            typed[number] = line.lstrip()[prompt.end() :] if prompt else line.removeprefix("> ")
            command = typed[number] if prompt else command
            start, continued = number + 1, line.rstrip().endswith("\\")
            continued |= start < len(lines) and lines[start].startswith("> ")
    yield replace(document, text="\n".join(typed))
