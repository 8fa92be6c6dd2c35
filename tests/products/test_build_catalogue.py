"""The scripts that build the catalogue, run on small wheels of their own."""

import importlib
import json
import zipfile
from pathlib import Path

import pytest

from kvdoctor.products.catalogue import Catalogue

CONNECTORS = "vllm/distributed/kv_transfer/kv_connector"
VLLM = {
    "vllm/config.py": """
raise SystemExit("must not be run")
class CacheConfig:
    DEFAULT_BLOCK_SIZE: ClassVar[int] = 16
    block_size: int = None
    swap_space: float = Field(default=2 * 2, ge=0)
    enable_prefix_caching: bool | None = pick()
class KVTransferConfig:
    kv_role: str = "kv_both"
""",
    "vllm/engine/arg_utils.py": """
from vllm.config import CacheConfig
def add_cli_args(parser):
    cache_kwargs = get_kwargs(CacheConfig)
    parser.add_argument("--block-size", **cache_kwargs["block_size"])
    parser.add_argument("--swap-space", "-s", **cache_kwargs["swap_space"])
    parser.add_argument("--enable-prefix-caching", **cache_kwargs["enable_prefix_caching"])
    for name in ("--looped",):
        parser.add_argument(name)
""",
    "vllm/v1/metrics/loggers.py": """
Counter("vllm:shown_total")
if self.show_hidden_metrics:
    Gauge("vllm:hidden")
""",
    "vllm/utils.py": "def helper(): ...\nif TYPE_CHECKING:\n    from vllm.config import Typed\n",
    f"{CONNECTORS}/factory.py": """
KVConnectorFactory.register_connector("LMCacheConnectorV1", "vllm.lmcache_connector", "C")
KVConnectorFactory.register_connector("LMCacheMPConnector", "vllm.lmcache_mp_connector", "C")
""",
    "vllm/lmcache_connector.py": "class C:\n    def __init__(self):\n        from lmcache.adapter import Adapter\n",
    "vllm/lmcache_mp_connector.py": """
from lmcache.adapter import Adapter
def create_adapter():
    return Adapter(url, timeout=1)
""",
}
LMCACHE = {
    "lmcache/v1/config.py": """
raise SystemExit("must not be run")
SIZE = 4 * 1024
_CONFIG_ALIASES = {"kept": "size", "lost": "size"}
_DEPRECATED_CONFIGS = {"kept": "a warning"}
_CONFIG_DEFINITIONS: dict = {"size": {"type": Optional[int], "default": SIZE}}
level = os.getenv("LMCACHE_LEVEL") or os.getenv("LMCACHE_SIZE")
""",
}
ADAPTER = "\nclass Adapter:\n    def __init__(self, url, timeout=0): ...\n"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("build_catalogue")


@pytest.fixture
def wheel(script, tmp_path):
    def write(package, files, requires=()):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.whl"
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(f"{package}.dist-info/METADATA", "".join(f"Requires-Dist: {each}\n" for each in requires))
            for name, text in files.items():
                archive.writestr(name, text)
        return script.Sources(package, path)

    return write


def test_vllm_is_read_without_running_it(script, wheel):
    facts = script.release_facts([wheel("vllm", VLLM)])
    assert facts["flags"] == {
        "block-size": ["int", 16],
        "swap-space": ["float", 4],
        "-s": ["float", None, "swap-space"],
        "enable-prefix-caching": ["toggle", "?"],
        "looped": ["text", "?"],
    }
    assert (set(facts["series"]), facts["transfer_fields"]) == ({"vllm:shown"}, {"kv_role": "kv_both"})


def test_sglang_flags_come_from_fields_and_calls_and_refused_ones_are_left_out(script, wheel):
    source = """
REMOVED_FLAGS = {"--old": "use --new <N> instead of --old"}
class DeprecatedAction:
    def __call__(self):
        raise ValueError
class ServerArgs:
    tp_size: A[int, Arg(aliases=["--tensor-parallel-size"])] = 1
    internal: A[int, Arg(no_cli=True)] = 0
    def add_cli_args(parser):
        parser.add_argument("--gone", action=DeprecatedAction)
        parser.add_argument("--fast", action="store_true")
"""
    facts = script.release_facts([wheel("sglang", {"sglang/srt/server_args.py": source})])
    assert facts["flags"] == {
        "tp-size": ["int", 1],
        "tensor-parallel-size": ["int", None, "tp-size"],
        "fast": ["switch", False],
    }
    assert facts["successors"] == {"old": ["--new <N>"]}


def test_lmcache_is_read_without_running_it(script, wheel):
    facts = script.release_facts([wheel("lmcache", LMCACHE)])
    assert facts["keys"] == {"size": ["int", 4096]}
    assert (facts["mapped_aliases"], facts["dead_aliases"]) == ({"kept": "size"}, {"lost": "size"})
    assert set(facts["variables"]) - script.lmcache.VLLM_VARIABLES == {"LMCACHE_LEVEL"}


def test_a_key_whose_default_cannot_be_evaluated_stops_the_build(script, wheel):
    files = {name: text.replace("4 * 1024", "measure()") for name, text in LMCACHE.items()}
    with pytest.raises(script.ExtractionError, match="measure"):
        script.release_facts([wheel("lmcache", files)])


@pytest.mark.parametrize(
    ("imports", "missing"),
    [
        ("from vllm.utils import helper", None),
        ("from vllm.utils import gone", ["vllm.utils.gone"]),
        ("from vllm.utils import Typed", ["vllm.utils.Typed"]),
        ("import vllm.moved", ["vllm.moved"]),
        ("from . import inner", ["vllm.moved"]),
        ("if TYPE_CHECKING:\n    import vllm.moved", None),
        ("def later():\n    import vllm.moved", None),
        ("try:\n    import vllm.moved\nexcept ImportError:\n    import vllm.utils", None),
        ("try:\n    import vllm.moved\nexcept ImportError:\n    import vllm.too", ["vllm.moved", "vllm.too"]),
        ("try:\n    import vllm.moved\nexcept ImportError:\n    raise RuntimeError", ["vllm.moved"]),
        ("try:\n    import vllm.moved\nexcept KeyError:\n    pass", ["vllm.moved"]),
    ],
)
def test_only_an_unguarded_import_breaks_a_pair(script, wheel, imports, missing):
    cache = wheel("lmcache", {"lmcache/adapter.py": imports + ADAPTER, "lmcache/inner.py": "import vllm.moved"})
    failed = script.pair_facts([wheel("vllm", VLLM)], {"1.0.0": [cache]})["failed_imports"]
    assert failed.get("LMCacheConnectorV1 1.0.0") == missing


@pytest.mark.parametrize(
    ("parameters", "breaks"),
    [("url, timeout=0", False), ("url, **more", False), ("url", True), ("a, b, timeout", True)],
)
def test_a_call_with_other_arguments_breaks_a_pair(script, wheel, parameters, breaks):
    cache = wheel("lmcache", {"lmcache/adapter.py": ADAPTER.replace("url, timeout=0", parameters)})
    failed = script.pair_facts([wheel("vllm", VLLM)], {"1.0.0": [cache]})["failed_imports"]
    assert failed.get("LMCacheMPConnector 1.0.0") == (["lmcache.adapter.Adapter()"] if breaks else None)


@pytest.mark.parametrize(
    ("engine", "cache", "conflicts"),
    [
        ("a>=1.45", "a<=1.40", True),
        ("a==5.3", "a>=5.4", True),
        ("a>1", "a<2", False),
        ("a!=6.31.*,!=6.32.0.*,>=5", "a>=6.31.1,<7", False),
        ("a>=2; extra == 'otel'", "a<1", False),
    ],
)
def test_requirements_conflict_only_when_no_version_meets_both(script, engine, cache, conflicts):
    assert bool(script.requirements.conflict([engine], [cache])) is conflicts


def test_only_differences_are_stored_and_each_release_reads_back(script):
    releases = {
        "1.0.0": {"flags": {"kept": 1, "back": None}},
        "1.1.0": {"flags": {"kept": 1}},
        "1.10.0": {"flags": {"kept": 2, "back": None}},
    }
    text = script.render(releases)
    assert ["kept", "1.0.0", "1.1.0", 1] in json.loads(text)["sections"]["flags"]
    read = Catalogue("vllm", text.encode())
    assert [read.section("flags", each) for each in read.releases] == [each["flags"] for each in releases.values()]
    assert read.releases_with("flags", "back") == [(1, 0, 0), (1, 10, 0)]
