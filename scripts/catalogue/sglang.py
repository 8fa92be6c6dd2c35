"""What a release of SGLang accepts and exports."""

import ast
import re
from collections.abc import Iterator

from catalogue import flags
from catalogue.flags import Declared
from catalogue.sources import Code, Facts, Sources, keywords, members

FIRST_RELEASE = (0, 5, 1)
_ARGUMENTS = "sglang.srt.server_args"


def _from_fields(sources: Sources, code: Code) -> Iterator[Declared]:
    """Fields annotated `A[int, "help"]` or `A[int, Arg(...)]`."""
    for node in ast.walk(code.node):
        match node:
            case ast.AnnAssign(annotation=ast.Subscript(value=ast.Name(id="A"), slice=ast.Tuple(elts=[kind, *notes]))):
                calls = [note for note in notes if isinstance(note, ast.Call) and ast.unparse(note.func) == "Arg"]
                options = keywords(calls[0]) if calls else {}
                if "no_cli" in options:
                    continue
                declared = flags.from_field(sources, code.at(node), "switch")
                named = {
                    name: sources.evaluate(code.at(options[name])) for name in options.keys() & {"cli_name", "aliases"}
                }
                spellings = [named.get("cli_name") or declared.spellings[0], *named.get("aliases", ())]
                declared = declared._replace(spellings=spellings, kind=flags.kind_of(ast.unparse(kind), "switch"))
                if "fallback" in options:
                    options["default"] = options["fallback"]
                yield _refused(sources, code, options) or flags.with_options(sources, code.module, options, declared)


def _refused(sources: Sources, code: Code, options: dict[str, ast.expr]) -> Declared | None:
    """A flag with no spellings where its action only raises an error."""
    if "action" not in options or ast.unparse(options["action"]) != "DeprecatedAction":
        return None
    call = members(sources.resolve(code.at(options["action"])).node)["__call__"]
    always = any(isinstance(statement, ast.Raise) for statement in ast.iter_child_nodes(call))
    given = "error_message" in options or "error_message" in ast.unparse(options.get("action_kwargs", ast.Pass()))
    return Declared([], "", None) if always or given else None


def _declared_flags(sources: Sources) -> Iterator[Declared]:
    code = sources.code(_ARGUMENTS)
    for module in sources.matching(r"\w: A\[", r"sglang\.srt\.(server_args|(arg_groups|configs)\..*)"):
        yield from _from_fields(sources, module)
    for call in flags.argument_calls(code):
        yield _refused(sources, code, keywords(call)) or flags.from_call(sources, _ARGUMENTS, call)
    # `sglang serve` takes these off the command line before the parser sees it.
    for name in sorted(sources.find_all(r'arg [=!]= "(--[a-z-]+)"', r"sglang\.cli\.serve")):
        yield Declared([name], "text", None)


def _successors(sources: Sources) -> dict[str, list[str]]:
    """For each flag that is refused with advice, the flags that the advice names."""
    code = sources.code(_ARGUMENTS)
    table = members(code.node).get("REMOVED_FLAGS")
    advice = sources.evaluate(code.at(table)) if table else {}
    return {
        flag.removeprefix("--"): re.findall(r"--[a-z][\w-]*(?: (?!instead|and)[<\w>]+)?", text.partition(" instead")[0])
        for flag, text in advice.items()
    }


def facts(sources: Sources) -> Facts:
    return {
        "flags": flags.flag_table(declared for declared in _declared_flags(sources) if declared.spellings),
        "successors": _successors(sources),
        "variables": dict.fromkeys(sources.find_all(r"SGL(?:ANG)?_[A-Z0-9_]*[A-Z0-9]", r"sglang\.srt\..*")),
        "series": dict.fromkeys(sources.find_all(r'"(sglang:[a-z]\w+?)(?:_total)?"', r"sglang\.srt\..*")),
    }
