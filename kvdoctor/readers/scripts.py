"""Shell scripts."""

import re

from msgspec.structs import replace

from kvdoctor.launch.processes import VLLM_ONLY_FLAG, running
from kvdoctor.launch.programs import LAUNCH_COMMAND, VLLM, invoke
from kvdoctor.launch.variables import split_words
from kvdoctor.model import Basis, Platform, Role
from kvdoctor.readers.intake import Document, Folder, Intake
from kvdoctor.readers.logs.scanning import looks_like_log
from kvdoctor.readers.package_lists import stated_in_comments
from kvdoctor.readers.slurm import allocation

_SHEBANG = re.compile(r"\s*+#!.*\b(?:ba|da|z|k)?sh\b")
_LAUNCH = re.compile(
    rf"{LAUNCH_COMMAND.pattern}|"
    r"\b(?:(?:docker|podman|nerdctl)(?: container)? run|python[\d.]* +\S+\.py|pip3? install)\b"
)
_TYPED = re.compile(r"^[ \t]*+(?:\w++=|(?!\d)[\w./~$-]++(?: ++(?!\d)\S|$))", re.MULTILINE)
"""The start of a line that could be a command. The shell's parser would make commands of any text."""
_PADDED_CONTINUATION = re.compile(r"(?<=\\)[ \t]++$", re.MULTILINE)
_NOT_SHELL = (".py", ".go", ".js", ".ts", ".rs", ".rst", ".html", ".toml", ".ipynb", ".lock", ".tf")


def read_with_shebang(document: Document, intake: Intake) -> bool:
    return bool(_SHEBANG.match(document.text)) and _read(document, intake)


def read(document: Document, intake: Intake) -> bool:
    """Commands with no shebang, as they are pasted."""
    if (
        document.filename.endswith(_NOT_SHELL)
        or document.text.startswith("#!")
        or looks_like_log(document.text[:16384])
    ):
        return False
    if not document.filename.endswith(".sh"):
        # Copying adds blanks after a line's backslash, which in a real script would end the command.
        document = replace(document, text=_PADDED_CONTINUATION.sub("", document.text))
    return bool(_LAUNCH.search(document.text) and _TYPED.search(document.text)) and _read(document, intake)


def read_flags(document: Document, intake: Intake) -> bool:
    """vLLM's flags with no command in front of them."""
    if not document.text.lstrip().startswith("--") or not VLLM_ONLY_FLAG.search(document.text):
        return False
    arguments = split_words(document.file)
    template = replace(document.launch_template(), platform=Platform.UNKNOWN, env_complete=False)
    invocation = replace(invoke(VLLM, arguments), complete=False)
    intake.offer(document, [running(template, invocation, [argument.text for argument in arguments])])
    return True


def _read(document: Document, intake: Intake) -> bool:
    from kvdoctor.launch.scripts import installed_by, launch_script

    template = replace(
        document.launch_template(), container=allocation(document), versions=stated_in_comments(document)
    )
    components = launch_script(template, document.file, Folder(document, intake), None, name_by_program=True)
    if not components and "pip" in document.text:
        installs, versions = installed_by(document.file, intake.options.variables, Folder(document, intake))
        if any(install.package in ("lmcache", "vllm", "sglang") for install in installs):
            components = [
                replace(document.component(Role.UNKNOWN, Basis.CONTEXT), installs=installs, versions=versions)
            ]
    intake.offer(document, components)
    return bool(components)
