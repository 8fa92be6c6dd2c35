"""The Python files of one release, and the values of the constants in them."""

import ast
import operator
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

Facts = dict[str, dict[str, Any]]
"""Section, name, value."""

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
}


class ExtractionError(Exception):
    """A release is laid out in a way that these scripts do not understand."""


@lru_cache(maxsize=256)
def parse(text: str) -> ast.Module:
    return ast.parse(text)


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


def keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def dict_items(node: ast.AST) -> dict[str, ast.expr]:
    if not isinstance(node, ast.Dict):
        raise ExtractionError(f"line {getattr(node, 'lineno', '?')} is not a dict literal")
    return {ast.literal_eval(key): value for key, value in zip(node.keys, node.values, strict=True) if key}


class Code(NamedTuple):
    """A piece of syntax, with the module in which its names are looked up."""

    module: str
    node: ast.AST

    def at(self, node: ast.AST) -> "Code":
        return Code(self.module, node)


class Sources:
    def __init__(self, package: str, wheel: Path) -> None:
        self.package = package
        self._archive = zipfile.ZipFile(wheel)
        self._paths = {
            re.sub(r"(/__init__)?(\.[^/]+)$", "", path).replace("/", "."): path
            for path in sorted(self._archive.namelist(), key=lambda path: path.endswith(".py"))
            if path.startswith(f"{package}/") and path.endswith((".py", ".so"))
        }
        self._imports = cache(self._find_imports)

    def __contains__(self, module: str) -> bool:
        return module in self._paths

    @cached_property
    def folders(self) -> set[str]:
        """These can be imported too, with or without an __init__.py."""
        return {module[: dot.start()] for module in self._paths for dot in re.finditer(r"\.", module)}

    @cached_property
    def _metadata(self) -> zipfile.ZipInfo:
        return next(each for each in self._archive.infolist() if each.filename.endswith(".dist-info/METADATA"))

    @cached_property
    def requirements(self) -> list[str]:
        return re.findall(r"^Requires-Dist: (.+)$", self._archive.read(self._metadata).decode(), re.MULTILINE)

    @property
    def built(self) -> str:
        return "{}-{:02}-{:02}".format(*self._metadata.date_time)

    def is_compiled(self, module: str) -> bool:
        return self._paths[module].endswith(".so")

    def modules(self, pattern: str = ".*") -> list[str]:
        return sorted(module for module in self._paths if re.fullmatch(pattern, module))

    def text(self, module: str) -> str:
        return self._archive.read(self._paths[module]).decode()

    def code(self, module: str) -> Code:
        return Code(module, parse(self.text(module)))

    def matching(self, pattern: str, modules: str = ".*") -> Iterator[Code]:
        """The modules whose text matches a regular expression."""
        return (self.code(module) for module in self.modules(modules) if re.search(pattern, self.text(module)))

    def find_all(self, pattern: str, modules: str = ".*") -> set[str]:
        expression = re.compile(pattern)
        return {found for module in self.modules(modules) for found in expression.findall(self.text(module))}

    def definition(self, name: str, modules: str = ".*") -> Code:
        """The module-level function, class or assigned value of that name."""
        for code in self.matching(rf"\n(def |class )?{name}\b", modules):
            if found := members(code.node).get(name):
                return code.at(found)
        raise ExtractionError(f"no definition of {name}")

    def imported_module(self, importer: str, statement: ast.ImportFrom) -> str:
        if not statement.level:
            return statement.module or ""
        parts = self._paths[importer].split("/")[: -statement.level]
        return ".".join([*parts, *filter(None, [statement.module])])

    def _find_imports(self, module: str) -> dict[str, tuple[str, str]]:
        return {
            alias.asname or alias.name: (self.imported_module(module, node), alias.name)
            for node in ast.walk(self.code(module).node)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }

    def resolve(self, code: Code) -> Code:
        """What a name or an attribute refers to."""
        match code.node:
            case ast.Name(id=name) if code.module in self:
                if found := members(self.code(code.module).node).get(name):
                    return code.at(found)
                if imported := self._imports(code.module).get(name):
                    return self.resolve(Code(imported[0], ast.Name(imported[1])))
            case ast.Attribute(value=owner, attr=name):
                holder = self.resolve(code.at(owner))
                if isinstance(holder.node, ast.Call) and not holder.node.args and not holder.node.keywords:
                    holder = self.resolve(holder.at(holder.node.func))
                for each in self.with_bases(holder):
                    if found := members(each.node).get(name):
                        return each.at(found)
        raise ExtractionError(f"cannot resolve {ast.unparse(code.node)} in {code.module}")

    def with_bases(self, owner: Code) -> Iterator[Code]:
        """A class, and those of its bases that the same module defines."""
        yield owner
        defined = members(self.code(owner.module).node)
        for base in getattr(owner.node, "bases", ()):
            if found := defined.get(ast.unparse(base)):
                yield from self.with_bases(owner.at(found))

    def fields(self, owner: Code) -> dict[str, Code]:
        """The annotated assignments of a class."""
        return {
            ast.unparse(node.target): each.at(node)
            for each in reversed(list(self.with_bases(owner)))
            for node in ast.iter_child_nodes(each.node)
            if isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation)
        }

    def evaluate(self, code: Code) -> Any:
        """The value of a default: a literal, simple arithmetic, a named constant or a dataclass field's default."""
        match code.node:
            case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value="inf")]):
                return "inf"  # JSON has no infinity.
            case ast.Call(func=ast.Name(id="field" | "Field")) as call if "default" in keywords(call):
                return self.evaluate(code.at(keywords(call)["default"]))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.evaluate(code.at(left)), self.evaluate(code.at(right)))
            case ast.Name() | ast.Attribute():
                return self.evaluate(self.resolve(code))
            case ast.expr() as node:
                try:
                    value = ast.literal_eval(node)
                    return sorted(value) if isinstance(value, set) else value
                except ValueError:
                    pass
        raise ExtractionError(f"cannot evaluate {ast.unparse(code.node)[:80]}")
