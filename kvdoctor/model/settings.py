"""Values, and where they were set."""

from msgspec import Struct

from kvdoctor.model.units import parse_number

UNKNOWN = "\ufffc"
"""Stands in a value for each part that cannot be known, such as a Secret or a pod's IP address."""


class Evidence(Struct, frozen=True):
    source: str
    line: int | None
    text: str


class Origin(Struct, frozen=True, omit_defaults=True):
    """A file and line, an API object and field, or an address."""

    source: str
    line: int | None = None
    field: str = ""

    def shows(self, text: str) -> Evidence:
        return Evidence(self.source, self.line, text)

    def __str__(self) -> str:
        if self.line:
            return f"{self.source}:{self.line}"
        return f"{self.source} {self.field}".strip()


class Setting(Struct, frozen=True, omit_defaults=True):
    name: str
    value: str
    origin: Origin
    label: str = ""
    """What the user's own file calls it, when that is not `name`: `--chunk-size`, `lmcacheConfig.workerPorts`."""
    inputs: frozenset[str] = frozenset()
    """The variables of a script's caller that the value is computed from."""

    @property
    def known(self) -> bool:
        return UNKNOWN not in self.value

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def number(self) -> float | None:
        return parse_number(self.value)

    @property
    def integer(self) -> int | None:
        number = self.number
        return int(number) if number is not None and number.is_integer() else None

    @property
    def enabled(self) -> bool:
        return self.value.strip().lower() in ("true", "1")

    @property
    def evidence(self) -> Evidence:
        return self.origin.shows(f"{self.title}={self.value}")


class Amount(Struct, frozen=True):
    """A number of bytes, with the setting or reading that it comes from."""

    size: int
    setting: Setting
