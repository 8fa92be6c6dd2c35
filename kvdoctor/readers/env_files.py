"""Variables with no command: `.env`, the output of `env`, a script of exports."""

import re

from kvdoctor.launch.variables import read_env_file
from kvdoctor.model import Basis, Role
from kvdoctor.readers.intake import Document, Intake

_RELEVANT = re.compile(
    r"^[ \t]*(?:export +|declare -x +)?"
    r"(?:(?:LMCACHE|(?:SM_)?VLLM|SGLANG|AIBRIX|MOONCAKE|DYN|NCCL|UCX|PYTORCH|CUDA|PROMETHEUS)_\w+|PYTHONHASHSEED)=",
    re.MULTILINE,
)
_BRANCH = re.compile(r"^[ \t]*(?:if|case) .*\b(?:then|in)$", re.MULTILINE)


def read(document: Document, intake: Intake) -> bool:
    """Assignments under a condition may not all apply, so such a script is read only through what runs it."""
    if not _RELEVANT.search(document.text) or _BRANCH.search(document.text):
        return False
    context = document.component(Role.UNKNOWN, Basis.CONTEXT)
    context.env = read_env_file(document.file)
    intake.offer(document, [context])
    return True
