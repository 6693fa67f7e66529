"""A session's options: as callers write them, and as drivers read them once they are checked."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

from msgspec import Struct

from ._errors import InvalidInput
from ._events import Event, Question, ToolKind
from ._permissions import Permissions

StrPath: TypeAlias = str | os.PathLike[str]
Answer: TypeAlias = str | Sequence[str] | None

#: The MCP server through which an agent reaches the caller's `tools`.
TOOL_SERVER = "tackroom"
#: The most characters of one of those tools' results that reach the model. Every agent passes this many on.
LONGEST_TOOL_RESULT = 200_000


class Endpoint(Struct, frozen=True):
    """A model server to run the agent on. `url` is its root; a trailing `/v1` is accepted too."""

    url: str
    api_key: str | None = None

    def __post_init__(self) -> None:
        if not str(self.url).lower().startswith(("http://", "https://")):
            raise InvalidInput("An endpoint's URL must start with http:// or https://.")

    def __repr__(self) -> str:
        return f"Endpoint({self.url!r}, api_key={'...' if self.api_key else None})"


class Subagent(Struct, frozen=True):
    """A helper that the agent may hand work to. `description` tells it when, and `prompt` briefs the helper."""

    description: str
    prompt: str
    allowed_tools: Sequence[ToolKind] | None = None
    model: str | None = None


class Image(Struct, frozen=True):
    """A picture for a prompt. The `Path` of a PNG, JPEG, GIF or WebP file does as well."""

    data: bytes
    media_type: str = "image/png"

    def __repr__(self) -> str:
        return f"Image({len(self.data)} bytes, {self.media_type!r})"


Prompt: TypeAlias = str | Sequence[str | Path | Image]


class SessionOptions(TypedDict, total=False):
    """The keyword options of `session`, `run` and `stream`."""

    cwd: StrPath | None
    binary: StrPath | None
    env: Mapping[str, str | None] | None
    inherit_env: bool
    model: str | None
    effort: str | None
    instructions: str | None
    endpoint: Endpoint | str | None
    permissions: Permissions
    allowed_tools: Sequence[ToolKind] | None
    tools: Sequence[Callable[..., Any]] | None
    mcp_servers: Mapping[str, Any] | StrPath | None
    subagents: Mapping[str, Subagent] | None
    resume: str | None
    fork: str | None
    project_config: bool | None
    idle_timeout: float | None
    timeout: float | None
    token_budget: int | None
    cost_budget_usd: float | None
    on_event: Callable[[Event], object] | None
    on_question: Callable[[Question], Answer | Awaitable[Answer]] | None
    track_changes: bool
    transport: str | None
    record: StrPath | None
    recipe: StrPath | None
    recipe_params: Mapping[str, str] | None


class AgentConfig:
    """An agent with options for it alone, such as one link of a failover chain. They beat the session's."""

    def __init__(self, id: str, **options: Unpack[SessionOptions]) -> None:
        self.id = id
        self.options = options

    def __repr__(self) -> str:
        return f"AgentConfig({self.id!r})"


class AcpAgent:
    """Any program that speaks the Agent Client Protocol on its standard input and output."""

    def __init__(self, command: Sequence[StrPath], *, id: str = "acp") -> None:
        if isinstance(command, str) or not command:
            raise InvalidInput('An ACP agent\'s command is a list, such as ["my-agent", "--acp"].')
        self.command = [os.fspath(word) for word in command]
        self.id = id

    def __repr__(self) -> str:
        return f"AcpAgent({self.command!r})"


AgentChoice: TypeAlias = str | AgentConfig | AcpAgent | Sequence[str | AgentConfig | AcpAgent]


class McpServer(Struct, frozen=True):
    """One MCP server: a `command` to start, or a `url` that speaks streamable HTTP, or else `sse`.

    `timeout` is the seconds that one call may take. The policy refuses calls of the `disabled_tools`.
    """

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    sse: bool = False
    timeout: float | None = None
    disabled_tools: list[str] = []


class Options(Struct, frozen=True, kw_only=True):
    """Checked options. Paths are absolute, `endpoint.url` is a bare root, and session ids are the agent's own."""

    cwd: Path
    binary: str | None = None
    env: dict[str, str | None] = {}
    inherit_env: bool = True
    model: str | None = None
    effort: str | None = None
    instructions: str | None = None
    endpoint: Endpoint | None = None
    permissions: Permissions = "deny"
    allowed_tools: frozenset[ToolKind] | None = None
    tools: tuple[Callable[..., Any], ...] = ()
    mcp_servers: dict[str, McpServer] = {}
    subagents: dict[str, Subagent] = {}
    resume: str | None = None
    fork: str | None = None
    project_config: bool | None = None
    idle_timeout: float | None = 300
    timeout: float | None = None
    token_budget: int | None = None
    cost_budget_usd: float | None = None
    on_event: Callable[[Event], object] | None = None
    on_question: Callable[[Question], Answer | Awaitable[Answer]] | None = None
    track_changes: bool = False
    transport: str | None = None
    record: Path | None = None
    recipe: Path | None = None
    recipe_params: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"Options(cwd={self.cwd!r}, ...)"  # The variables and servers may hold keys.
