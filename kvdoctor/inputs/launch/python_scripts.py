"""Python programs that build an engine themselves, read from their syntax tree and never run."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from kvdoctor.inputs.launch.processes import running, sagemaker_flags
from kvdoctor.inputs.signs import builds_engine
from kvdoctor.model import UNKNOWN, Component, Origin, Platform, Role, Setting, limits
from kvdoctor.products.programs import Invocation, find_program, invoke
from kvdoctor.products.sglang.product import SGLANG
from kvdoctor.products.vllm.product import VLLM
from kvdoctor.syntax.flags import Argument, flag_name
from kvdoctor.syntax.json_values import as_text
from kvdoctor.syntax.variables import check_expansion

_ENGINES = {"LLM": VLLM, "EngineArgs": VLLM, "AsyncEngineArgs": VLLM, "sgl.Engine": SGLANG, "sglang.Engine": SGLANG}
_BRANCHES = (ast.If, ast.Match, ast.For, ast.While, ast.ExceptHandler)
_DEEPEST_VALUE = 20


class PythonScript:
    def __init__(self, file: Argument) -> None:
        self._origin = file.origin
        self._module = (_parse(file.text) if _may_matter(file.text) else None) or ast.Module([], [])
        self._bindings: dict[str, list[ast.expr | None]] = defaultdict(list)
        self._evaluated = 0
        assigned = {
            target: node.value
            for node in ast.walk(self._module)
            if isinstance(node, ast.Assign | ast.AnnAssign)
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        }
        for node in ast.walk(self._module):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._bindings[node.id].append(assigned.get(node))
            elif isinstance(node, ast.arg):
                self._bindings[node.arg].append(None)

    def variables(self) -> list[Setting]:
        """A variable that is set under a condition, or to several values, has an unknown value."""
        found: dict[str, Setting] = {}
        for name, value, conditional in self._environment_writes(self._module, False):
            setting = Setting(name, UNKNOWN if conditional else as_text(self._value(value)), self._at(value))
            if found.setdefault(name, setting).value != setting.value:
                found[name] = replace(setting, value=UNKNOWN)
        return list(found.values())

    def engines(self, template: Component) -> list[Component]:
        engines: list[Component] = []
        for call in (node for node in ast.walk(self._module) if isinstance(node, ast.Call)):
            program = _ENGINES.get(_dotted(call.func).removeprefix("vllm."))
            named = [(keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg]
            if not program or not (named or call.args):
                continue
            flags = [
                Setting(flag_name(name, program.short_forms), as_text(self._value(value)), self._at(value), name)
                for name, value in [*(("model", first) for first in call.args[:1]), *named]
            ]
            name = f"{template.name}:{call.lineno}" if engines else template.name
            engine = replace(template, name=name, workload=name, role=Role.ENGINE, program=program.name, flags=flags)
            engine.origin, engine.flags_complete = self._at(call), len(named) == len(call.keywords)
            engine.env = [*template.env, *self.variables()]
            engine.network = f"{template.network} offline {call.lineno}"  # It listens on no port.
            engines.append(engine)
        for place, engine in self._servers(template):
            name = f"{template.name}:{place.lineno}" if engines else template.name
            engines.append(replace(engine, name=name, workload=name, network=name, origin=self._at(place)))
        return engines

    def _servers(self, template: Component) -> Iterator[tuple[ast.expr, Component]]:
        """Those that it hands to SageMaker, to Ray Serve or to a subprocess."""
        elsewhere = replace(template, env=[], env_complete=False, platform=Platform.UNKNOWN)
        strings = [each.value for each in ast.walk(self._module) if isinstance(each, ast.Constant)]
        for node in ast.walk(self._module):
            if isinstance(node, ast.Dict | ast.Call) and (entries := self._entries(node)):
                if any(name.startswith("SM_VLLM_") for name in entries):
                    server = replace(elsewhere, env=self._settings(entries))
                    flags = sagemaker_flags(server)
                    is_whole = len(flags) > sum(str(each).startswith("SM_VLLM_") for each in strings)
                    yield node, running(server, Invocation(VLLM, flags, is_whole and "**" not in entries), [])
                elif "model_loading_config" in entries:
                    options = self._entries(entries.get("engine_kwargs"))
                    flags = [
                        replace(each, name=flag_name(each.name, {}), label=each.name)
                        for each in self._settings(options)
                    ]
                    env = self._settings(self._entries(self._entries(entries.get("runtime_env")).get("env_vars")))
                    yield (
                        node,
                        running(
                            replace(elsewhere, env=env),
                            Invocation(VLLM, flags, bool(options) and "**" not in options),
                            [],
                        ),
                    )
            elif (
                isinstance(node, ast.List)
                and len(node.elts) > 2
                and getattr(node.elts[1], "value", "") in ("serve", "-m")
            ):
                arguments = [Argument(as_text(self._value(each)), self._at(each)) for each in node.elts]
                if found := find_program([each.text for each in arguments]):
                    invocation = replace(invoke(found[0], arguments[found[1] :]), complete=False)
                    yield node, running(elsewhere, invocation, [each.text for each in arguments])

    def _entries(self, node: ast.expr | None) -> dict[str, ast.expr]:
        """Of a dict, or of a call with keywords. `**` stands for those that are unpacked into it."""
        if isinstance(node, ast.Name) and len(self._bindings[node.id]) == 1:
            node = self._bindings[node.id][0]
        if isinstance(node, ast.Call):
            return {each.arg or "**": each.value for each in node.keywords}
        pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
        return {str(key.value) if isinstance(key, ast.Constant) else "**": value for key, value in pairs}

    def _settings(self, entries: dict[str, ast.expr]) -> list[Setting]:
        return [
            Setting(name, as_text(self._value(each)), self._at(each)) for name, each in entries.items() if name != "**"
        ]

    def _at(self, node: ast.expr) -> Origin:
        return Origin(self._origin.source, (self._origin.line or 1) + node.lineno - 1)

    def _environment_writes(self, node: ast.AST, conditional: bool) -> Iterator[tuple[str, ast.expr, bool]]:
        pairs: list[tuple[ast.expr | None, ast.expr]] = []
        match node:
            case ast.Assign(targets=[ast.Subscript(value=target, slice=key)]) if _dotted(target) == "os.environ":
                pairs = [(key, node.value)]
            case ast.Call(args=[key, value]) if _dotted(node.func) in ("os.environ.setdefault", "os.putenv"):
                pairs = [(key, value)]
            case ast.Call(args=[ast.Dict(keys=keys, values=values)]) if _dotted(node.func) == "os.environ.update":
                pairs = list(zip(keys, values, strict=True))
        for written, value in pairs:
            if isinstance(written, ast.Constant):
                yield str(written.value), value, conditional
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case) or isinstance(node, ast.Expr):
                yield from self._environment_writes(
                    child, conditional or (isinstance(node, _BRANCHES) and not _is_main_guard(node))
                )

    def _value(self, node: ast.expr | None, depth: int = 0) -> Any:
        """Literals, and names that are bound to one just once."""
        self._evaluated += 1 + len(str(node.value)) if isinstance(node, ast.Constant) else 1
        check_expansion(self._evaluated)

        def inner(child: ast.expr | None) -> Any:
            return self._value(child, depth + 1) if depth < _DEEPEST_VALUE else UNKNOWN

        match node:
            case ast.Constant(value=str() | int() | float() | None):
                return node.value
            case ast.Name(id=name) if len(self._bindings[name]) == 1:
                return inner(self._bindings[name][0])
            case ast.Dict(keys=keys, values=values) if all(keys):
                return {str(inner(key)): inner(value) for key, value in zip(keys, values, strict=True)}
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [inner(item) for item in items]
            case ast.JoinedStr(values=parts):
                return "".join(str(inner(part)) for part in parts)
            case ast.FormattedValue(format_spec=None):
                return inner(node.value)
            case ast.Call(args=[only]) if _dotted(node.func) in ("str", "KVTransferConfig.from_cli"):
                return str(inner(only))
            case ast.Call(args=[only]) if _dotted(node.func) == "json.dumps":
                return as_text(inner(only))
            case ast.Call(args=[]) if _dotted(node.func).endswith(("Config", "dict")) and all(
                each.arg for each in node.keywords
            ):
                return {each.arg: inner(each.value) for each in node.keywords}
        return UNKNOWN


def is_python(text: str, has_import: bool) -> bool:
    return (has_import or _may_matter(text)) and _parse(text) is not None


def _may_matter(text: str) -> bool:
    return builds_engine(text) or "os.environ" in text


def _parse(text: str) -> ast.Module | None:
    if len(text) > limits.PYTHON_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and isinstance(node.test, ast.Compare) and _dotted(node.test.left) == "__name__"


def _dotted(node: ast.expr) -> str:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(names)])
