"""An agent, described as data."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from .._capabilities import Capabilities
from .._options import Options
from .driver import Driver, Setup
from .kit import Kit


class Transport(Struct, frozen=True):
    """One way to talk to an agent.

    `refuses` is for what the capabilities cannot express, such as a value or a combination: given the options, it
    maps each one that cannot be honoured to the reason.
    """

    driver: Callable[[Setup], Driver]
    capabilities: Capabilities
    refuses: Callable[[Options], Mapping[str, str]] | None = None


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
    #: The `_meta` that it wants on each of the caller's tools.
    tool_metadata: Mapping[str, object] = {}
    #: What the scripted model and `tackroom verify` need to know of it.
    kit: Kit = Kit()
    #: The version that the conformance suite passed on.
    tested: str | None = None
