import math

import pytest

from kvdoctor.products.catalogue.flags import CommandLine
from kvdoctor.products.lmcache import catalog

SERVER, COORDINATOR = CommandLine("lmcache", "server_flags"), CommandLine("lmcache", "coordinator_flags")


@pytest.mark.parametrize(("version", "count"), [((0, 3, 15), 84), ((0, 4, 7), 103), ((0, 5, 7), 106)])
def test_each_release_has_its_own_keys(version, count):
    assert len(catalog.config_keys(version)) == count


def test_a_changed_default_follows_the_release_and_keeps_the_keys_range():
    before = catalog.config_keys((0, 3, 10))["save_unfull_chunk"]
    after = catalog.config_keys((0, 3, 11))["save_unfull_chunk"]
    assert before == catalog.Key("save_unfull_chunk", "bool", True, catalog.OLDEST, None)
    assert after == catalog.Key("save_unfull_chunk", "bool", False, catalog.OLDEST, None)


def test_an_infinite_default_is_a_float():
    assert catalog.config_keys((0, 5, 7))["pd_allocation_timeout_sec"].default == math.inf


@pytest.mark.parametrize(
    ("version", "release"),
    [
        ((0, 3, 8), (0, 3, 7)),
        ((0, 4, 0), (0, 3, 15)),
        ((0, 5), (0, 5, 0)),
        ((0, 4, 7, 1), (0, 4, 7)),
        ((99, 0, 0), catalog.NEWEST),
        ((0, 1, 0), catalog.OLDEST),
    ],
)
def test_an_unpublished_version_counts_as_the_nearest_release(version, release):
    assert catalog.config_keys(version) == catalog.config_keys(release)
    assert SERVER.defaults(version) == SERVER.defaults(release)


def test_an_unknown_version_has_every_name_and_the_newest_defaults():
    keys = catalog.config_keys(None)
    assert keys["weka_path"].until == (0, 3, 11)
    assert "weka_path" not in catalog.config_keys((0, 3, 12))
    assert keys["save_unfull_chunk"].default is False
    assert SERVER.defaults(None)["http-host"] == "127.0.0.1"


def test_aliases_are_mapped_or_dead():
    assert catalog.mapped_aliases((0, 4, 7))["external_backends"] == "storage_plugins"
    assert catalog.dead_aliases((0, 4, 7))["controller_url"] == "controller_pull_url"
    assert "controller_url" not in catalog.dead_aliases((0, 3, 6))
    assert "nixl_buffer_size" not in catalog.dead_aliases(None)


@pytest.mark.parametrize(
    ("name", "version", "is_read"),
    [
        ("LMCACHE_CONFIG_FILE", None, True),
        ("LMCACHE_CHUNK_SIZE", None, False),
        ("LMCACHE_USE_EXPERIMENTAL", (0, 3, 11), True),
        ("LMCACHE_USE_EXPERIMENTAL", (0, 3, 12), False),
        ("LMCACHE_EC_LOCAL_DISK", (0, 4, 5), True),
        ("LMCACHE_EC_LOCAL_DISK", (0, 4, 4), False),
        ("LMCACHE_EC_LOCAL_DISC", None, False),
        ("LMCACHE_EC_", None, False),
        ("LMCACHE_CONTROLLER_HEALTH_CHECK_INTERVAL", (0, 4, 7), True),
        ("LMCACHE_CONTROLLER_URL", None, False),
        ("LMCACHE_MP_COORDINATOR_PORT", (0, 5, 3), True),
        ("LMCACHE_MP_COORDINATOR_PORT", (0, 5, 4), False),
    ],
)
def test_variables_outside_the_table(name, version, is_read):
    assert catalog.is_other_variable(name, version) is is_read


def test_flags_and_connector_keys_follow_the_release():
    assert SERVER.defaults((0, 4, 2))["http-port"] == 8000
    assert SERVER.defaults((0, 4, 3))["http-port"] == 8080
    assert COORDINATOR.defaults((0, 4, 7))["port"] == 9300
    assert not COORDINATOR.defaults((0, 4, 6))
    assert {"host", "use_vmm_api", "lazy_offload_horizon_steps"} <= catalog.connector_keys((0, 5, 7))
    assert "use_vmm_api" not in catalog.connector_keys((0, 5, 4))
