"""Quick looks at a text, which decide whether it is worth parsing and whether passing over it is worth a word."""

import re

from kvdoctor.model import Role
from kvdoctor.products.programs import PROGRAMS

_NAMES = {re.split(r"[\W_]", command)[0] for program in PROGRAMS for command in program.commands}
_STACK_WORDS = (
    *sorted(_NAMES - {"ai"}),
    "ai-toolkit",
    "llm-d",
    "llm_configs",
    "llm(",
    "servingenginespec",
    "modelspec",
)
_ENGINE_WORDS = {each.split()[0] for program in PROGRAMS if program.role is Role.ENGINE for each in program.commands}
_ENGINE_COMMAND = re.compile(
    "|".join(
        re.escape(command).replace(r"\ ", r"""[\s\\"',-]+""") + r"\b(?![.`]| import)"
        for program in PROGRAMS
        if program.role is Role.ENGINE
        for command in program.commands
    )
)
_ENGINE_SETTING = re.compile(
    r"(?:image|repository)\W{1,9}\S{0,200}(?:vllm|sglang)(?![\w-]*(?:router|operator))"
    r"|(?:servingEngineSpec|engine_kwargs|SM_VLLM_\w+|(?:vllm|sglang)_config)[\"']?:|--kv[-_]transfer[-_]config\W+kv_"
)
_BUILDERS = ("LLM(", "EngineArgs(", "sgl.Engine(", "sglang.Engine(", "model_loading_config", "SM_VLLM_")
_SUBPROCESS = re.compile(r"""(?:vllm["'],\s*["']serve|-m["'],\s*["'](?:vllm|sglang))""")
_TIME = re.compile(r":\d\d:\d\d")
_COMMENT = re.compile(r"^[ \t]*+(?:#|//|\*|echo |printf ).*", re.MULTILINE)


def mentions_stack(text: str) -> bool:
    lower = text.lower()
    return any(word in lower for word in _STACK_WORDS)


def has_time_or_level(text: str) -> bool:
    return bool(_TIME.search(text)) or any(level in text for level in ("INFO", "WARN", "ERROR", "DEBUG"))


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text)


def builds_engine(python: str) -> bool:
    return any(word in python for word in _BUILDERS) or bool(_SUBPROCESS.search(python))


def has_engine_command(text: str) -> bool:
    has_word = any(word in text for word in _ENGINE_WORDS)
    return has_word and bool(_ENGINE_COMMAND.search(text) and _ENGINE_COMMAND.search(without_comments(text)))


def seems_to_launch(text: str) -> bool:
    if not mentions_stack(text) and "--kv" not in text:
        return False
    return has_engine_command(text) or bool(
        _ENGINE_SETTING.search(text) and _ENGINE_SETTING.search(without_comments(text))
    )
