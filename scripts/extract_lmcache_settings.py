"""Rebuilds kvdoctor/upstream/lmcache_settings.json from the published LMCache wheels.

Usage: python scripts/extract_lmcache_settings.py
The sources are parsed, never imported. Only names, kinds and defaults are kept.
"""

import ast
import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wheels

OUTPUT = Path(__file__).resolve().parent.parent / "kvdoctor" / "upstream" / "lmcache_settings.json"
FORMAT = 1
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
# Before `lmcache server` existed, the server was started as one of these modules. Later entries win.
SERVER_PARSERS = [
    ("v1/multiprocess/http_server.py", "parse_args"),
    ("v1/multiprocess/server.py", "parse_args"),
    ("cli/commands/server.py", "add_arguments"),
]
COORDINATOR_PARSER = ("cli/commands/coordinator.py", "add_arguments")
FLAGS_OF_EVERY_COMMAND = ("cli/commands/base.py", "_add_output_args")
# vLLM's own copy of the MP connector reads these, whichever LMCache is installed.
VLLM_VARIABLES = {"LMCACHE_USE_UPSTREAM_MP"}
VLLM_CONNECTOR_KEYS = {"host", "port", "mq_timeout", "heartbeat_interval"}

Version = tuple[int, ...]
Facts = dict[str, dict[str, Any]]  # section -> name -> value


class ExtractionError(Exception):
    """A release is laid out in a way that this script does not understand."""


class Sources:
    """The Python files of one release, parsed on demand."""

    def __init__(self, files: dict[str, str]) -> None:
        self.files = {
            path.removeprefix("lmcache/"): text for path, text in files.items() if path.startswith("lmcache/")
        }

    def matching(self, pattern: str) -> Iterator[ast.Module]:
        """The modules whose text matches a regular expression."""
        return (ast.parse(text) for text in self.files.values() if re.search(pattern, text))

    def definition(self, name: str) -> ast.AST:
        """The module-level function, class or assigned value of that name."""
        for module in self.matching(rf"\n(def |class )?{name}\b"):
            if found := members(module).get(name):
                return found
        raise ExtractionError(f"no definition of {name}")

    def evaluate(self, node: ast.AST) -> Any:
        """The value of a default: a literal, a product, a named constant or a dataclass field's default."""
        match node:
            case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value="inf")]):
                return "inf"  # JSON has no infinity.
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return self.evaluate(left) * self.evaluate(right)
            case ast.Name(id=name):
                return self.evaluate(self.definition(name))
            case ast.Attribute(value=ast.Name(id=owner), attr=field):
                holder = self.definition(owner)
                if isinstance(holder, ast.Call) and not holder.args and not holder.keywords:
                    holder = self.definition(ast.unparse(holder.func))
                return self.evaluate(members(holder)[field])
        try:
            return ast.literal_eval(ast.unparse(node))
        except ValueError:
            raise ExtractionError(f"cannot evaluate {ast.unparse(node)}") from None


def members(scope: ast.AST) -> dict[str, ast.AST]:
    """What a module or class defines directly, by name."""
    found: dict[str, ast.AST] = {}
    for statement in ast.iter_child_nodes(scope):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                found[name] = value
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                found[name] = value
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                found[name] = statement
    return found


def dict_items(node: ast.AST) -> dict[str, ast.expr]:
    if not isinstance(node, ast.Dict):
        raise ExtractionError(f"line {getattr(node, 'lineno', '?')} is not a dict literal")
    return {ast.literal_eval(key): value for key, value in zip(node.keys, node.values, strict=True) if key}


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
    module = next(sources.matching(r"\n_CONFIG_DEFINITIONS\b"), None)
    if module is None:
        raise ExtractionError("no table of keys")
    tables = members(module)
    keys = {}
    for name, entry in dict_items(tables["_CONFIG_DEFINITIONS"]).items():
        fields = dict_items(entry)
        annotation = re.sub(r"^Optional\[(.*)\]$", r"\1", ast.unparse(fields["type"]))
        if annotation not in KINDS:
            raise ExtractionError(f"{name} has the unknown type {annotation}")
        keys[name] = [KINDS[annotation], sources.evaluate(fields["default"])]
    aliases = sources.evaluate(tables["_CONFIG_ALIASES"])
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
    for module in sources.matching("LMCACHE_"):
        names.update(strings_matching(module, r"LMCACHE_[A-Z0-9_]*[A-Z0-9]"))
        for prefix in set(strings_matching(module, r"LMCACHE_[A-Z0-9_]+_")):
            if prefix == "LMCACHE_EC_":
                names.add(prefix)
            elif prefix == "LMCACHE_CONTROLLER_":
                table = sources.definition("_CONTROLLER_CONFIG_DEFINITIONS")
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
    for module in sources.matching(re.escape(prefix)):
        for text in strings_matching(module, r"lmcache\.mp\.[a-z][a-z0-9_.]*"):
            key = text.removeprefix(prefix)
            if key.endswith("_"):
                keys.update(key + suffix for suffix in names_built_from(module, text))
            else:
                keys.add(key)
        if enumeration := members(module).get("ExtraConfigDefault"):
            keys.update(name for name in members(enumeration) if not name.startswith("_"))
    return keys


def flags_in(sources: Sources, function: ast.AST) -> dict[str, Any]:
    """The long flags that a function adds to a parser, itself or through `add_*_args` helpers."""
    flags: dict[str, Any] = {}
    for node in ast.walk(function):
        match node:
            case ast.Call(func=ast.Name(id=helper)) if re.fullmatch(r"add_\w+_args", helper):
                flags |= flags_in(sources, sources.definition(helper))
            case ast.Call(func=ast.Attribute(attr="add_argument")):
                flags |= flag_spellings(sources, node)
    return flags


def flag_spellings(sources: Sources, call: ast.Call) -> dict[str, Any]:
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    action = ast.unparse(options["action"]) if "action" in options else ""
    implied = {"'store_true'": False, "'store_false'": True}.get(action)
    default = sources.evaluate(options["default"]) if "default" in options else implied
    names = [text[2:] for text in map(sources.evaluate, call.args) if text.startswith("--")]
    spellings = dict.fromkeys(names, default)
    if action.endswith("BooleanOptionalAction"):
        spellings |= {f"no-{name}": not default for name in names}
    return spellings


def command_flags(sources: Sources, parsers: list[tuple[str, str]]) -> dict[str, Any]:
    parsers = [(path, function) for path, function in parsers if path in sources.files]
    if any(path.startswith("cli/") for path, _ in parsers):
        parsers.insert(0, FLAGS_OF_EVERY_COMMAND)
    flags: dict[str, Any] = {}
    for path, function in parsers:
        for node in ast.walk(ast.parse(sources.files[path])):
            if isinstance(node, ast.FunctionDef) and node.name == function:
                flags |= flags_in(sources, node)
    return flags


def coordinator_flags(sources: Sources) -> dict[str, Any]:
    """These flags default to None, which stands for the default of the config field of the same name."""
    flags = command_flags(sources, [COORDINATOR_PARSER])
    fields = members(sources.definition("MPCoordinatorConfig")) if flags else {}
    for name, default in flags.items():
        field = fields.get(name.replace("-", "_"))
        if default is None and isinstance(field, ast.Constant):
            flags[name] = field.value
    return flags


def release_facts(sources: Sources) -> Facts:
    facts = config_facts(sources)
    in_table = {f"LMCACHE_{key.upper()}" for key in facts["keys"]}
    return facts | {
        "variables": dict.fromkeys((variable_names(sources) - in_table) | VLLM_VARIABLES),
        "server_flags": command_flags(sources, SERVER_PARSERS),
        "coordinator_flags": coordinator_flags(sources),
        "connector_keys": dict.fromkeys(connector_keys(sources) | VLLM_CONNECTOR_KEYS),
    }


def published_facts() -> dict[Version, Facts]:
    """Facts by release. A post release adds names to its base release, so that none of them is called unknown."""
    releases: dict[Version, Facts] = {}
    for published in wheels.published_versions("lmcache"):
        version = tuple(int(part) for part in published.split(".") if part.isdigit())
        if version < FIRST_RELEASE:
            continue
        print(f"Reading LMCache {published}", file=sys.stderr)
        facts = release_facts(Sources(wheels.python_sources(wheels.download("lmcache", published))))
        base = releases.get(version, {})
        releases[version] = {section: values | base.get(section, {}) for section, values in facts.items()}
    return releases


def spans(releases: dict[Version, Facts], section: str) -> Iterator[list[Any]]:
    """[name, first release, last release or None if it is the newest, value] for each run of equal values."""
    newest = max(releases)
    for name in sorted({name for facts in releases.values() for name in facts[section]}):
        values = {version: facts[section].get(name, ...) for version, facts in releases.items()}
        for value, run in itertools.groupby(sorted(values), key=values.get):
            versions = list(run)
            if value is not ...:
                yield [name, versions[0], None if versions[-1] == newest else versions[-1], value]


def render(releases: dict[Version, Facts]) -> str:
    """JSON with one span to a line, so that a new release makes a readable diff."""
    parts = [f'"format": {FORMAT}', f'"releases": {json.dumps(sorted(releases), separators=(",", ":"))}']
    for section in releases[max(releases)]:
        rows = ",\n".join(json.dumps(row, separators=(",", ":")) for row in spans(releases, section))
        parts.append(f'"{section}": [\n{rows}\n]')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main() -> None:
    try:
        OUTPUT.write_text(render(published_facts()))
    except (ExtractionError, wheels.WheelError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
