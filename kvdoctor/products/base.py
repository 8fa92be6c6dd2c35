"""What a product tells kvdoctor of itself. Each folder here declares its own in product.py."""

from collections.abc import Callable, Mapping
from enum import StrEnum

from msgspec import Struct

from kvdoctor.model import Component, Role, Scrape
from kvdoctor.products.meanings import Meaning
from kvdoctor.syntax.tree import Node

EVERYWHERE = "0.0.0.0"
HEALTH_WAIT = "health:unanswered_seconds"
"""The series that says how long a health route that waits for output was waited for in vain."""


class Protocol(StrEnum):
    HTTP = "HTTP"
    MP = "LMCache MP (ZMQ)"
    LEGACY = "lm://"
    REDIS = "Redis"
    CONTROLLER = "LMCache controller"
    HYPERPOD = "sagemaker-hyperpod"
    OTHER = "other"


class Socket(Struct, frozen=True):
    protocol: Protocol
    port_flag: str
    default_port: int | None
    host_flag: str = "host"
    default_host: str = EVERYWHERE


class Program(Struct, frozen=True, eq=False):
    """One kind of process."""

    name: str
    role: Role
    commands: tuple[str, ...] = ()
    """The executable or Python module, with its subcommand."""
    positionals: tuple[str, ...] = ()
    short_forms: Mapping[str, str] = {}
    takes_directives: bool = False
    """Whether every word up to the next flag is part of the value, as in `--save 60 1`."""
    image: str = ""
    """A pattern for the last path segment of the images whose entry point it is."""
    sockets: Callable[[Component], list[Socket]] | None = None
    routes: tuple[tuple[str, ...], ...] = ()
    """What to ask of a live one, all of it read-only. Within a tuple, the first route that answers is enough."""
    health_route: str = ""
    """A route that answers 500 or 503 once it is dead."""
    health_waits: bool = False
    """Whether that route answers only at the engine's next output, and with 503 while it starts or stops too."""


class Page(Struct, frozen=True):
    """A page of metrics, known by the start of a series' name."""

    prefix: str
    name: str
    program: Program


class Feature(Struct, frozen=True):
    """A part of a product that a setting switches on."""

    title: str
    code: str
    """A pattern for the dotted names of its modules."""
    settings: tuple[str, ...]
    """`--flag`, `--flag=pattern`, `connector=pattern`, a VARIABLE or an LMCache key. Any of them switches it on."""
    usual: bool = False
    """Whether nearly everyone runs it, so that an error in it more likely comes from what it is combined with."""
    words: str = ""
    """A pattern for what an error message calls it, wherever that was raised."""


class Product(Struct, frozen=True, kw_only=True, eq=False):
    title: str
    programs: tuple[Program, ...]
    pages: tuple[Page, ...] = ()
    """The first that matches says whose page it is."""
    series: Mapping[Meaning, tuple[str, ...]] = {}
    """The names under which its releases export each meaning, the newest first."""
    features: tuple[Feature, ...] = ()
    read_page: Callable[[Scrape, Component], None] | None = None
    """Adds what a page says beyond its numbers."""
    read_reply: Callable[[Node, Component, float | None], bool] | None = None
    """Fills a blank component from a JSON reply read at some time, or returns False if it is not one of its own."""


class FailureCounter(Struct, frozen=True):
    series: str
    what: str
    """Follows the count in a sentence."""
    fix: str
    attempts: str = ""
    """The counter that it is compared with, if not that of requests."""
    labels: Mapping[str, str] = {}


class Engine(Product, frozen=True, kw_only=True):
    """Serves a model from a KV cache."""

    running_limit_flag: str
    """The flag that bounds how many requests run at once."""
    more_kv_room: Callable[[Component], str]
    """Advice for when its KV cache is too small."""
    memory_share_flag: str = ""
    """The flag for the share of each GPU that the weights and the KV cache may take."""
    session_affinity: str = "Put a router in front that keeps each session on one rank."
    """Advice for when its data-parallel ranks take turns at one conversation."""
    advice_words: Mapping[str, str] = {}
    """Its own word for each of vLLM's, in which advice that suits any engine is written."""
    transfer_failures: tuple[FailureCounter, ...] = ()
    """Between prefill and decode."""
    store_failures: tuple[FailureCounter, ...] = ()
    """Of its own connectors to stores and lower tiers."""


class Store(Product, frozen=True, kw_only=True):
    """Keeps KV data for engines."""

    schemes: tuple[str, ...]
    """Of the URLs that name it."""
    general_purpose: bool = False
    """Whether a deployment may run it for something other than a KV cache."""


class Router(Product, frozen=True, kw_only=True):
    """Spreads requests over engines."""

    policy_flag: str
    """The flag that chooses how."""
