"""What kind of text a file, or one segment of a paste, is. Each kind has one reader."""

import re
from enum import Enum, auto
from pathlib import PurePath

from kvdoctor.inputs.bundles import is_bundle
from kvdoctor.inputs.guides import DOCUMENT_SUFFIXES
from kvdoctor.inputs.intake import LOG, Document
from kvdoctor.inputs.launch.processes import VLLM_ONLY_FLAG
from kvdoctor.inputs.logs.scanning import looks_like_log
from kvdoctor.inputs.pastes import PROMPT
from kvdoctor.inputs.settings.env_files import sets_stack_variable
from kvdoctor.products.programs import LAUNCH_COMMAND


class Kind(Enum):
    BUNDLE = auto()
    TREE = auto()
    """YAML or JSON."""
    DESCRIPTION = auto()
    """The output of `kubectl describe`."""
    DOCKERFILE = auto()
    MAKEFILE = auto()
    SERVICE_UNIT = auto()
    SCRIPT = auto()
    TYPED = auto()
    """Commands or variables as they are pasted, perhaps with their output."""
    FLAGS = auto()
    REDIS_CONF = auto()
    PYTHON = auto()
    NOTEBOOK = auto()
    TERRAFORM = auto()
    SOURCE_CODE = auto()
    TEXT = auto()
    """A file of this kind is taken apart into segments. Such a segment is prose, a log or a command's output."""


_SOURCE_LANGUAGES = (
    "c cc cjs cpp cs css cu cuh go groovy h hpp html java javascript js jsx kt lua mjs php proto rb rs rust scala sql "
    "swift toml xml ts tsx typescript vue"
)
_BY_SUFFIX = {
    **dict.fromkeys(_SOURCE_LANGUAGES.split(), Kind.SOURCE_CODE),
    **dict.fromkeys(("py", "pyi"), Kind.PYTHON),
    **dict.fromkeys(("yaml", "yml", "json"), Kind.TREE),
    **dict.fromkeys(("sh", "bash", "sbatch", "slurm"), Kind.SCRIPT),
    **dict.fromkeys(("mk", "makefile"), Kind.MAKEFILE),
    "ipynb": Kind.NOTEBOOK,
    "tf": Kind.TERRAFORM,
    "tfvars": Kind.SOURCE_CODE,
}
_SHEBANG = re.compile(r"\s*+#!.*")
_SHELL = re.compile(r"\b(?:ba|da|z|k)?sh\b")
_DESCRIPTION = re.compile(r"^ *Name: +\S+ *\n *Namespace: ", re.MULTILINE)
_DOCKERFILE = re.compile(r"(?:[ \t]*+(?:#.*|ARG .*)?\n)*+[ \t]*FROM +\S")
_TERRAFORM = re.compile(r'^resource "\w+" "[\w-]+" \{$', re.MULTILINE)
_UNIT = re.compile(r"^[ \t]*\[(?:Service|program:[^\]\n]+)\][ \t]*$", re.MULTILINE)
_MAKEFILE = re.compile(r"^(?:\.PHONY *:|[\w./-]++ *:(?!=).*\n\t(?![\w-]++: |- )[^\t])", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import [\w.]+(?: as \w+)?|from [\w.]+ import .*)$", re.MULTILINE)
_TREE_START = re.compile(
    r"""(?:\s*+(?:#[^\n]*|---[^\n]*|%YAML[^\n]*)\n)*+\s*+(?:\{|\[\s*[{"]|(?:- +)?["']?[\w./-]+["']?:\s)"""
)
SETTINGS_KEY = re.compile(r"^(?:apiVersion|kind|services|servingEngineSpec|chunk_size):\s", re.MULTILINE)
_COMMAND = re.compile(
    rf"{LAUNCH_COMMAND.pattern}|"
    r"\b(?:(?:docker|podman|nerdctl)(?: container)? run|python[\d.]* +\S+\.py|pip3? install)\b"
)
_TYPED_LINE = re.compile(r"^[ \t]*+(?:\w++=|(?!\d)[\w./~$-]++(?: ++(?!\d)\S|$))", re.MULTILINE)
"""The start of a line that could be a command. The shell's parser would make commands of any text."""
_COMMAND_AT_MARGIN = re.compile(
    rf"^(?:export |\w++=|python[\d.]* |docker run|(?:{LAUNCH_COMMAND.pattern}) )", re.MULTILINE
)
_REDIS_DIRECTIVE = re.compile(
    r"^[ \t]*(?:maxmemory +\d\w*|maxmemory-policy +[\w-]+|(?:appendonly|protected-mode) +(?:yes|no))[ \t]*$",
    re.MULTILINE | re.IGNORECASE,
)
_GLANCE = 16 * 1024


def kind_of_file(document: Document) -> Kind:
    """By its name, unless its start shows that it was saved under a name that does not fit."""
    start, name = document.text[:_GLANCE], document.filename.lower()
    kind = _BY_SUFFIX.get(PurePath(name).suffix[1:] or name.removeprefix("gnu") * name.endswith("makefile"))
    if is_bundle(start):
        return Kind.BUNDLE
    if kind is Kind.NOTEBOOK:
        return kind
    if _SHEBANG.match(start):
        return kind_of_whole(document) or Kind.SOURCE_CODE
    if name.endswith(DOCUMENT_SUFFIXES) or PROMPT.match(start.lstrip()) or _DESCRIPTION.search(start):
        return Kind.TEXT
    if document.language == LOG or start.lstrip().startswith(("```", "Traceback (")):
        return Kind.TEXT
    if kind is Kind.TREE and not (
        _TREE_START.match(start) or SETTINGS_KEY.search(start) or start.startswith(("[", "//"))
    ):
        return Kind.TEXT
    return kind or Kind.TEXT


def kind_of_whole(part: Document) -> Kind | None:
    """The kinds that may hold lines like sentences, and so are told before a part is split at its sentences."""
    text = part.text
    if shebang := _SHEBANG.match(text):
        return Kind.SCRIPT if _SHELL.search(shebang[0]) else Kind.PYTHON if "python" in shebang[0] else None
    if is_bundle(text):
        return Kind.BUNDLE
    if _DESCRIPTION.search(text):
        return Kind.DESCRIPTION
    if _TERRAFORM.search(text):
        return Kind.TERRAFORM
    if _DOCKERFILE.match(text):
        return Kind.DOCKERFILE
    if "(" in text or "os.environ" in text or "import " in text:
        from kvdoctor.inputs.launch.python_scripts import is_python

        if is_python(text, bool(_IMPORT.search(text))):
            return Kind.PYTHON
    is_code = _BY_SUFFIX.get(part.language) is Kind.SOURCE_CODE
    return Kind.SOURCE_CODE if is_code and "Traceback (" not in text and not looks_like_log(text) else None


def kind_of_segment(segment: Document) -> Kind:
    text = segment.text
    if kind := kind_of_whole(segment):
        return kind
    if _UNIT.search(text):
        return Kind.SERVICE_UNIT
    if SETTINGS_KEY.search(text):
        return Kind.TREE
    if _MAKEFILE.search(text):
        return Kind.MAKEFILE
    if _TREE_START.match(text) and not _COMMAND_AT_MARGIN.search(text):
        return Kind.TREE
    if text.lstrip().startswith("--") and VLLM_ONLY_FLAG.search(text):
        return Kind.FLAGS
    if (_COMMAND.search(text) and _TYPED_LINE.search(text)) or sets_stack_variable(text):
        return Kind.TYPED
    return Kind.REDIS_CONF if _REDIS_DIRECTIVE.search(text) else Kind.TEXT
