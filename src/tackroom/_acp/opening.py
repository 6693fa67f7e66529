"""The request that opens an ACP session: a new one, or one that is resumed or forked."""

from collections.abc import Callable, Mapping

from .._driver.driver import Json
from .._errors import Unsupported
from .._options import McpServer, Options
from . import wire

CONTINUING = ("session/load", "session/resume", "session/fork")


def opening(
    name: str, options: Options, servers: Mapping[str, McpServer], offers: wire.Offers, offered: Callable[[str], bool]
) -> tuple[str, Json]:
    """The method and its parameters. `offered` says whether the agent has a session capability."""
    takes = offers.mcp_capabilities or wire.McpTransports()
    for server in servers.values():
        if server.url and not (takes.sse if server.sse else takes.http):
            kind = "SSE" if server.sse else "HTTP"
            message = f"{name} takes no MCP server over {kind}, which `mcp_servers` needs."
            raise Unsupported(message, options=["mcp_servers"])
    params = {"cwd": str(options.cwd), "mcpServers": [server_entry(*each) for each in servers.items()]}
    if not (earlier := options.resume or options.fork):
        return "session/new", params
    params["sessionId"] = earlier
    option = "fork" if options.fork else "resume"
    # Unlike `session/load`, `session/resume` does not send the whole history again.
    if offered(option):
        return f"session/{option}", params
    if option == "resume" and offers.load_session:
        return "session/load", params
    raise Unsupported(f"{name} cannot {option} a session. Start a new one.", options=[option])


def server_entry(name: str, server: McpServer) -> Json:
    def pairs(values: dict[str, str]) -> list[Json]:
        return [{"name": key, "value": value} for key, value in values.items()]

    if server.url:
        return {
            "type": "sse" if server.sse else "http",
            "name": name,
            "url": server.url,
            "headers": pairs(server.headers),
        }
    return {"name": name, "command": server.command, "args": server.args, "env": pairs(server.env)}
