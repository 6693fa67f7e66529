"""A session's options. `table` has one row for each, from which its check, flag, TOML key and the rest follow."""

from . import checks
from .table import (
    OPTIONS,
    AcpAgent,
    AgentChoice,
    AgentConfig,
    Options,
    SessionOptions,
    at_launch,
    check_options,
    for_turn,
)
from .values import (
    LONGEST_TOOL_RESULT,
    TOOL_SERVER,
    Answer,
    Command,
    Endpoint,
    Image,
    McpServer,
    Prompt,
    Sandbox,
    StrPath,
    Subagent,
    Tool,
)

__all__ = [
    "LONGEST_TOOL_RESULT",
    "OPTIONS",
    "TOOL_SERVER",
    "AcpAgent",
    "AgentChoice",
    "AgentConfig",
    "Answer",
    "Command",
    "Endpoint",
    "Image",
    "McpServer",
    "Options",
    "Prompt",
    "Sandbox",
    "SessionOptions",
    "StrPath",
    "Subagent",
    "Tool",
    "at_launch",
    "check_options",
    "checks",
    "for_turn",
]
