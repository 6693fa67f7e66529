"""MCP servers in another form, for an agent that would show or store their variables, or that lacks HTTP."""

import sys

import msgspec
from msgspec.structs import replace

from .._options import McpServer
from .._process.programs import which
from . import mcp_bridge, mcp_launcher
from .driver import Driver


def through_launcher(driver: Driver, name: str, server: McpServer, *flags: str) -> McpServer:
    """The same stdio server, with its command and variables in a private file."""
    if sys.platform == "win32":  # Python would find `npx.cmd` only by its full name.
        server = replace(server, command=which(server.command or "") or server.command)
    file = driver.write_file(f"mcp/{name.encode().hex()}.json", msgspec.json.encode(server))
    return replace(server, command=sys.executable, args=["-I", "-S", mcp_launcher.__file__, str(file), *flags], env={})


def through_bridge(driver: Driver, tools: McpServer) -> McpServer:
    """The server of the caller's tools as a stdio one, with its address and token in a private file."""
    file = driver.write_file("mcp-bridge.json", {"url": tools.url, "headers": tools.headers})
    return McpServer(sys.executable, ["-I", "-S", mcp_bridge.__file__, str(file)], timeout=tools.timeout)
