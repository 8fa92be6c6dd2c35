"""A model's own tokenizer and chat template, read from disk. Nothing is downloaded."""

import json
import os
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kvdoctor.errors import KvdoctorError
from kvdoctor.traffic.messages import parsed
from kvdoctor.traffic.request import Request, UnusableRecordError


def model_folder(name: str) -> Path:
    """A folder, a file in one, or the name of a model in the Hugging Face cache."""
    path = Path(name).expanduser()
    if path.exists():
        return path if path.is_dir() else path.parent
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
    cached = Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub"), f"models--{name.replace('/', '--')}")
    if snapshots := list(cached.glob("snapshots/*")):
        return max(snapshots, key=lambda each: each.stat().st_mtime)
    raise KvdoctorError(f"{name} is neither a folder nor a model in the Hugging Face cache; kvdoctor downloads nothing")


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        try:
            import tokenizers
        except ImportError:
            raise KvdoctorError("--tokenizer needs kvdoctor's extra, as in pip install '.[tokenizer]'") from None
        settings_file, template_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        try:
            loaded: Any = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            # Engines still install releases before 1.0, in which the loaded tokenizer itself encodes.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
            settings = json.loads(settings_file.read_bytes()) if settings_file.exists() else {}
            given = template_file.read_text("utf-8") if template_file.exists() else settings.get("chat_template")
            sources = (
                {each["name"]: each["template"] for each in given} if isinstance(given, list) else {"default": given}
            )
            self._templates = {name: _environment().from_string(_plain(text)) for name, text in sources.items() if text}
        except Exception as error:  # tokenizers raises nothing narrower.
            raise KvdoctorError(f"{folder}: cannot load tokenizer.json and its chat template: {error}") from None
        self._special_tokens = {
            name: value.get("content") if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token")
        }

    def encode(self, request: Request) -> list[int]:
        text = self._chat(request) if request.messages else request.text or ""
        # A template writes the special tokens itself.
        encoding = self._tokenizer.encode(
            text.encode(errors="replace").decode(), add_special_tokens=not request.messages
        )
        return list(encoding.ids)

    def _chat(self, request: Request) -> str:
        template = (request.tools and self._templates.get("tool_use")) or self._templates.get("default")
        if not template:
            raise KvdoctorError("the tokenizer has no chat template, and the requests are chats; omit --tokenizer")
        variables = {"add_generation_prompt": True, **self._special_tokens, **(request.template_options or {})}
        try:
            messages = [_with_parsed_calls(each) for each in request.messages or ()]
            return template.render(variables | {"messages": messages, "tools": request.tools})
        except (TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise UnusableRecordError("that the chat template refuses") from None


def _with_parsed_calls(message: dict[str, Any]) -> dict[str, Any]:
    """Engines hand a template the arguments of a tool call as an object."""
    if "tool_calls" not in message:
        return message
    calls = [
        call | {"function": call["function"] | {"arguments": parsed(call["function"].get("arguments") or "{}")}}
        for call in message["tool_calls"]
    ]
    return message | {"tool_calls": calls}


def _plain(template: str) -> str:
    """Without the tag that marks the answers for training."""
    for tag in ("generation", "endgeneration"):
        for opening, closing in (("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")):
            template = template.replace(f"{opening} {tag} {closing}", f"{opening} if true %}}{{% endif {closing}")
    return template


def _environment() -> ImmutableSandboxedEnvironment:
    """What chat templates expect to find."""

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    return environment
