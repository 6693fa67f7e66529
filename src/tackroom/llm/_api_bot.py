"""What a session does for a bot on an agent, done for a bot on an API: its tools, and the care over its verdict."""

import logging
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from pydantic_ai import ModelRetry, RunContext
from pydantic_ai import messages as m
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from .._errors import ToolError
from .._options import TOOL_SERVER, McpServer, Options
from .._tools.output import OutputType, WholeAnswer
from ._denials import Denials

T = TypeVar("T")
log = logging.getLogger("tackroom")

#: Seconds for an MCP server to start. Pydantic AI's 5 are too few for one that `npx` or `uvx` has to fetch.
MCP_START = 60


def toolsets(options: Options, denials: Denials) -> list[AbstractToolset[None]]:
    """The caller's functions and MCP servers, without the tools that are denied."""

    def allowed(toolset: AbstractToolset[None], server: str, disabled: list[str]) -> AbstractToolset[None]:
        return toolset.filtered(
            lambda _, tool: (
                not (denials.of_calling(server, tool.name) or any(fnmatchcase(tool.name, d) for d in disabled))
            )
        )

    made = [allowed(_Discreet(FunctionToolset(options.tools)), TOOL_SERVER, [])] if options.tools else []
    for name, server in options.mcp_servers.items():
        toolset = allowed(_connected(server, options), name, server.disabled_tools)
        made.append(toolset.prefixed(name) if len(options.mcp_servers) > 1 else toolset)
    return made


def _connected(server: McpServer, options: Options) -> AbstractToolset[None]:
    from fastmcp.client.transports import SSETransport, StdioTransport, StreamableHttpTransport
    from pydantic_ai.mcp import MCPToolset

    transport: Any
    if server.url:
        transport = (SSETransport if server.sse else StreamableHttpTransport)(server.url, headers=server.headers)
    else:
        transport = StdioTransport(server.command or "", server.args, server.env, str(options.cwd), keep_alive=False)
    limit: dict[str, Any] = {"read_timeout": server.timeout} if server.timeout else {}
    return MCPToolset(transport, init_timeout=MCP_START, **limit)


class _Discreet(WrapperToolset[None]):
    """Tells the model of an exception only what was written for it. Any other text may hold a password."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[None], tool: ToolsetTool[None]
    ) -> Any:
        try:
            return await super().call_tool(name, tool_args, ctx, tool)
        except (ModelRetry, ToolFailed):
            raise
        except ToolError as error:
            raise ToolFailed(str(error)) from None
        except Exception as error:
            log.error("the tool %s raised", name, exc_info=error)
            raise ToolFailed(f"The tool failed with {type(error).__name__}.") from None


def one_whole_answer(context: RunContext[None], output: T) -> T:
    """Pydantic AI would take the first of two answers that differ, or one that a sentence only quotes in a fence."""
    response = next(each for each in reversed(context.messages) if isinstance(each, m.ModelResponse))
    answers = [call.args_as_dict() for call in response.tool_calls if call.tool_name == context.tool_name]
    if any(answer != answers[0] for answer in answers):
        raise ModelRetry("You gave different answers. Give only the one that you mean.")
    if not answers:
        try:
            OutputType(WholeAnswer(Any)).parse(response.text or "")
        except ValueError as error:
            raise ModelRetry(str(error)) from None
    return output
