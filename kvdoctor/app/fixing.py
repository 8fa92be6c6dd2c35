"""The options of a command, as remedies take them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.remedies.options import FixOptions, Observe


def fix_options(options: Options) -> FixOptions:
    others = options.host or options.follow_logs or options.agents or options.prometheus
    return FixOptions(
        paths=options.paths,
        urls=options.urls,
        cluster=options.cluster,
        names_cluster=options.names_cluster,
        names_sources=bool(options.paths or options.urls or options.names_cluster or others),
        access=options.access,
        rules=options.rules,
        assumptions=options.assumptions,
        host_roots=options.host_roots,
        open_live_sources=partial(_observing, replace(options, paths=())),
    )


@contextmanager
def _observing(options: Options) -> Iterator[Observe]:
    with Observer(open_sources(options), options) as observer:
        yield observer.observe
