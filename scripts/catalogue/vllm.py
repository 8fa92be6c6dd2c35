"""What a release of vLLM accepts and exports."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from catalogue import flags
from catalogue.flags import Declared
from catalogue.sources import Code, ExtractionError, Facts, Sources, keywords, members

FIRST_RELEASE = (0, 9, 0)
_PARSERS = r"vllm\.(engine\.arg_utils|entrypoints\.(.*\.cli_args|cli\.serve))"
_CONFIG = r"vllm\.config(\..*)?"
_SERVING = r"vllm\.(?!benchmarks|model_executor\.models|third_party).*"


def entry_modules(sources: Sources) -> list[str]:
    """The modules that serve a model when run with `python -m`."""
    candidates = sources.modules(r"vllm\.entrypoints\.(.*\.)?(api_server(\.entry)?|grpc_server)")
    return [module for module in candidates if '__name__ == "__main__"' in sources.text(module)]


def _declared_flags(sources: Sources, module: str) -> Iterator[Declared]:
    """Most are written `add_argument("--x", **cache_kwargs["x"])`, after `cache_kwargs = get_kwargs(CacheConfig)`."""
    code = sources.code(module)
    tables = {
        table: sources.fields(sources.resolve(code.at(ast.Name(owner))))
        for table, owner in re.findall(r"(\w+) = get_kwargs\(([A-Z]\w+)\)", sources.text(module))
    }
    for call in flags.argument_calls(code):
        declared = flags.from_call(sources, module, call)
        spread = " ".join(ast.unparse(keyword.value) for keyword in call.keywords if not keyword.arg)
        if (found := re.search(r"(\w+)\['(\w+)'\]", spread)) and found[1] in tables:
            field = flags.from_field(sources, tables[found[1]][found[2]], "toggle")
            field = field._replace(spellings=declared.spellings, dest="")
            declared = flags.with_options(sources, module, keywords(call), field)
            if "'default': " in spread:
                declared = declared._replace(default=None if "'default': None" in spread else flags.COMPUTED)
        elif spread:
            # A toggle accepts the most spellings, so nothing that works is refused.
            declared = declared._replace(kind="toggle", default=flags.COMPUTED)
        yield declared
    for loop in ast.walk(code.node):
        if isinstance(loop, ast.For) and "add_argument" in ast.unparse(loop):
            for name in re.findall(r"'(--[a-z][\w-]+)'", ast.unparse(loop.iter)):
                yield Declared([name], "text", flags.COMPUTED)
    if frontend := members(code.node).get("FrontendArgs"):
        yield from (flags.from_field(sources, field, "toggle") for field in sources.fields(code.at(frontend)).values())


def _block_size(sources: Sources) -> Any:
    """The flag defaults to None, which the cache's config, or earlier the CUDA platform, turns into a number."""
    pattern = r"(?:DEFAULT_BLOCK_SIZE: [^=]+|block_size is None:\s+cache_config\.block_size )= (\d+)"
    sizes = sources.find_all(pattern, rf"{_CONFIG}|vllm\.platforms\.cuda")
    if len(sizes) != 1:
        raise ExtractionError(f"cannot tell the default block size from {sorted(sizes)}")
    return int(sizes.pop())


def connector_modules(sources: Sources) -> dict[str, str]:
    factory = sources.code("vllm.distributed.kv_transfer.kv_connector.factory")
    return {
        sources.evaluate(factory.at(node.args[0])): sources.evaluate(factory.at(node.args[1]))
        for node in ast.walk(factory.node)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "KVConnectorFactory.register_connector"
    }


def _series(sources: Sources) -> set[str]:
    """Without `_total`, and less those that are exported only with --show-hidden-metrics-for-version."""
    pattern = r'"(vllm:[a-z]\w+)"'
    hidden = {
        name
        for code in sources.matching("show_hidden_metrics", r"vllm\.v1\.metrics\..*")
        for node in ast.walk(code.node)
        if isinstance(node, ast.If) and ast.unparse(node.test) == "self.show_hidden_metrics"
        for name in re.findall(pattern.replace('"', "'"), ast.unparse(node))
    }
    return {name.removesuffix("_total") for name in sources.find_all(pattern, _SERVING) - hidden}


def _default(sources: Sources, field: Code) -> Any:
    return flags.from_field(sources, field, "toggle").default


def facts(sources: Sources) -> Facts:
    entries = entry_modules(sources)
    parsers = [*sources.modules(_PARSERS), *entries]
    table = flags.flag_table(declared for module in parsers for declared in _declared_flags(sources, module))
    table["block-size"] = ["int", _block_size(sources)]
    transfer = sources.fields(sources.definition("KVTransferConfig", _CONFIG))
    return {
        "entry_modules": dict.fromkeys(entries),
        "flags": table,
        "variables": dict.fromkeys(sources.find_all(r"""["'](VLLM_[A-Z0-9_]*[A-Z0-9])["']""")),
        "connectors": dict.fromkeys(connector_modules(sources)),
        "transfer_fields": {name: _default(sources, field) for name, field in transfer.items()},
        "series": dict.fromkeys(_series(sources)),
    }
