"""Copilot's own events, which it sends beside ACP's updates, as far as we read them."""

from msgspec import Struct

from ..._driver.driver import Json

VENDOR = "github.com/copilot"
NOTIFICATION = f"{VENDOR}/sessionEvent"
#: It sends only those that the client names.
EVENTS = (
    *("assistant.message_start", "assistant.message_delta", "assistant.reasoning_delta", "assistant.usage"),
    *("assistant.turn_retry", "model.call_failure", "session.error", "session.info", "session.warning"),
    *("session.mcp_servers_loaded", "subagent.started", "tool.execution_start"),
)


class _Message(Struct, rename="camel"):
    pass


class Event(_Message):
    """`agent_id` is set on a subagent's."""

    type: str
    data: Json = {}
    agent_id: str | None = None


class ModelCall(_Message):
    model: str | None = None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    finish_reason: str | None = None


class CallFailure(_Message):
    error_message: str | None = None
    retry_attempt: int | None = None
    status_code: int | None = None


class Remark(_Message):
    """An error, a warning or a piece of information."""

    message: str
    status_code: int | None = None


class Server(_Message):
    name: str
    status: str
    error: str | None = None


class Servers(_Message):
    servers: list[Server]


class Ending(_Message):
    exit_code: int | None = None


class CommandOutput(_Message):
    contents: list[Ending] = []


class SubagentStart(_Message):
    tool_call_id: str


class ToolStart(_Message):
    tool_call_id: str
    tool_name: str
    parent_tool_call_id: str | None = None
    mcp_server_name: str | None = None
    mcp_tool_name: str | None = None
