"""Variables with no command: `.env`, the output of `env`, a copy of /proc/PID/environ, a script of exports."""

import re

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Basis, Role
from kvdoctor.syntax.variables import read_env_file

_OF_THE_STACK = (
    r"(?:(?:LMCACHE|(?:SM_)?VLLM|SGLANG|AIBRIX|MOONCAKE|DYN|NCCL|UCX|PYTORCH|CUDA|PROMETHEUS)_\w+|PYTHONHASHSEED)"
)
_ASSIGNED = re.compile(rf"^[ \t]*+(?:export +|declare -x +)?{_OF_THE_STACK} *+=", re.MULTILINE)
_FOR_ONE_COMMAND = re.compile(
    r"""^[ \t]*+(?:\w++=(?:[^\s"'{$]|\$\w|\$\{[^}\n]*+\}|"[^"\n]*+"|'[^'\n]*+')++(?: |\\\n)++)++[A-Za-z./].*""",
    re.MULTILINE,
)
_CONTROL_FLOW = re.compile(r"^[ \t]*(?:fi|esac|done|\})[ \t]*$", re.MULTILINE)
_WHOLE_ENVIRONMENT = re.compile(r"^(?:declare -x )?(?:SHLVL|PWD|HOSTNAME)=", re.MULTILINE)


def is_stack_variable(name: str) -> bool:
    return bool(re.fullmatch(_OF_THE_STACK, name))


def sets_stack_variable(text: str) -> bool:
    return bool(_ASSIGNED.search(text))


def read(document: Document, intake: Intake) -> bool:
    """Assignments under a condition may not all apply, so such a script is read only through what runs it."""
    printed = bool(document.command or _WHOLE_ENVIRONMENT.search(document.text)) and "cat " not in document.command
    if not printed and "env" not in document.filename.split("."):
        document = replace(document, text=_FOR_ONE_COMMAND.sub(lambda line: "\n" * line[0].count("\n"), document.text))
    if not _ASSIGNED.search(document.text) or _CONTROL_FLOW.search(document.text):
        return False
    context = document.component(Role.UNKNOWN, Basis.CONTEXT)
    variables = read_env_file(document.file, literal=printed and "declare -x" not in document.text)
    # The rest of an environment holds secrets that kvdoctor has no reason to keep.
    context.env = [each for each in variables if is_stack_variable(each.name) or each.name.startswith("NVIDIA_VISIBLE")]
    intake.offer(document, [context])
    return True
