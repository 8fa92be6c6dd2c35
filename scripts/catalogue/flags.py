"""The flags that calls of argparse's `add_argument`, or the fields of a dataclass, declare."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from catalogue.sources import Code, ExtractionError, Sources, keywords

COMPUTED = "?"
"""Stands for a default that only running the code would give."""


class Declared(NamedTuple):
    spellings: list[str]
    kind: str
    default: Any
    dest: str = ""


def flag_table(declarations: Iterable[Declared]) -> dict[str, list[Any]]:
    """[kind, default, the flag that it is an alias of], by each spelling less its `--`. The first declaration wins."""
    table: dict[str, list[Any]] = {}
    main_spellings: dict[tuple[str, str], str] = {}
    for declared in declarations:
        names = [spelling.removeprefix("--") for spelling in declared.spellings]
        first = next((name for name in names if not name.startswith("-")), names[0])
        dest = declared.dest.replace("_", "-") or first
        main = dest if dest in names else first
        # Two switches with one destination are usually opposites.
        if declared.kind not in ("switch", "toggle"):
            main = main_spellings.setdefault((dest, declared.kind), main)
        for name in names:
            table.setdefault(name, [declared.kind, declared.default] if name == main else [declared.kind, None, main])
    return table


def default_of(sources: Sources, code: Code) -> Any:
    try:
        return sources.evaluate(code)
    except ExtractionError:
        return COMPUTED


def kind_of(annotation: str, boolean: str) -> str:
    """`boolean` is what this program makes of a bool: a `switch`, or a `toggle`, which also has a --no- form."""
    words = set(re.findall(r"\w+", annotation)) - {"Optional", "None", "SkipValidation", "InitVar", "Union"}
    if words & {"dict", "Dict"}:
        return "text"
    if "bool" in words:
        return boolean
    if words & {"list", "List", "tuple", "set"}:
        return "list"
    return words.pop() if words in ({"int"}, {"float"}) else "text"


def from_field(sources: Sources, field: Code, boolean: str) -> Declared:
    assert isinstance(field.node, ast.AnnAssign)
    name, value = ast.unparse(field.node.target), field.node.value
    kind = kind_of(ast.unparse(field.node.annotation), boolean)
    return Declared([f"--{name.replace('_', '-')}"], kind, value and default_of(sources, field.at(value)), name)


def argument_calls(code: Code) -> Iterator[ast.Call]:
    """In the order of the source. Positional arguments, and names that are computed, are left out."""
    calls = (node for node in ast.walk(code.node) if isinstance(node, ast.Call))
    for call in sorted(calls, key=lambda call: call.lineno):
        match call:
            case ast.Call(func=ast.Attribute(attr="add_argument"), args=[ast.Constant(value=str(name)), *_]):
                if name.startswith("-"):
                    yield call


def with_options(sources: Sources, module: str, options: dict[str, ast.expr], declared: Declared) -> Declared:
    """Applies the keyword arguments of `add_argument`."""
    written = {name: ast.unparse(value) for name, value in options.items() if name != "help"}
    action = written.get("action", "")
    if action.endswith("BooleanOptionalAction"):
        declared = declared._replace(kind="toggle")
    elif re.search("store_(true|false|const)|Store(True|False|Const)", action):
        declared = declared._replace(kind="switch", default="false" in action.lower())
    elif written.get("nargs") in ("'+'", "'*'") or action == "'append'":
        declared = declared._replace(kind="list")
    elif written.get("type") in ("int", "float"):
        declared = declared._replace(kind=written["type"])
    if "default" in options:
        declared = declared._replace(default=default_of(sources, Code(module, options["default"])))
    return declared._replace(dest=written.get("dest", "").strip("'") or declared.dest)


def from_call(sources: Sources, module: str, call: ast.Call) -> Declared:
    spellings = [sources.evaluate(Code(module, name)) for name in call.args]
    return with_options(sources, module, keywords(call), Declared(spellings, "text", None))
