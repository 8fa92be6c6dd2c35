"""What a release of LMCache accepts and exports."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from catalogue import flags
from catalogue.flags import Declared
from catalogue.sources import Code, ExtractionError, Facts, Sources, dict_items, keywords, members

FIRST_RELEASE = (0, 3, 5)  # The first with a table of keys.
KINDS = {
    "bool": "bool",
    "int": "int",
    "float": "float",
    "str": "str",
    "list[int]": "int_list",
    "list[float]": "float_list",
    "list[str]": "str_list",
    "dict": "json",
}
# Before `lmcache server` existed, the server was started as one of the modules. Earlier entries win.
SERVER_PARSERS = [
    ("lmcache.cli.commands.server", "add_arguments"),
    ("lmcache.v1.multiprocess.server", "parse_args"),
    ("lmcache.v1.multiprocess.http_server", "parse_args"),
]
COORDINATOR_PARSER = ("lmcache.cli.commands.coordinator", "add_arguments")
FLAGS_OF_EVERY_COMMAND = ("lmcache.cli.commands.base", "_add_output_args")
# vLLM's own copy of the MP connector reads these, whichever LMCache is installed.
VLLM_VARIABLES = {"LMCACHE_USE_UPSTREAM_MP"}
VLLM_CONNECTOR_KEYS = {"host", "port", "mq_timeout", "heartbeat_interval"}


def strings_matching(tree: ast.AST, pattern: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(pattern, node.value):
            yield node.value


def names_built_from(tree: ast.AST, marker: str) -> Iterator[str]:
    """The literal names passed to helper functions that complete an f-string containing `marker`."""
    helpers = {
        function.name
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        and any(isinstance(node, ast.JoinedStr) and marker in ast.unparse(node) for node in ast.walk(function))
    }
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=helper), args=[ast.Constant(value=str(name)), *_]) if helper in helpers:
                yield name


def config_facts(sources: Sources) -> Facts:
    """The in-process keys and their aliases."""
    code = sources.code(sources.definition("_CONFIG_DEFINITIONS").module)
    tables = members(code.node)
    keys = {}
    for name, entry in dict_items(tables["_CONFIG_DEFINITIONS"]).items():
        fields = dict_items(entry)
        annotation = re.sub(r"^Optional\[(.*)\]$", r"\1", ast.unparse(fields["type"]))
        if annotation not in KINDS:
            raise ExtractionError(f"{name} has the unknown type {annotation}")
        keys[name] = [KINDS[annotation], sources.evaluate(code.at(fields["default"]))]
    aliases = sources.evaluate(code.at(tables["_CONFIG_ALIASES"]))
    # LMCache follows an alias only when it is also listed as deprecated.
    deprecated = dict_items(tables["_DEPRECATED_CONFIGS"])
    return {
        "keys": keys,
        "mapped_aliases": {old: new for old, new in aliases.items() if old in deprecated},
        "dead_aliases": {old: new for old, new in aliases.items() if old not in deprecated and old not in keys},
    }


def variable_names(sources: Sources) -> set[str]:
    """Every LMCACHE_* name in the code. One that ends in `_` is a prefix to the in-process keys."""
    names: set[str] = set()
    for _, module in sources.matching("LMCACHE_"):
        names.update(strings_matching(module, r"LMCACHE_[A-Z0-9_]*[A-Z0-9]"))
        for prefix in set(strings_matching(module, r"LMCACHE_[A-Z0-9_]+_")):
            if prefix == "LMCACHE_EC_":
                names.add(prefix)
            elif prefix == "LMCACHE_CONTROLLER_":
                table = sources.definition("_CONTROLLER_CONFIG_DEFINITIONS").node
                names.update(prefix + key.upper() for key in dict_items(table))
            elif suffixes := set(names_built_from(module, "_ENV_PREFIX")):
                names.update(prefix + suffix for suffix in suffixes)
            else:
                raise ExtractionError(f"cannot tell which variables start with {prefix}")
    return names


def connector_keys(sources: Sources) -> set[str]:
    """The `lmcache.mp.*` keys, without that prefix."""
    prefix = "lmcache.mp."
    keys: set[str] = set()
    for _, module in sources.matching(re.escape(prefix)):
        for text in strings_matching(module, r"lmcache\.mp\.[a-z][a-z0-9_.]*"):
            key = text.removeprefix(prefix)
            if key.endswith("_"):
                keys.update(key + suffix for suffix in names_built_from(module, text))
            else:
                keys.add(key)
        if enumeration := members(module).get("ExtraConfigDefault"):
            keys.update(name for name in members(enumeration) if not name.startswith("_"))
    return keys


def _calls_in(sources: Sources, function: Code) -> Iterator[tuple[str, ast.Call]]:
    """The `add_argument` calls of a function and of the `add_*_args` helpers that it calls."""
    yield from ((function.module, call) for call in flags.argument_calls(function))
    for node in ast.walk(function.node):
        match node:
            case ast.Call(func=ast.Name(id=helper)) if re.fullmatch(r"add_\w+_args", helper):
                yield from _calls_in(sources, sources.resolve(function.at(node.func)))


def _parser_calls(sources: Sources, parsers: list[tuple[str, str]]) -> Iterator[tuple[str, ast.Call]]:
    parsers = [(module, function) for module, function in parsers if module in sources]
    if any(".cli." in module for module, _ in parsers):
        parsers.append(FLAGS_OF_EVERY_COMMAND)
    for module, function in parsers:
        for node in ast.walk(sources.code(module).node):
            if isinstance(node, ast.FunctionDef) and node.name == function:
                yield from _calls_in(sources, Code(module, node))


def _coordinator_flags(sources: Sources) -> Iterator[Declared]:
    """These flags default to None, which stands for the default of the config field of the same name."""
    calls = list(_parser_calls(sources, [COORDINATOR_PARSER]))
    fields = members(sources.definition("MPCoordinatorConfig").node) if calls else {}
    for module, call in calls:
        declared = flags.from_call(sources, module, call)
        field = fields.get(declared.spellings[0].removeprefix("--").replace("-", "_"))
        if declared.default is None and isinstance(field, ast.Constant):
            declared = declared._replace(default=field.value)
        yield declared


def _eviction_policies(sources: Sources, calls: list[tuple[str, ast.Call]]) -> Any:
    found = (each for each in calls if ast.unparse(each[1].args[0]) == "'--eviction-policy'")
    return next((sources.evaluate(Code(module, keywords(call)["choices"])) for module, call in found), [])


def _series(sources: Sources) -> set[str]:
    """Without `_total` or the unit that the exporter appends, and with its underscores for dots."""
    declared = sources.find_all(r'"(lmcache(?::|_mp[.:]|_coordinator\.)[a-z][\w.]*[a-z0-9])"')
    return {name.replace(".", "_").removesuffix("_total") for name in declared}


def facts(sources: Sources) -> Facts:
    config = config_facts(sources)
    in_table = {f"LMCACHE_{key.upper()}" for key in config["keys"]}
    server = list(_parser_calls(sources, SERVER_PARSERS))
    servers = r"lmcache\.v1\.(multiprocess\.(http_)?server|(mp_coordinator|server|api_server)\.__main__)"
    entries = (module for module in sources.modules(servers) if "__main__" in sources.text(module))
    return config | {
        "dates": {"built": sources.built},
        "entry_modules": dict.fromkeys(module.removesuffix(".__main__") for module in entries),
        "variables": dict.fromkeys((variable_names(sources) - in_table) | VLLM_VARIABLES),
        "server_flags": flags.flag_table(flags.from_call(sources, *each) for each in server),
        "coordinator_flags": flags.flag_table(_coordinator_flags(sources)),
        "connector_keys": dict.fromkeys(connector_keys(sources) | VLLM_CONNECTOR_KEYS),
        "eviction_policies": dict.fromkeys(_eviction_policies(sources, server)),
        "l2_adapters": dict.fromkeys(sources.find_all(r'\nregister_l2_adapter_type\(\s*"([^"]+)"')),
        "series": dict.fromkeys(_series(sources)),
    }
