"""`kvdoctor mcp`, through the SDK's own client."""

import json
import socket
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.support import engine, run


def server(folder, *sources):
    return Client(StdioServerParameters(command=sys.executable, args=["-m", "kvdoctor", "mcp", *sources], cwd=folder))


async def text_of(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return result.is_error, result.content[0].text


async def test_the_tools_answer_from_the_named_sources_alone(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as store:
        remote = {"LMCACHE_REMOTE_URL": f"redis://:hunter22x@127.0.0.1:{store.getsockname()[1]}"}
        (tmp_path / "old.yaml").write_text(engine(env=remote))
        (tmp_path / "new.yaml").write_text(engine("other", env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "900"}))
        (tmp_path / "private.yaml").write_text(engine("private"))
        async with server(tmp_path, "old.yaml", "new.yaml") as client:
            tools = (await client.list_tools()).tools
            _, report = await text_of(client, "check")
            _, config = await text_of(client, "config")
            _, explained = await text_of(client, "explain", topic="cpu-cache-exceeds-memory-limit")
            _, compared = await text_of(client, "diff", before="old.yaml", after="new.yaml")
            _, account = await text_of(client, "timeline", since="2h")
            refused = await text_of(client, "diff", before="old.yaml", after="private.yaml")
            unknown = await text_of(client, "upgrade", to=["vllm=nine"])
        store.setblocking(False)
        with pytest.raises(BlockingIOError):
            store.accept()

    assert {"check", "config", "explain", "upgrade", "traffic", "diff"} <= {tool.name for tool in tools}
    assert all(tool.annotations.read_only_hint for tool in tools)
    assert json.loads(report)["findings"][0]["check"] == "cpu-cache-exceeds-memory-limit"
    assert "remote_url" in config and "hunter22x" not in config + report + compared
    assert "Why it matters" in explained and "\x1b" not in explained
    assert json.loads(compared)["new_findings"]
    assert json.loads(account)["incidents"] == []
    assert refused[0] and "must each be one of" in refused[1]
    assert unknown[0] and "is not a version" in unknown[1]


def test_standard_input_cannot_be_a_source():
    assert run("mcp", "-").exit_code == 2
