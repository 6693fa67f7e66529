"""What Codex sends, as far as we read it: the app-server's messages, then those of `codex exec`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from ..._driver.driver import Json
from .own import Server


class _Message(Struct, rename="camel"):
    pass


# Replies.


class Account(_Message):
    account: Any = None
    requires_openai_auth: bool | None = None


class Config(Struct):
    developer_instructions: str | None = None
    mcp_servers: dict[str, Server] | None = None


class Typed(_Message):
    type: str


class ConfigLayer(_Message):
    name: Typed
    disabled_reason: str | None = None


class ConfigRead(_Message):
    config: Config
    layers: list[ConfigLayer] | None = None


class Hook(_Message):
    key: str
    event_name: str
    source: str
    current_hash: str


class FolderHooks(_Message):
    hooks: list[Hook]


class HookList(_Message):
    data: list[FolderHooks]


class Named(_Message):
    id: str


class ModelList(_Message):
    data: list[Named]


class Opened(_Message):
    thread: Named
    model: str | None = None
    approval_policy: Any = "untrusted"
    approvals_reviewer: Any = "user"


# A turn.


class InThread(_Message):
    thread_id: str | None = None


class TurnStarted(_Message):
    turn: Named


class Turn(_Message):
    """Nothing odd in it may keep a turn from ending."""

    id: Any = None
    status: Any = None
    error: Any = None


class TurnCompleted(_Message):
    turn: Turn


class Error(_Message):
    message: str
    additional_details: str | None = None
    #: A name, or an object with one key and an `httpStatusCode` below that.
    codex_error_info: Any = None


class ErrorReport(_Message):
    error: Error
    will_retry: bool


class Said(_Message):
    message: str


class Delta(Struct, rename="camel", gc=False):
    thread_id: str
    delta: str


class Streamed(Struct, gc=False):
    """A whole line that holds a piece of text: the hot path."""

    method: Literal["item/agentMessage/delta"]
    params: Delta


class OutputDelta(_Message):
    item_id: str
    delta: str


class Step(_Message):
    step: str
    status: Literal["pending", "inProgress", "completed"]


class PlanUpdated(_Message):
    plan: list[Step]


class Tokens(_Message):
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None


class TokenUsage(_Message):
    total: Tokens
    last: Tokens
    model_context_window: int | None = None


class UsageUpdated(_Message):
    turn_id: str
    token_usage: TokenUsage


class Window(_Message):
    used_percent: float
    resets_at: Annotated[int, Meta(ge=0, lt=2**34)] | None = None
    window_duration_mins: int | None = None


class Credits(_Message):
    has_credits: bool = False
    unlimited: bool = False


class RateLimits(_Message):
    limit_id: str | None = None
    limit_name: str | None = None
    credits: Credits | None = None
    primary: Window | None = None
    secondary: Window | None = None


class LimitsUpdated(_Message):
    rate_limits: RateLimits


class ServerStatus(_Message):
    name: str
    status: str


# Its items.


class ItemReport(_Message):
    item: Json


class Block(_Message):
    text: str | None = None


class UserMessage(_Message):
    content: list[Block] = []


class LaterQuestion(_Message):
    title: str
    options: list[str] | None = None


class AgentMessage(_Message):
    id: str
    text: str = ""
    questions: list[LaterQuestion] | None = None


class Reasoning(_Message):
    summary: list[str] | None = None
    content: list[str] | None = None


class Subagent(_Message):
    """The newer models' `subAgentActivity`, or the others' `collabAgentToolCall`."""

    id: str
    kind: str | None = None
    agent_thread_id: str | None = None
    agent_path: str | None = None
    tool: str | None = None
    receiver_thread_ids: list[str] = []
    prompt: str | None = None
    status: str | None = None


class Command(_Message):
    id: str
    command: str
    cwd: str | None = None


class ChangeKind(Struct):
    type: str
    move_path: str | None = None


class Change(_Message):
    path: str
    kind: ChangeKind
    diff: str


class FileChange(_Message):
    id: str
    changes: list[Change]


class McpCall(_Message):
    id: str
    server: str
    tool: str
    arguments: Any = None


class WebSearch(_Message):
    id: str
    query: str | None = None
    action: Json | None = None


class ImageView(_Message):
    id: str
    path: str


class McpResult(_Message):
    content: list[Block] = []


class Outcome(_Message):
    """What any tool call has once it is completed."""

    id: str
    status: str | None = None
    aggregated_output: str | None = None
    error: Said | None = None
    result: McpResult | None = None


# Its requests.


class Approval(_Message):
    item_id: str
    command: str | None = None
    cwd: str | None = None
    kind: Any = "command"
    network_approval_context: Any = None


class AboutCall(Struct):
    codex_approval_kind: Any = None
    tool_name: str | None = None
    tool_params: Any = None


class Elicitation(_Message):
    server_name: str
    about: AboutCall | None = field(default=None, name="_meta")


class Choice(_Message):
    label: str
    description: str | None = None


class Asked(_Message):
    id: str
    question: str
    options: list[Choice] | None = None


class Questions(_Message):
    questions: list[Asked]


# `codex exec`, which spells its names with underscores.


class ExecThread(Struct):
    thread_id: str


class ExecTokens(Struct):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0


class ExecOutcome(Outcome):
    aggregated_output: str | None = field(default=None, name="aggregated_output")


class ExecText(Struct):
    text: str


class ExecChange(Struct):
    path: str


class ExecFileChange(Struct):
    id: str
    changes: list[ExecChange]


class ExecTodo(Struct):
    text: str
    completed: bool


class ExecTodoList(Struct):
    items: list[ExecTodo]
