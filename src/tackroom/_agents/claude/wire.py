"""The messages of Claude Code's stream-json protocol, with only the fields that we read."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from ..._driver.driver import Json

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=10**11)]


class Kind(Struct):
    type: str
    subtype: Any = None


# Deltas, which are decoded straight from their bytes.


class Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None


class DeltaEvent(Struct, gc=False):
    delta: Delta


class StreamedDelta(Struct, gc=False):
    event: DeltaEvent
    parent_tool_use_id: None = None


# What the model and the tools say.


class Tokens(Struct):
    """One model call's figures, as Anthropic's API gives them. `input_tokens` leaves out the cached ones."""

    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    output_tokens: Count | None = None


class Block(Struct):
    """Any block of a message. One of the type `tool_use` is also a `ToolUse`, and a `tool_result` a `ToolOutput`."""

    type: str
    text: str = ""
    thinking: str = ""


class ToolUse(Struct):
    id: str
    name: str
    input: Json


class ToolOutput(Struct):
    tool_use_id: str
    content: str | list[Block] | None = None
    is_error: bool | None = None


class Reply(Struct):
    id: str
    content: list[Json] = []
    model: Any = None
    stop_reason: Any = None
    usage: Tokens | None = None


class Change(Struct):
    type: str | None = None
    stop_reason: str | None = None


class ApiEvent(Struct):
    type: str
    message: Reply | None = None
    delta: Change = field(default_factory=Change)
    usage: Tokens | None = None


class StreamEvent(Struct):
    event: ApiEvent
    parent_tool_use_id: str | None = None


class Assistant(Struct):
    message: Reply
    parent_tool_use_id: str | None = None
    error: str | None = None


class Said(Struct):
    content: str | list[Json]


class User(Struct):
    message: Said
    parent_tool_use_id: str | None = None
    tool_use_result: Any = None
    #: Claude Code wrote it itself.
    synthetic: bool = field(default=False, name="isSynthetic")


class Hunk(Struct, rename="camel"):
    old_start: int
    old_lines: int
    new_start: int
    new_lines: int
    lines: list[str]


class Edited(Struct, rename="camel"):
    file_path: str
    structured_patch: list[Hunk]
    type: str | None = None
    content: str = ""


class Todo(Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Todos(Struct):
    todos: list[Todo]


class Option(Struct):
    label: str
    description: str | None = None


class Asked(Struct, rename="camel"):
    question: str
    options: list[Option] = []
    multi_select: bool | None = None


class Questions(Struct):
    questions: list[Asked]


# The state of the session.


class Server(Struct):
    name: str
    status: str


class Init(Struct):
    session_id: str
    model: Any = None
    mcp_servers: list[Server] = []


class Task(Struct):
    """A subagent or a command that has started or ended."""

    task_id: str
    run_id: str | None = None
    tool_use_id: str | None = None
    task_type: str | None = None
    is_backgrounded: bool | None = None
    status: str | None = None
    summary: str | None = None


class ApiRetry(Struct):
    attempt: Count
    retry_delay_ms: Amount
    error_status: Count | None = None
    error: Any = None


class Window(Struct, rename="camel"):
    utilization: Amount | None = None
    resets_at: Amount | None = None


class Limit(Struct, rename="camel"):
    """The window that is nearest its end, which is `rate_limit_type`, and all of them."""

    status: str
    resets_at: Amount | None = None
    rate_limit_type: str | None = None
    utilization: Amount | None = None
    unified_windows: dict[str, Window] | None = None
    overage_status: str | None = None
    is_using_overage: bool | None = None


class RateLimit(Struct):
    rate_limit_info: Limit


class Informational(Struct):
    content: str


class Lifecycle(Struct):
    """What has become of one of our messages."""

    command_uuid: str
    state: str


class SessionState(Struct):
    state: str


class Result(Struct):
    """The end of one of Claude Code's turns. `origin` is set where it began that turn itself."""

    subtype: str | None = None
    stop_reason: str | None = None
    is_error: bool | None = None
    api_error_status: Any = None
    result: Any = None
    errors: Any = None
    origin: Any = None


class ModelUsage(Struct, rename="camel"):
    input_tokens: Count = 0
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0
    output_tokens: Count = 0
    cost_usd: Amount | None = field(default=None, name="costUSD")
    context_window: Count | None = None


class Figures(Struct):
    """The rest of a result. `usage` leaves out subagents, and `by_model` covers the session, also across a resume."""

    usage: Tokens | None = None
    model_usage_since_last_result: dict[str, ModelUsage] | None = None
    by_model: dict[str, ModelUsage] = field(default_factory=dict, name="modelUsage")


# Control requests, in both directions.


class Control(Struct):
    request_id: str
    request: Any = None


class Outcome(Struct):
    request_id: str
    subtype: Any = None
    response: Any = None
    error: Any = None


class ControlResponse(Struct):
    response: Outcome


class Model(Struct):
    value: str


class Initialized(Struct):
    models: list[Model] = []


class Spent(Struct):
    total_cost_usd: Amount


class UsageReport(Struct):
    session: Spent


class Purpose(Struct):
    subtype: str
    callback_id: Any = None


class Attempt(Struct):
    """A tool call that waits for us. A hook has its arguments in `tool_input`, and `can_use_tool` in `input`."""

    tool_name: str
    tool_input: Json | None = None
    input: Json | None = None
    tool_use_id: str | None = None
    agent_id: str | None = None
    cwd: str | None = None


class HookCallback(Struct):
    input: Attempt


class Login(Struct, rename="camel"):
    """What `claude auth status` prints."""

    logged_in: bool
