"""An agent, described as data."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from .._capabilities import Capabilities
from .._options import Options
from .driver import Driver, Setup
from .kit import Kit


class Layout(Struct, frozen=True, kw_only=True):
    """Where an agent keeps words and code, relative to a workspace's folders. A folder of HOME starts with `~/`."""

    #: Folders that hold a folder with a SKILL.md for each skill; and those that hold a .md or .toml for each command.
    skills: Sequence[str] = ()
    commands: Sequence[str] = ()
    #: The number that a command's first argument has, as in `$1`.
    first_argument: int = 1
    #: Patterns for the files with a workspace's hooks, MCP servers and allow rules, which are off by default.
    code: Sequence[str] = ()
    #: The variables that move a folder of HOME elsewhere, as in `{"MULE_HOME": "~/.mule"}`.
    moved_by: Mapping[str, str] = {}


class Transport(Struct, frozen=True):
    """One way to talk to an agent.

    `refuses` is for what the capabilities cannot express, such as a value or a combination: given the options, it
    maps each one that cannot be honoured to the reason. `loads_skills` gives the folders of skills, written as in
    `Layout`, that the agent loads by itself under these options. The session tells the model of the rest.
    """

    driver: Callable[[Setup], Driver]
    capabilities: Capabilities
    refuses: Callable[[Options], Mapping[str, str]] | None = None
    loads_skills: Callable[[Options], Sequence[str]] | None = None


class AgentSpec(Struct, frozen=True, kw_only=True):
    """Everything that is particular to an agent."""

    id: str
    name: str
    #: The first is the default.
    transports: Mapping[str, Transport]
    #: The names, or paths, that its program may have, and the arguments that always follow.
    programs: Sequence[str]
    args: Sequence[str] = ()
    #: Finds a copy that came with a Python package, if there is no other.
    bundled: Callable[[], str | None] | None = None
    #: The oldest Node that runs it, where the program is a Node script.
    node: tuple[int, ...] = ()
    #: The commands that install it and log in, shown in errors.
    install: str = ""
    login: str = ""
    #: Its login and config variables, which it keeps under `inherit_env=False`. A trailing `*` matches any ending.
    variables: Sequence[str] = ()
    #: The files and folders of a workspace that configure it. Editing them would widen its rights.
    project_files: Sequence[str] = ()
    layout: Layout = Layout()
    #: Given its variables: the paths, as in a `read:` rule, that its own sandbox would hide. So ours must.
    hidden_paths: Callable[[Options, Mapping[str, str]], Sequence[str]] | None = None
    #: The `_meta` that it wants on each of the caller's tools.
    tool_metadata: Mapping[str, object] = {}
    #: What the scripted model and `tackroom verify` need to know of it.
    kit: Kit = Kit()
    #: The version that the conformance suite passed on.
    tested: str | None = None
