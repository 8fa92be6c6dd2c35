"""Whether an engine and LMCache can import each other, found by following their import statements.

Only what runs when a module is imported counts. An import under an `if` is taken to be guarded, and so is one in a
`try` whose handler succeeds. Other packages are taken to be installed. vLLM's own MP connector imports from most
releases and can call few, so the arguments with which it builds LMCache's adapters are checked too.
"""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from catalogue import vllm
from catalogue.sources import Sources, keywords, members, parse

Missing = list[str]
"""The module or name that is not there, then what a fallback lacks too. `name()` is there but takes other arguments."""
_CATCHING = ("ImportError", "ModuleNotFoundError", "Exception")


class Import(NamedTuple):
    module: str
    name: str = ""


class Call(NamedTuple):
    target: Import
    positional: int
    keywords: frozenset[str]


class Attempt(NamedTuple):
    body: "list[Step]"
    handler: "list[Step] | None"
    """None where the handler raises."""


Step = Import | Call | Attempt


class Module(NamedTuple):
    steps: list[Step]
    names: frozenset[str] | None
    """None where any name may exist: the module is compiled, has a `__getattr__` or imports `*`."""


def _steps(sources: Sources, module: str, statements: Iterable[ast.AST]) -> Iterator[Step]:
    for node in statements:
        match node:
            case ast.Import(names=names):
                yield from (Import(alias.name) for alias in names)
            case ast.ImportFrom(names=names):
                yield from (Import(sources.imported_module(module, node), alias.name) for alias in names)
            case ast.Try(body=body, handlers=handlers):
                catching = [each for each in handlers if not each.type or _catches(ast.unparse(each.type))]
                raises = not catching or any(isinstance(each, ast.Raise) for each in catching[0].body)
                handler = None if raises else list(_steps(sources, module, catching[0].body))
                yield Attempt(list(_steps(sources, module, body)), handler)


def _catches(exceptions: str) -> bool:
    return any(name in exceptions for name in _CATCHING)


def _bound_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.alias(name=name, asname=asname):
            yield asname or name.partition(".")[0]
        case ast.Name(id=name, ctx=ast.Store()):
            yield name
        case ast.If(test=test, orelse=otherwise) if ast.unparse(test).endswith("TYPE_CHECKING"):
            yield from (name for child in otherwise for name in _bound_names(child))
        case _:
            yield from (name for child in ast.iter_child_nodes(node) for name in _bound_names(child))


_BY_TEXT: dict[tuple[str, int], Module] = {}


@cache
def _module(sources: Sources, module: str) -> Module | None:
    if module not in sources:
        return Module([], frozenset()) if module in sources.folders else None
    if sources.is_compiled(module):
        return Module([], None)
    text = sources.text(module)
    # Most files are the same in the next release, and parsing is most of the work.
    if (key := (module, hash(text))) not in _BY_TEXT:
        tree = parse(text)
        names = frozenset(_bound_names(tree))
        is_open = names & {"__getattr__", "*"} or "globals()" in text
        _BY_TEXT[key] = Module(list(_steps(sources, module, tree.body)), None if is_open else names)
    return _BY_TEXT[key]


@cache
def _binds(sources: Sources, call: Call) -> bool:
    """Whether a class takes these arguments. True where that cannot be told."""
    module, name = call.target
    owner = members(sources.code(module).node).get(name) if module in sources else None
    if not isinstance(owner, ast.ClassDef) or owner.bases:
        return True
    if isinstance(init := members(owner).get("__init__"), ast.FunctionDef):
        if init.args.vararg or init.args.kwarg:
            return True
        ordered = [each.arg for each in init.args.args[1:]]
        required = set(ordered[: len(ordered) - len(init.args.defaults)])
        named = {each.arg for each in init.args.kwonlyargs}
    else:
        fields = {ast.unparse(each.target): each.value for each in owner.body if isinstance(each, ast.AnnAssign)}
        ordered, required, named = list(fields), {name for name, value in fields.items() if not value}, set()
    given = {*ordered[: call.positional], *call.keywords}
    return call.positional <= len(ordered) and required <= given <= {*ordered, *named}


class Pair:
    """One release of an engine with one of LMCache."""

    def __init__(self, engine: Sources, lmcache: Sources) -> None:
        self._packages = {engine.package: engine, lmcache.package: lmcache}
        self._loaded: dict[str, Missing | None] = {}

    def run(self, importer: str, steps: Iterable[Step]) -> Missing | None:
        for step in steps:
            if isinstance(step, Import):
                missing = self._import(importer, step)
            elif isinstance(step, Call):
                missing = None if _binds(self._packages["lmcache"], step) else [".".join(step.target) + "()"]
            elif (missing := self.run(importer, step.body)) and step.handler is not None:
                fallback = self.run(importer, step.handler)
                missing = fallback and list(dict.fromkeys([missing[0], fallback[-1]]))
            if missing:
                return missing
        return None

    def _import(self, importer: str, wanted: Import) -> Missing | None:
        package = wanted.module.partition(".")[0]
        sources = self._packages.get(package)
        if not sources:
            return None
        # A package is taken to be whole in itself: what seems to be missing there is made when it is built or run.
        crosses = importer != package
        module = _module(sources, wanted.module)
        if not module:
            return [wanted.module] if crosses else None
        parts = wanted.module.split(".")
        for length in range(1, len(parts) + 1):
            if missing := self._load(sources, ".".join(parts[:length])):
                return missing
        if _module(sources, child := f"{wanted.module}.{wanted.name}"):
            return self._load(sources, child)
        present = module.names is None or wanted.name in ("", "*") or wanted.name in module.names
        return [child] if crosses and not present else None

    def _load(self, sources: Sources, name: str) -> Missing | None:
        if "lmcache" not in name and "lmc_" not in name:
            return None
        if name not in self._loaded:
            self._loaded[name] = None  # A cycle of imports ends here.
            module = _module(sources, name)
            self._loaded[name] = self.run(sources.package, module.steps) if module else None
        return self._loaded[name]


def _imports_in(engine: Sources, module: str, function: str) -> list[Step]:
    """What the functions of that name import from LMCache, under whatever condition."""
    functions = (node for node in ast.walk(engine.code(module).node) if getattr(node, "name", "") == function)
    statements = (node for each in functions for node in ast.walk(each) if isinstance(node, ast.ImportFrom))
    steps = _steps(engine, module, statements)
    return [step for step in steps if isinstance(step, Import) and step.module.startswith("lmcache.")]


def _start_up_calls(engine: Sources, module: str) -> list[Step]:
    """The calls into LMCache of the functions that create the MP connector's adapters."""
    tree = engine.code(module).node
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    imported = {
        step.name: step
        for step in _steps(engine, module, statements)
        if isinstance(step, Import) and step.module.startswith("lmcache.")
    }
    return [
        Call(imported[ast.unparse(node.func)], len(node.args), frozenset(keywords(node)))
        for name, function in members(tree).items()
        if name.startswith("create_")
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in imported and all(each.arg for each in node.keywords)
    ]


def integrations(engine: Sources) -> dict[str, list[Step]]:
    """What an engine imports for each way of using LMCache: a connector, its module path, or the setting."""
    if engine.package == "sglang":
        modules = engine.modules(r"sglang\.srt\.mem_cache\.storage\.lmcache\.\w*radix_cache")
        return {"enable-lmcache": [Import(module) for module in modules]} if modules else {}
    registered = vllm.connector_modules(engine)
    in_process = registered["LMCacheConnectorV1"]
    found: dict[str, list[Step]] = {
        "LMCacheConnectorV1": [Import(in_process), *_imports_in(engine, in_process, "__init__")]
    }
    if (native := f"{in_process.rpartition('.')[0]}.lmcache_integration.vllm_v1_adapter") in engine:
        found["use_native"] = [Import(native)]
    if bundled := registered.get("LMCacheMPConnector"):
        calls = _start_up_calls(engine, bundled)
        preferred = _imports_in(engine, bundled, "_resolve_lmcache_mp_connector")
        found["LMCacheMPConnector"] = [Import(bundled), *([Attempt(preferred, calls)] if preferred else calls)]
        if preferred:
            found["LMCACHE_USE_UPSTREAM_MP"] = [Import(bundled), *calls]
    for name in ("lmcache_connector_v1", "lmcache_mp_connector"):
        found[f"lmcache.integration.vllm.{name}"] = [Import(f"lmcache.integration.vllm.{name}")]
    return found
