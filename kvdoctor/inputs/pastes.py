"""Taking a paste apart: commands typed at a prompt with their output, and manifests in here-documents."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.markdown import has_fence
from kvdoctor.syntax.variables import interpolate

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
    return has_fence(text) or bool(PROMPT.search(text) or _SETTINGS.search(text))


def split_at_heredocs(document: Document) -> list[Document]:
    """Manifests and values that a script feeds to `kubectl`, `helm` or a file, and then the rest of the script."""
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


def split_at_prompts(document: Document) -> Iterator[Document]:
    """Each command's output, and then all of the commands as one script."""
    if document.text.startswith("#!") or not (PROMPT.match(document.text.lstrip()) or PROMPT.search(document.text)):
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
