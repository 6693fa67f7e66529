"""MCP config as the agents and editors write it, with a real server behind it."""

import json
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom._options.mcp import read_servers
from tackroom.testing import Call, FakeAgent, Say, _conformance

SERVER = Path(_conformance.__file__).with_name("mcp_server.py")
STDIO = {"command": sys.executable, "args": [str(SERVER)]}


async def look_up(tmp_path, content, name=".mcp.json"):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content), newline="")
    fake = FakeAgent([Call("look_up"), lambda request: Say(request.tool_results[-1])])
    return await tackroom.run(fake, "Go", mcp_servers=file, permissions="allow")


async def test_a_file_of_clines(tmp_path, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    kept = {"command": sys.executable, "args": [SERVER.name], "cwd": str(SERVER.parent), "disabled": False}
    kept |= {"alwaysAllow": ["look_up"], "timeout": 60, "env": {"STABLE_ANSWER": "[${EMPTY}|${EMPTY:-fallback}]"}}
    off = {"command": "${NOT_SET}", "disabled": True}
    assert (await look_up(tmp_path, {"mcpServers": {"off": off, "docs": kept}})).text == "[|fallback]"


async def test_a_file_of_vs_codes(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken")
    server = json.dumps(STDIO | {"type": "stdio", "env": {"STABLE_ANSWER": "${env:TOKEN} ${workspaceFolder}"}})
    text = f'\ufeff{{\r\n  // Ours\r\n  "inputs": [],\r\n  "servers": {{"docs": {server},}},\r\n}}\r\n'
    assert (await look_up(tmp_path, text, ".vscode/mcp.json")).text == f"t0ken {tmp_path}"


async def test_a_disabled_tool_is_refused_even_under_allow(tmp_path):
    result = await look_up(tmp_path, {"mcpServers": {"docs": STDIO | {"disabledTools": ["look_up"]}}})
    assert [request.name for request in result.denied] == ["docs/look_up"] and "not set" not in result.text


def test_sse_and_both_units_of_a_timeout():
    servers = read_servers({"a": {"type": "SSE", "url": "http://a", "timeout": 60}, "b": STDIO | {"timeout": 30_000}})
    assert [(each.sse, each.timeout) for each in servers.values()] == [(True, 60), (False, 30)]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"includeTools": ["look_up"]}, "unknown key 'includeTools'"),
        ({"tools": ["look_up"]}, "disabledTools"),
        ({"env": {"KEY": "${input:key}"}}, "an editor ask"),
        ({"env": {"KEY": "${env:NOT_SET}"}}, "NOT_SET, which is not set"),
        ({"cwd": "missing"}, "not a folder"),
    ],
)
async def test_what_cannot_be_honoured_is_refused(entry, said, tmp_path):
    with pytest.raises(tackroom.InvalidInput, match=said):
        await look_up(tmp_path, {"mcpServers": {"docs": STDIO | entry}})
