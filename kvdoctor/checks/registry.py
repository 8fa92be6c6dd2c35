"""Finding the checks."""

import importlib
import pkgutil
from functools import cache

import kvdoctor.checks
from kvdoctor.checks.base import Check
from kvdoctor.checks.plugins import load_plugins
from kvdoctor.model import Gap


@cache
def coded_checks() -> dict[str, Check]:
    """The checks declared in this package's modules."""
    names = [module.name for module in pkgutil.walk_packages(kvdoctor.checks.__path__, "kvdoctor.checks.")]
    # Findings of equal urgency keep this order, so it must not depend on the folder that a module is in.
    modules = map(importlib.import_module, sorted(names, key=lambda name: name.rpartition(".")[2]))
    return {value.id: value for module in modules for value in vars(module).values() if isinstance(value, Check)}


@cache
def plugin_checks() -> tuple[dict[str, Check], list[Gap]]:
    return load_plugins(taken=coded_checks())


@cache
def all_checks(site_files: tuple[str, ...] = ()) -> dict[str, Check]:
    """Also those that the log signatures declare, which cost time to load."""
    from kvdoctor.products.signatures import known_signatures

    declared = {entry.id: Check(**entry.arguments()) for entry in known_signatures(site_files).checks}
    return plugin_checks()[0] | declared | coded_checks()
