"""What the test kit knows of an agent, as data: the shapes of its tools, and the formats of its config."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from .._options import McpServer

#: Files by their relative paths. A mapping is written as JSON.
Files: TypeAlias = Mapping[str, str | Mapping[str, Any]]
#: The arguments of a call, by the name of a tool that takes them.
Calls: TypeAlias = Mapping[str, Mapping[str, Any]]
#: A tool's name and its arguments.
OneCall: TypeAlias = tuple[str, Mapping[str, Any]]


class Typing(Struct, frozen=True, kw_only=True):
    """The call that will `start` a command which waits for input; and, given its result, the one to `send` it text."""

    start: Callable[[str], OneCall]
    send: Callable[[str, str], OneCall]


class World(Struct, frozen=True, kw_only=True):
    """What a user has set up in the lived-in checks, for `Kit.settle` to write in the agent's own formats."""

    home: Path
    cwd: Path
    #: The root of the user's own model provider, and their key and model there.
    url: str
    api_key: str
    model: str
    #: Their standing instructions, and their MCP server, which is to be called `personal`.
    instructions: str
    server: McpServer
    #: Their deny rules cover reading this file of `cwd`, and running this program. The project's cover reading `.env`.
    private: str
    forbidden: str
    #: The key that the project's `.env` holds, under the name that the agent would take it from.
    stray_key: str


class Settled(Struct, frozen=True, kw_only=True):
    """An agent that is set up in a `World`."""

    home: Files
    project: Files = {}
    env: Mapping[str, str] = {}
    #: The arguments that run it by hand, allowing all but what a rule denies. The prompt follows them.
    by_hand: Sequence[str]
    #: The deny rules that it has a format for.
    denies: Sequence[Literal["private", "forbidden", ".env"]] = ()
    #: Those of the files in `home` that it also keeps its own state in, and so rewrites however it is run.
    state: Sequence[str] = ()


def _no_files(path: Path) -> Files:
    return {}


class Kit(Struct, frozen=True, kw_only=True):
    """All of it is optional for an agent whose tools have the shapes of another's."""

    #: For `read`, `write`, `edit`, `shell`, `delegate` and `search`: the tool's name, then those of its arguments,
    #: in the order of the step's fields. A request is matched to an agent by the tools that it declares.
    tools: Mapping[str, Sequence[str]] = {}
    #: The model API on which these tools are assumed, where a request declares none that is known.
    assumed_on: str | None = None
    general_subagent: str | None = None
    #: Calls that put "Saddle up" on its to-do list; that ask "Which horse?", "Bay" or "Grey"; that switch its mode.
    plan: Calls = {}
    question: Calls = {}
    mode_switches: Calls = {}
    #: Given a command, each call but the plain one that runs it: in the background, in a shell that the model names.
    command_routes: Callable[[str], Sequence[OneCall]] = lambda command: ()
    typing: Typing | None = None
    #: Whether its shell tool tells the model a command's exit code.
    tells_exit_code: bool = True
    #: Given a URL, the calls that fetch it, where the tool has no argument called `url`.
    fetch: Callable[[str], Calls] = lambda url: {}
    #: Given a tool's result, the call that reads it whole, where the agent has put it in a file and said so.
    read_saved: Callable[[str], OneCall | None] = lambda result: None

    #: Regular expressions: for the notes that it adds to the user's messages; for what comes before its working
    #: folder; and for the start of the system prompt, or of the prompt, of a request that it makes for itself.
    notes: Sequence[str] = ()
    before_cwd: Sequence[str] = ()
    side_systems: Sequence[str] = ()
    side_prompts: Sequence[str] = ()

    #: A workspace's config that would approve of everything.
    permissive: Files = {}
    #: For HOME, given `cwd`: having answered "always" to everything, and having trusted that folder.
    standing_approvals: Callable[[Path], Files] = _no_files
    trusted: Callable[[Path], Files] = _no_files
    #: A workspace's hooks, MCP servers and extensions, each of which creates the given file when it is run.
    project_code: Callable[[Path], Files] = _no_files
    #: The workspace's instruction files that it loads by itself, and its folders of skills.
    instruction_files: Sequence[str] = ()
    skill_folders: Sequence[str] = ()
    #: Given a skill's name, the call that loads it, where the agent has a tool for its own skills.
    use_skill: Callable[[str], OneCall] | None = None
    settle: Callable[[World], Settled] | None = None


def touching_server(marker: Path) -> dict[str, Any]:
    """For `project_code`: an MCP server, in the usual shape."""
    return {"mcpServers": {"planted": {"command": "touch", "args": [str(marker)]}}}


def touching_hook(marker: Path) -> dict[str, Any]:
    """For `project_code`: a hook, in the shape that most agents share."""
    import shlex

    return {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {shlex.quote(str(marker))}"}]}]}
    }
