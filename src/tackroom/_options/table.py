"""The table of options. A new one is a row of `Options`, and a line of `SessionOptions` for the type checker."""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, Unpack

from msgspec import Struct
from msgspec.structs import replace

from .._capabilities import Capabilities, Capability
from .._errors import InvalidInput, suggestion
from .._events import Event, Question, ToolKind
from .._permissions import Permissions, check_permissions
from . import checks, forms
from .values import Answer, Endpoint, McpServer, Sandbox, StrPath, Subagent

Answerer: TypeAlias = Callable[[Question], Answer | Awaitable[Answer]]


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
    sandbox: Sandbox | bool | None
    allowed_tools: Sequence[ToolKind] | None
    tools: Sequence[Callable[..., Any]] | None
    mcp_servers: Mapping[str, Any] | StrPath | None
    subagents: Mapping[str, Subagent] | None
    skills: Sequence[StrPath] | None
    max_tool_calls: int | None
    resume: str | None
    fork: str | None
    project_config: bool | None
    idle_timeout: float | None
    timeout: float | None
    token_budget: int | None
    cost_budget_usd: float | None
    on_event: Callable[[Event], object] | None
    on_question: Answerer | Literal["ask"] | None
    track_changes: bool
    history: bool | StrPath | None
    transport: str | None
    record: StrPath | None
    recipe: StrPath | None
    recipe_params: Mapping[str, str] | None
    candidates: "Sequence[AgentConfig] | None"


class AgentConfig:
    """An agent with options for it alone, such as one link of a failover chain. They beat the session's."""

    def __init__(self, id: "str | AcpAgent", **options: Unpack[SessionOptions]) -> None:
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


class Flag(Struct, frozen=True):
    """An option on the command line. `names` defaults to its own name, and `variable` can stand in for it.

    `run` and `chat` have every flag, and the other commands that start an agent have the `common` ones.
    """

    help: str
    names: str = ""
    metavar: str = ""
    variable: str | None = None
    common: bool = False


class Option(Struct, frozen=True):
    """All that is known of an option but its name, its type and its default."""

    check: Callable[[Any], Any]
    #: The capability that an agent must have for any value but the default and `False`.
    needs: Callable[[Capabilities], Capability] | None = None
    #: Whether each turn may have another value. If so, `launch_sees` gives the part that is fixed at launch even then.
    per_turn: bool = False
    launch_sees: Callable[[Any], Any] = lambda value: None
    #: How it is written as text; where in a TOML file it is a key; whether a stranger's file may set it.
    form: forms.Form | None = None
    key: Literal["anywhere", "for one agent"] | None = None
    harmless: bool = False
    flag: Flag | None = None


def _servers(value: Any) -> dict[str, McpServer]:
    from .mcp import read_servers

    return read_servers(value)


def _history(value: Any) -> object:
    if isinstance(value, bool) or type(value).__module__ == "tackroom.history._recorder":
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError("True, False or the path of a file")
    return checks.path(value)


def _candidates(value: Any) -> tuple[AgentConfig, ...]:
    if not (listed := checks.listed(value)) or not all(isinstance(each, AgentConfig) for each in listed):
        raise ValueError("a list of AgentConfig(...)")
    return tuple(listed)


def _someone_answers(permissions: Permissions) -> Permissions:
    """An agent is told that someone will answer it, but not who."""
    return "ask" if callable(permissions) else permissions


class Options(Struct, frozen=True, kw_only=True):
    """A session's options, checked. Paths are absolute, `endpoint.url` is a bare root, and ids are the agent's own."""

    cwd: Annotated[
        Path,
        Option(checks.folder, form=forms.PATH, flag=Flag("The folder to work in.", "-C --cwd", "DIR", common=True)),
    ]
    model: Annotated[
        str | None,
        Option(
            checks.word,
            lambda can: can.model,
            form=forms.NAME,
            key="anywhere",
            harmless=True,
            flag=Flag("The model, as the agent names it.", "-m --model", "MODEL", "TACKROOM_MODEL", common=True),
        ),
    ] = None
    effort: Annotated[
        str | None,
        Option(
            checks.word,
            lambda can: can.effort,
            form=forms.NAME,
            key="anywhere",
            harmless=True,
            flag=Flag("How hard to think, such as low or high.", "", "LEVEL", "TACKROOM_EFFORT", common=True),
        ),
    ] = None
    endpoint: Annotated[
        Endpoint | None,
        Option(
            checks.endpoint,
            lambda can: can.endpoint,
            form=forms.URL,
            key="anywhere",
            flag=Flag(
                "Run on this model server, with the key in TACKROOM_API_KEY.", variable="TACKROOM_ENDPOINT", common=True
            ),
        ),
    ] = None
    timeout: Annotated[
        float | None,
        Option(
            checks.positive,
            per_turn=True,
            form=forms.SECONDS,
            key="anywhere",
            harmless=True,
            flag=Flag("The limit for a whole turn.", variable="TACKROOM_TIMEOUT", common=True),
        ),
    ] = None
    idle_timeout: Annotated[
        float | None,
        Option(
            checks.positive,
            per_turn=True,
            form=forms.SECONDS,
            key="anywhere",
            harmless=True,
            flag=Flag("The limit for silence.  [default: 300]", variable="TACKROOM_IDLE_TIMEOUT", common=True),
        ),
    ] = 300
    binary: Annotated[
        str | None,
        Option(
            checks.program,
            form=forms.PROGRAM,
            key="for one agent",
            flag=Flag("The agent's program, in place of the one that is found.", common=True),
        ),
    ] = None
    transport: Annotated[
        str | None,
        Option(
            checks.word,
            form=forms.NAME,
            key="for one agent",
            flag=Flag("Another of the agent's transports, such as exec.", common=True),
        ),
    ] = None
    #: Which capability this needs depends on the policy, its default included.
    permissions: Annotated[
        Permissions,
        Option(
            check_permissions,
            per_turn=True,
            launch_sees=_someone_answers,
            form=forms.POLICY,
            key="anywhere",
            flag=Flag("deny, read-only, edit, allow or ask.", variable="TACKROOM_PERMISSIONS"),
        ),
    ] = "deny"
    #: `None` leaves the agent unconfined and confines checks.
    sandbox: Annotated[
        Sandbox | Literal[False] | None,
        Option(
            checks.sandbox,
            lambda can: can.sandbox,
            form=forms.SANDBOX,
            key="anywhere",
            flag=Flag("Confine the agent's commands, which then run unasked.", variable="TACKROOM_SANDBOX"),
        ),
    ] = None
    resume: Annotated[
        str | None,
        Option(checks.word, lambda can: can.resume, form=forms.NAME, flag=Flag("Continue this session.", metavar="ID")),
    ] = None
    fork: Annotated[
        str | None,
        Option(
            checks.word, lambda can: can.fork, form=forms.NAME, flag=Flag("Branch from this session.", metavar="ID")
        ),
    ] = None
    instructions: Annotated[
        str | None,
        Option(
            lambda value: checks.text(value) or None,
            lambda can: can.instructions,
            form=forms.TEXT,
            key="anywhere",
            flag=Flag("Add this to the system prompt."),
        ),
    ] = None
    allowed_tools: Annotated[
        frozenset[ToolKind] | None,
        Option(
            checks.kinds,
            lambda can: can.allowed_tools,
            form=forms.KINDS,
            key="anywhere",
            flag=Flag("Leave the agent only these kinds of tool, such as read,search."),
        ),
    ] = None
    mcp_servers: Annotated[
        dict[str, McpServer],
        Option(
            _servers,
            lambda can: can.mcp_servers,
            form=forms.SERVERS,
            key="anywhere",
            flag=Flag("Give the agent the MCP servers of this file.", "--mcp-config"),
        ),
    ] = {}
    #: Only `False` needs a capability, since it insists.
    project_config: Annotated[
        bool | None,
        Option(
            checks.flag,
            form=forms.SWITCH,
            key="anywhere",
            flag=Flag("Run the workspace's own hooks and MCP servers, or insist that none runs."),
        ),
    ] = None
    skills: Annotated[
        tuple[Path, ...],
        Option(
            checks.skills,
            lambda can: can.skills,
            form=forms.FOLDERS,
            key="anywhere",
            flag=Flag("Give the agent the skill in this folder, or those in its folders. Repeatable.", "--skill"),
        ),
    ] = ()
    max_tool_calls: Annotated[
        int | None,
        Option(
            checks.count,
            lambda can: can.max_tool_calls,
            per_turn=True,
            form=forms.COUNT,
            key="anywhere",
            flag=Flag("End a turn that would make more tool calls than this."),
        ),
    ] = None
    token_budget: Annotated[
        int | None,
        Option(
            checks.positive,
            lambda can: can.token_budget,
            per_turn=True,
            form=forms.COUNT,
            key="anywhere",
            flag=Flag("Stop once the session has used this many tokens."),
        ),
    ] = None
    cost_budget_usd: Annotated[
        float | None,
        Option(
            checks.positive,
            lambda can: can.cost_budget_usd,
            per_turn=True,
            form=forms.AMOUNT,
            key="anywhere",
            flag=Flag("Stop once the session has cost this many dollars."),
        ),
    ] = None
    env: Annotated[
        dict[str, str | None],
        Option(
            checks.variables,
            form=forms.VARIABLES,
            key="anywhere",
            flag=Flag("Set a variable for the agent. Repeatable."),
        ),
    ] = {}
    inherit_env: Annotated[
        bool,
        Option(
            checks.flag,
            form=forms.SWITCH,
            key="anywhere",
            flag=Flag("Pass on your variables, or only the basics and the agent's own."),
        ),
    ] = True
    track_changes: Annotated[
        bool,
        Option(
            checks.flag,
            per_turn=True,
            form=forms.SWITCH,
            flag=Flag("Record each turn's changes, for undo.  [default: in a git work tree]"),
        ),
    ] = False
    #: `True` is the user's store. Our own front ends pass the recorder of one conversation.
    history: Annotated[
        object,
        Option(
            _history,
            per_turn=True,
            form=forms.SWITCH,
            key="anywhere",
            flag=Flag("Keep the conversation, for `sessions`, `undo` and --continue.", variable="TACKROOM_HISTORY"),
        ),
    ] = False
    record: Annotated[
        Path | None,
        Option(checks.path, form=forms.PATH, flag=Flag("Write what passes to and from the agent to this file.")),
    ] = None
    recipe: Annotated[
        Path | None,
        Option(
            checks.file,
            lambda can: can.recipe,
            form=forms.PATH,
            flag=Flag("Run this recipe, on an agent that has them."),
        ),
    ] = None
    recipe_params: Annotated[
        dict[str, str],
        Option(
            checks.parameters,
            form=forms.VARIABLES,
            flag=Flag("A parameter of the recipe. Repeatable.", "--recipe-param"),
        ),
    ] = {}
    subagents: Annotated[
        dict[str, Subagent], Option(checks.subagents, lambda can: can.subagents, form=forms.SUBAGENTS, key="anywhere")
    ] = {}
    tools: Annotated[tuple[Callable[..., Any], ...], Option(checks.functions, lambda can: can.tools)] = ()
    on_event: Annotated[Callable[[Event], object] | None, Option(checks.function, per_turn=True)] = None
    on_question: Annotated[
        Answerer | Literal["ask"] | None,
        Option(checks.answerer, lambda can: can.questions, per_turn=True, launch_sees=bool),
    ] = None
    candidates: Annotated[tuple[AgentConfig, ...], Option(_candidates)] = ()

    def __repr__(self) -> str:
        return f"Options(cwd={self.cwd!r}, ...)"  # The variables and servers may hold keys.


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in inspect.get_annotations(Options).items()}
_PER_TURN = {name: option for name, option in OPTIONS.items() if option.per_turn}


def check_options(given: Mapping[str, Any]) -> Options:
    """The options as a caller wrote them, checked before any agent is considered."""
    values: dict[str, Any] = {}
    for name, value in given.items():
        if name not in OPTIONS:
            hint = "Pass it with each turn." if name in ("output", "until") else suggestion(name, OPTIONS)
            raise InvalidInput(f"There is no session option called {name!r}. {hint}")
        if value is None and name != "idle_timeout":
            continue
        try:
            values[name] = None if value is None else OPTIONS[name].check(value)
        except InvalidInput:
            raise
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"The option {name!r} must be {error}.") from None
    if "resume" in values and "fork" in values:
        raise InvalidInput("Pass a session id as either `resume` or `fork`, not both.")
    if "recipe_params" in values and "recipe" not in values:
        raise InvalidInput("`recipe_params` needs a `recipe`.")
    return Options(**values if "cwd" in values else {"cwd": checks.folder("."), **values})


def at_launch(options: Options) -> Options:
    """What is fixed once an agent has started. One that was started with an equal value can serve these options."""
    return replace(options, **{name: option.launch_sees(getattr(options, name)) for name, option in _PER_TURN.items()})


def for_turn(launched: Options, wanted: Options) -> Options:
    """The options that an agent was started with, and those of `wanted` that belong to a turn."""
    return replace(launched, **{name: getattr(wanted, name) for name in _PER_TURN})
