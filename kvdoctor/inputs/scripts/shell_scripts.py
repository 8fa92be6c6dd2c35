"""Shell scripts."""

import re

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.launch.processes import running
from kvdoctor.inputs.readings.package_lists import stated_in_comments
from kvdoctor.inputs.scripts.slurm import allocation
from kvdoctor.inputs.settings import env_files
from kvdoctor.inputs.signs import builds_engine, mentions_stack, without_comments
from kvdoctor.model import UNKNOWN, Basis, Platform, Role
from kvdoctor.products.programs import LAUNCH_COMMAND, invoke
from kvdoctor.products.vllm.product import VLLM
from kvdoctor.syntax.variables import split_words

_PADDED_CONTINUATION = re.compile(r"(?<=\\)[ \t]++$", re.MULTILINE)
_PLACEHOLDER = re.compile(r"(?<![<\d])<[A-Za-z][\w ./:,|-]{0,60}(?<! )>")
_RUNS_IMAGE = re.compile(r"\b(?:docker|podman|nerdctl)(?: container)? (?:run|create)\b")
_INSTALLS = re.compile(r"pip3? install\b(?:.*\\\n)*+.*")
_RUNS_OTHERS = re.compile(r"vllm|lmcache|sglang|docker|podman|nerdctl|\.(?:sh|py)\b|pip")
_FILE_NAME = re.compile(r"(?<![\w.-])[\w.-]++")


def read(document: Document, intake: Intake) -> bool:
    """A script that starts nothing may still set variables."""
    return _read_commands(document, intake) or env_files.read(document, intake)


def read_typed(document: Document, intake: Intake) -> bool:
    # Copying adds blanks after a line's backslash, which in a real script would end the command.
    text = _PADDED_CONTINUATION.sub("", document.text)
    return read(replace(document, text=_PLACEHOLDER.sub(UNKNOWN, text)), intake)


def read_flags(document: Document, intake: Intake) -> bool:
    """vLLM's flags with no command in front of them."""
    arguments = split_words(document.file)
    template = replace(document.launch_template(), platform=Platform.UNKNOWN, env_complete=False)
    invocation = replace(invoke(VLLM, arguments), complete=False)
    intake.offer(document, [running(template, invocation, [argument.text for argument in arguments])])
    return True


def _read_commands(document: Document, intake: Intake) -> bool:
    if not may_start(document, intake):
        return False
    from kvdoctor.inputs.launch.scripts import installed_by, launch_script

    template = replace(
        document.launch_template(), container=allocation(document), versions=stated_in_comments(document)
    )
    components = launch_script(template, document.file, Folder(document, intake), None, name_by_program=True)
    if not components and _installs_stack(document):
        installs, versions = installed_by(document.file, intake.assumptions.variables, Folder(document, intake))
        if any(install.package in ("lmcache", "vllm", "sglang") for install in installs):
            components = [
                replace(document.component(Role.UNKNOWN, Basis.CONTEXT), installs=installs, versions=versions)
            ]
    intake.offer(document, components)
    return bool(components)


def may_start(script: Document, intake: Intake) -> bool:
    """Evaluating a script is slow, and most of a repository's have nothing to do with a stack."""
    if _starts_by_itself(script.text):
        return True
    if script.source not in intake.in_repository:
        return bool(_RUNS_OTHERS.search(script.text))
    named = _FILE_NAME.findall(without_comments(script.text))
    return _installs_stack(script) or not intake.once(_starters).isdisjoint(named)


def _installs_stack(script: Document) -> bool:
    return any(mentions_stack(each) or " -r " in each or "$" in each for each in _INSTALLS.findall(script.text))


def _starts_by_itself(text: str) -> bool:
    code = without_comments(text)
    return bool(LAUNCH_COMMAND.search(code) or (_RUNS_IMAGE.search(code) and mentions_stack(code)))


def _starters(intake: Intake) -> set[str]:
    """The names of the scripts and programs that start something."""
    return {
        name
        for (_, name), each in intake.documents.items()
        if (name.endswith(".sh") and _starts_by_itself(each.text))
        or (name.endswith(".py") and builds_engine(each.text))
    }
