"""The caller's MCP servers, for an agent that would show or store their variables."""

import sys

import msgspec
from msgspec.structs import replace

from .._options import McpServer
from .._process.programs import which
from . import mcp_launcher
from .driver import Driver


def through_launcher(driver: Driver, name: str, server: McpServer, *flags: str) -> McpServer:
    """The same stdio server, with its command and variables in a private file."""
    if sys.platform == "win32":  # Python would find `npx.cmd` only by its full name.
        server = replace(server, command=which(server.command or "") or server.command)
    file = driver.write_file(f"mcp/{name.encode().hex()}.json", msgspec.json.encode(server))
    return replace(server, command=sys.executable, args=["-I", "-S", mcp_launcher.__file__, str(file), *flags], env={})
