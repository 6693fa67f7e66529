"""The values that options and prompts are made of."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import Struct

from .._errors import InvalidInput
from .._events import ToolKind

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


class Sandbox(Struct, frozen=True, kw_only=True):
    """What commands may do beyond the usual: `read` and `write` more paths, and reach the hosts in `network`.

    A host is a name, `*.name` or an address, with a `:port` or without. `True` is every host but this machine.
    """

    read: Sequence[StrPath] = ()
    write: Sequence[StrPath] = ()
    network: Sequence[str] | bool = ()


class Until(Struct, frozen=True):
    """Shell commands that the work must pass. Each agent has `rounds` tries, and each command `timeout` seconds.

    A round fails if a path that matches `protect`, such as `tests/**`, is not as the turn found it.
    """

    commands: str | Sequence[str]
    rounds: int = 3
    timeout: float = 900
    protect: Sequence[str] = ()


UntilChoice: TypeAlias = str | Sequence[str] | Until | None


class Image(Struct, frozen=True):
    """A picture for a prompt. The `Path` of a PNG, JPEG, GIF or WebP file does as well."""

    data: bytes
    media_type: str = "image/png"

    def __repr__(self) -> str:
        return f"Image({len(self.data)} bytes, {self.media_type!r})"


class Command(Struct, frozen=True):
    """A slash command or a skill, the project's or the user's, as a prompt or a part of one."""

    name: str
    arguments: str = ""


class Tool(Struct, frozen=True):
    """One of your `tools`. With `approve`, each call is a `PermissionRequest`. `read_only` calls may run together."""

    function: Callable[..., Any]
    approve: bool = False
    read_only: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


Prompt: TypeAlias = str | Command | Sequence[str | Path | Image | Command]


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
