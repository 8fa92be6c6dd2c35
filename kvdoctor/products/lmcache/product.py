"""LMCache's commands, ports and routes."""

from kvdoctor.model import UNKNOWN, Component, Role, Scrape
from kvdoctor.model.versions import within
from kvdoctor.products.base import EVERYWHERE, Page, Program, Protocol, Socket, Store
from kvdoctor.products.lmcache import series
from kvdoctor.products.lmcache.features import FEATURES
from kvdoctor.products.lmcache.replies import read_reply


def _mp_sockets(server: Component) -> list[Socket]:
    zmq = Socket(Protocol.MP, "port", 5555, default_host="localhost")
    if "lmcache.v1.multiprocess.server" in server.command:
        return [zmq]
    version = server.version("lmcache")
    host = {True: "127.0.0.1", False: EVERYWHERE, None: UNKNOWN}[within(version, "0.5.6")]
    return [zmq, Socket(Protocol.HTTP, "http-port", 8000 if within(version, last="0.4.2") else 8080, "http-host", host)]


def _name_worker_page(scrape: Scrape, component: Component) -> None:
    """Each of an engine's processes serves a page of its own."""
    if "lmcache" in component.pages:
        labels = next(samples for name, samples in scrape.series.items() if name.startswith("lmcache:"))[0].labels
        component.pages = {f"lmcache {labels.get('role', 'worker')} {labels.get('worker_id', '0')}": [scrape]}


IN_ENGINE = Program("lmcache", Role.ENGINE, routes=(("/conf",), ("/env",), ("/meta",), ("/inference_info",)))
MP_SERVER = Program(
    "lmcache",
    Role.MP_SERVER,
    ("lmcache server", "lmcache.v1.multiprocess.server", "lmcache.v1.multiprocess.http_server"),
    sockets=_mp_sockets,
    routes=(("/status", "/api/status"), ("/config", "/conf"), ("/quota",), ("/env",), ("/version",)),
)
COORDINATOR = Program(
    "lmcache",
    Role.COORDINATOR,
    ("lmcache coordinator", "lmcache.v1.mp_coordinator"),
    sockets=lambda _: [Socket(Protocol.HTTP, "port", 9300)],
    routes=(("/quota", "/l2/status"), ("/quota/config",)),
)
LEGACY_SERVER = Program(
    "lmcache_server",
    Role.LEGACY_SERVER,
    (
        "lmcache_server",
        "lmcache_experimental_server",
        "lmcache_v0_server",
        "lmcache.v1.server",
        "lmcache.experimental.server",
        "lmcache.server",
    ),
    ("host", "port", "device"),
    sockets=lambda _: [Socket(Protocol.LEGACY, "port", None)],
)
SERVER_ROLES = (MP_SERVER.role, LEGACY_SERVER.role, COORDINATOR.role)
CONTROLLER = Program("lmcache_controller", Role.ROUTER, ("lmcache_controller", "lmcache.v1.api_server"))
HYPERPOD_DAEMON = Program("ai-toolkit", Role.DAEMON, ("ai-toolkit",), image="ai-toolkit.*")
LMCACHE = Store(
    title="LMCache",
    programs=(IN_ENGINE, MP_SERVER, COORDINATOR, LEGACY_SERVER, CONTROLLER, HYPERPOD_DAEMON),
    pages=(
        Page("lmcache_coordinator_", "coordinator", COORDINATOR),
        Page("lmcache_mp", "mp", MP_SERVER),
        Page("lmcache:", "lmcache", IN_ENGINE),
    ),
    series=series.SERIES,
    features=FEATURES,
    read_page=_name_worker_page,
    read_reply=read_reply,
    schemes=("lm",),
)
