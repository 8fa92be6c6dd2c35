"""An engine's connectors and ranks, as vLLM derives them from its flags."""

from enum import StrEnum
from functools import cached_property
from typing import Any

from msgspec import Struct

from kvdoctor.model import UNKNOWN, Component, Role, Setting
from kvdoctor.model.versions import within
from kvdoctor.products.models import uses_latent_attention
from kvdoctor.syntax.json_values import as_text, parse_json, parse_object

TRANSFER_FLAG = "kv-transfer-config"
MP_CONNECTOR = "LMCacheMPConnector"
IN_PROCESS_CONNECTOR = "LMCacheConnectorV1"
SIDE_CHANNEL_HOST, SIDE_CHANNEL_PORT = "VLLM_NIXL_SIDE_CHANNEL_HOST", "VLLM_NIXL_SIDE_CHANNEL_PORT"


class Mode(StrEnum):
    """How an engine uses LMCache. The two modes share almost no settings, metrics or log lines."""

    IN_PROCESS = "in-process"
    MP = "MP"
    NONE = "none"
    UNKNOWN = "unknown"


class Connector(Struct, frozen=True):
    name: str
    setting: Setting
    fields: dict[str, Any]

    @property
    def extra(self) -> dict[str, Any]:
        extra = self.fields.get("kv_connector_extra_config")
        return extra if isinstance(extra, dict) else {}

    def option(self, key: str) -> Setting | None:
        """An entry of kv_connector_extra_config."""
        if key not in self.extra:
            return None
        return Setting(key, as_text(self.extra[key]), self.setting.origin, inputs=self.setting.inputs)


class EngineSettings:
    def __init__(self, component: Component) -> None:
        self.component = component

    @cached_property
    def transfer_setting(self) -> Setting | None:
        """`--kv-transfer-config`, with any `--kv-transfer-config.field` flags folded in."""
        dotted = [flag for flag in self.component.flags if flag.name.startswith(f"{TRANSFER_FLAG}.")]
        whole = self.component.declared_flag(TRANSFER_FLAG)
        if not dotted:
            return whole if whole and whole.value != UNKNOWN else self.component.flag(TRANSFER_FLAG)
        fields = (parse_object(whole.value) if whole else None) or {}
        for flag in dotted:
            field, _, key = flag.name.removeprefix(f"{TRANSFER_FLAG}.").partition(".")
            table = fields.setdefault(field, {}) if key else fields
            if isinstance(table, dict):
                table[key or field] = _json_or_text(flag.value)
        return Setting(TRANSFER_FLAG, as_text(fields), dotted[0].origin, f"--{TRANSFER_FLAG}")

    @cached_property
    def transfer(self) -> dict[str, Any] | None:
        """The parsed `--kv-transfer-config`: empty when there is none, None when it cannot be told."""
        if self.transfer_setting:
            return parse_object(self.transfer_setting.value)
        return {} if self.component.flags_complete else None

    @cached_property
    def connectors(self) -> list[Connector]:
        """MultiConnector is flattened. `--kv-offloading-size` overwrites the connector that was asked for."""
        size = self.component.flag("kv-offloading-size")
        if size and size.value != "None":
            return [Connector(self._offloading_connector(), size, self.transfer or {})]
        if self.transfer and self.transfer_setting:
            return _flatten(self.transfer, self.transfer_setting)
        dynamo = self.component.flag("connector")
        if dynamo and dynamo.value == "lmcache":
            return [Connector(IN_PROCESS_CONNECTOR, dynamo, {})]
        logged = self.component.reported_flags.get("kv-connector")
        return [Connector(logged.value, logged, {})] if logged else []

    def connector(self, name_start: str) -> Connector | None:
        return next((connector for connector in self.connectors if connector.name.startswith(name_start)), None)

    def has_role(self, kv_role: str) -> bool:
        return any(connector.fields.get("kv_role") == kv_role for connector in self.connectors)

    @cached_property
    def mode(self) -> Mode:
        component = self.component
        if self.connector(MP_CONNECTOR):
            return Mode.MP
        if self.connector("LMCacheConnector"):
            return Mode.IN_PROCESS
        if switch := component.flag("enable-lmcache"):
            return _sglang_mode(component) if switch.enabled else Mode.NONE
        if self.transfer is not None and not any(UNKNOWN in connector.name for connector in self.connectors):
            return Mode.NONE
        if component.role is Role.ENGINE and (component.reported_config or component.config is not None):
            return Mode.IN_PROCESS
        return Mode.UNKNOWN

    @property
    def may_read_lmcache_config(self) -> bool:
        return self.component.role is Role.ENGINE and self.mode in (Mode.IN_PROCESS, Mode.UNKNOWN)

    @cached_property
    def world_size(self) -> int | None:
        """The workers of one model copy."""
        if reported := self.component.reported_flags.get("world-size"):
            return reported.integer
        tensor = self.component.integer_flag("tensor-parallel-size", 1)
        pipeline = self.component.integer_flag("pipeline-parallel-size", 1)
        return tensor * pipeline if tensor and pipeline else None

    @cached_property
    def local_copies(self) -> int:
        """The data-parallel copies of the model in this container."""
        component = self.component
        if component.flag("data-parallel-rank") or component.switched_on("enable-dp-attention"):
            return 1
        return component.integer_flag("data-parallel-size-local") or component.integer_flag("data-parallel-size") or 1

    @cached_property
    def local_workers(self) -> int | None:
        """The worker processes in this container: fewer than the world size when the model spans nodes."""
        if not self.world_size:
            return None
        nodes = self.component.integer_flag("nnodes") or self.component.nodes or 1
        workers = max(1, self.world_size * self.local_copies // nodes)
        return min(workers, self.component.container.gpus or workers)

    @cached_property
    def latent_attention(self) -> bool | None:
        """Whether the model uses MLA."""
        if reported := self.component.reported_flags.get("use-mla"):
            return reported.enabled
        disabled = self.component.variable("VLLM_MLA_DISABLE")
        if disabled and disabled.enabled:
            return False
        names = (self.component.flag("model"), self.component.flag("served-model-name"))
        verdicts = (uses_latent_attention(name.value) for name in names if name)
        return next((verdict for verdict in verdicts if verdict is not None), None)

    @cached_property
    def block_size(self) -> Setting | None:
        """A hybrid model's block is raised after the flags are read."""
        for event in self.component.logged("hybrid-block-size"):
            return Setting("attention block size", event.fields["tokens"], event.origin)
        return self.component.flag("block-size") or self._block_size_from_log()

    def _block_size_from_log(self) -> Setting | None:
        """The V0 engine logs its blocks, and how many requests of the longest length they hold."""
        blocks = self.component.integer_flag("num-gpu-blocks")
        for event in self.component.logged("context-length") if blocks else ():
            tokens = int(event.fields["tokens"].replace(",", "")) * float(event.fields.get("times") or 0)
            if blocks and tokens >= blocks:
                return Setting("block size", str(round(tokens / blocks)), event.origin)
        return None

    def _offloading_connector(self) -> str:
        backend = self.component.flag("kv-offloading-backend")
        if not backend or backend.value == "native":
            return "OffloadingConnector"
        uses_mp = within(self.component.version("vllm"), "0.23")
        if backend.value != "lmcache" or uses_mp is None:
            return UNKNOWN
        return MP_CONNECTOR if uses_mp else IN_PROCESS_CONNECTOR


def _sglang_mode(component: Component) -> Mode:
    """From SGLang 0.5.13, --enable-lmcache makes it a client of the MP server."""
    is_client = within(component.version("sglang"), "0.5.13")
    if is_client is None:
        named = any(entry.name == "mp_host" for entry in component.config or [])
        is_client = bool(named or component.variable("LMCACHE_MP_HOST") or component.flag("lmcache-config-file"))
    return Mode.MP if is_client else Mode.IN_PROCESS


def _flatten(fields: dict[str, Any], setting: Setting) -> list[Connector]:
    name = fields.get("kv_connector")
    if not isinstance(name, str):
        return []
    connector = Connector(name, setting, fields)
    children = connector.extra.get("connectors")
    if not isinstance(children, list):
        return [connector]
    return [found for child in children if isinstance(child, dict) for found in _flatten(child, setting)]


def _json_or_text(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text
