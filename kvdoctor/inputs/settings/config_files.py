"""LMCache's config file, vLLM's `--config` file and Mooncake's JSON."""

import re
from pathlib import PurePath

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Component, ConfigFile, Origin, Role
from kvdoctor.products.lmcache import catalog
from kvdoctor.products.lmcache.config import CONFIG_FILE
from kvdoctor.products.mooncake import settings as mooncake
from kvdoctor.products.vllm.product import VLLM
from kvdoctor.syntax.flags import flag_name
from kvdoctor.syntax.tree import Node

_SUFFIXES = (".yaml", ".yml", ".json")
_LMCACHE_KEYS = re.compile(
    r"chunk_size|(?:max_)?local_(?:cpu|disk)(?:_size)?|remote_(?:url|serde)|local_device|max_local_cache_size|enable_(?:pd|p2p|controller)"
)
_VLLM_FLAGS = re.compile(
    r"(?:tensor|pipeline|data)-parallel-size|max-(?:model-len|num-seqs|num-batched-tokens)|gpu-memory-utilization"
    r"|kv-(?:transfer-config|offloading-size|cache-dtype)|enable-prefix-caching|served-model-name"
)


def read(tree: Node, document: Document, intake: Intake) -> bool:
    file = config_file(tree, _filename(document), document.scope)
    if file:
        intake.snapshot.config_files.append(file)
    return file is not None


def _filename(document: Document) -> str:
    """Pasted text has the name in the `cat` or the comment above it, or none."""
    if document.filename.endswith(_SUFFIXES):
        return document.filename
    first_line = document.text.lstrip().partition("\n")[0]
    words = f"{document.command} {first_line if first_line.startswith('#') else ''}".split()
    return next((PurePath(word).name for word in words if word.endswith(_SUFFIXES)), document.filename)


def is_unnamed(file: ConfigFile) -> bool:
    return not file.volume and not file.filename.endswith(_SUFFIXES)


def config_file(tree: Node, filename: str, scope: str) -> ConfigFile | None:
    entries = dict(tree.items())
    known = sum(key in catalog.config_keys(None) for key in entries)
    if any(_LMCACHE_KEYS.fullmatch(key) for key in entries) or (known > 1 and 2 * known > len(entries)):
        return ConfigFile(
            "lmcache", filename, tree.origin, scope, [value.setting(key) for key, value in entries.items()]
        )
    if sum(key in entries for key in mooncake.KEYS) > 1:
        settings = [entries[key].setting(key) for key in mooncake.KEYS if key in entries]
        return ConfigFile("mooncake", filename, tree.origin, scope, settings)
    flags = [value.setting(flag_name(key, VLLM.short_forms), key) for key, value in entries.items()]
    if any(_VLLM_FLAGS.fullmatch(flag.name) for flag in flags):
        return ConfigFile("vllm", filename, tree.origin, scope, flags)
    return None


def embedded_config_file(text: str, origin: Origin, filename: str, scope: str) -> ConfigFile | None:
    """A config file that stands inside another file, as in a ConfigMap or a here-document. Raises InputError."""
    from kvdoctor.syntax.yaml_text import parse_trees

    try:
        trees = parse_trees(text, origin.source, origin.line or 1)
    except InputError:
        if any(_LMCACHE_KEYS.fullmatch(key) for key in re.findall(r"(?m)^\s*(\w+):", text)):
            raise
        return None
    return config_file(trees[0], filename, scope) if trees else None


def named_config_files(component: Component) -> list[tuple[str, str]]:
    """The program and the path of each config file that a process is told to read."""
    if component.role is not Role.ENGINE:
        return []
    named = (
        ("lmcache", component.flag("lmcache-config-file") or component.variable(CONFIG_FILE)),
        ("vllm", component.declared_flag("config")),
        ("mooncake", component.variable(mooncake.CONFIG_PATH)),
    )
    return [(program, setting.value) for program, setting in named if setting]


def attach_config(component: Component, file: ConfigFile) -> None:
    if file.program == "lmcache":
        component.config = file.settings
    elif file.program == "mooncake":
        component.mooncake_config = file.settings
    else:
        # The command line wins over the file.
        component.flags_complete = component.flags_complete or bool(component.declared_flag("config"))
        component.flags = [*file.settings, *(flag for flag in component.flags if flag.name != "config")]
