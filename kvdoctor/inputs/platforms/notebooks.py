"""Jupyter notebooks, taken apart into their Python, their shell commands and the files that they write."""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.launch.python_scripts import is_python
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.yaml_text import parse_trees

_MAGIC = re.compile(r"(\s*)(?:!|%(?=pip |env )|%(?P<other>\w))")
_ENV_MAGIC = re.compile(r"^env +(\w+)[= ]")
_PYTHON_VALUE = re.compile(r"(?<![$'\"])\{[A-Za-z_][\w.]*\}")


class Notebook(Struct, frozen=True):
    """Each line keeps the number that it has in the file."""

    python: Document
    commands: Document
    files: list[Document]
    outputs: list[Document]


def parse_notebook(document: Document) -> Notebook:
    """Raises InputError."""
    python: list[str] = []
    commands: list[str] = []
    files, outputs = [], []
    for cell in (each for tree in parse_trees(document.text, document.source) for each in tree["cells"]):
        source = _text(cell["source"], document)
        if cell["cell_type"].text != "code" or not source.text:
            continue
        outputs += [_text(each["text"], document) for each in cell["outputs"] if each["text"]]
        first, _, rest = source.text.partition("\n")
        if first.startswith("%%writefile"):
            files.append(
                replace(source, text=rest, first_line=source.first_line + 1, command=f"cat {first.split()[-1]}")
            )
            continue
        is_shell = first.startswith(("%%bash", "%%sh", "%%script bash"))
        pairs = [("", line) for line in f"\n{rest}".split("\n")] if is_shell else list(_by_language(source.text))
        is_sound = is_python("\n".join(code for code, _ in pairs), has_import=True)
        for lines, side in ((python, 0), (commands, 1)):
            lines += [""] * (source.first_line - 1 - len(lines))
            lines += [pair[side] if side or is_sound else "" for pair in pairs]
    return Notebook(
        replace(document, text="\n".join(python)), replace(document, text="\n".join(commands)), files, outputs
    )


def _text(lines: Node, document: Document) -> Document:
    entries = list(lines) or [lines]
    return replace(document, text="".join(each.text for each in entries), first_line=entries[0].line or 1)


def _by_language(text: str) -> Iterator[tuple[str, str]]:
    """Each line as Python and as shell."""
    continued = False
    for line in text.split("\n"):
        magic = _MAGIC.match(line.replace("%%", "%", 1))
        if not magic and not continued:
            yield line, ""
            continue
        command = line if continued or not magic else "" if magic["other"] else line[magic.end() :]
        command = _PYTHON_VALUE.sub("$python_value", _ENV_MAGIC.sub(r"export \1=", command))
        yield f"{magic[1]}pass" if magic and not continued else "", command
        continued = line.endswith("\\")
