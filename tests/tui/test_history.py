"""What the screen keeps of the past: earlier events, a log, and a stopped server's settings."""

import time

from msgspec.structs import replace

from kvdoctor.model import Origin, Outcome, Role, Setting
from tests.support import CAPTURES
from tests.tui.driving import LARGE, ScriptedFeed, feed_of, opened
from tests.tui.readings import component, engine, reading

START = (CAPTURES / "vllm-0.32.0/lmcache-mp-round-trip/vllm.log").read_text()
LINE = "(APIServer pid=28072) {} 12-25 05:40:00 [{}] {}\n"


async def test_the_timeline_starts_with_what_the_log_shows(tmp_path):
    (tmp_path / "vllm.log").write_text(
        START + LINE.format("ERROR", "core.py:1", "EngineCore encountered a fatal error.")
    )
    async with opened(feed_of("vllm.log"), LARGE) as terminal:
        await terminal.press("5")
        await terminal.shows("05:40:00 ✗ crashed vllm.log The process died.")
        await terminal.shows("It became ready.")


async def test_a_log_is_followed_without_its_banner_settings_prompts_or_secrets(tmp_path):
    log, password = tmp_path / "vllm.log", "correct-horse-battery"
    head = START.splitlines(keepends=True)
    log.write_text("".join(head[:24]).replace("'host':", f"'api_key': ['{password}'], 'host':") + "".join(head[78:92]))
    async with opened(feed_of(follow_logs=("vllm.log",)), (200, 90)) as terminal:
        await terminal.press("3", "o")
        await terminal.shows("Resolved architecture")
        with log.open("a") as file:
            file.write(LINE.format("INFO", "logger.py:1", "Received request r1: prompt: 'My diagnosis\nis private'"))
            file.write(LINE.format("WARNING", "auth.py:1", f"{password} was refused at {time.time():.0f}"))
        await terminal.shows("was refused at")
        shown = terminal.words()
        for hidden in ("▄", "|_____|", "non-default args", "speculative_config", "diagnosis", "private", password):
            assert hidden not in shown


async def test_a_component_without_a_log_says_how_to_add_one():
    async with opened(ScriptedFeed(reading([engine("a")]))) as terminal:
        await terminal.press("2", "o")
        await terminal.shows("No log of it can be followed")


async def test_a_stopped_servers_last_settings_are_kept():
    flags = {"maxmemory-policy": Setting("maxmemory-policy", "noeviction", Origin("redis"))}
    alive = component("redis", Role.STORE, {"redis:used_memory": 1}, program="redis", reported_flags=flags)
    dead = component("redis", Role.STORE, outcome=Outcome.REFUSED)
    async with opened(ScriptedFeed(reading([alive]), reading([dead]), reading([dead])), LARGE) as terminal:
        await terminal.press("3")
        await terminal.shows("as last known at")
        assert "noeviction" in terminal.words()

        await terminal.read_again(reading([replace(alive, reported_flags={})]))
        assert "noeviction" not in terminal.words()

        await terminal.read_again(reading([alive]))
        await terminal.read_again(reading([engine("other")]))
        await terminal.shows("no longer there")
        assert "noeviction" in terminal.words()
