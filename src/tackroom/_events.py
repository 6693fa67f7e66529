"""What a turn reports: its events and its result. Every event has a stable JSON form, tagged by `type`."""

from collections.abc import Callable, Generator, Sequence
from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

OutputT_co = TypeVar("OutputT_co", covariant=True)

ToolKind: TypeAlias = Literal["read", "edit", "shell", "search", "fetch", "mcp", "subagent", "other"]
ToolStatus: TypeAlias = Literal["completed", "failed", "denied", "cancelled"]
StopReason: TypeAlias = Literal["done", "cancelled", "max_tokens", "max_turns", "refusal", "denied"]


class Usage(Struct, frozen=True):
    """What one turn consumed. A figure that the agent does not give for the whole turn is `None`.

    `input_tokens` includes the cached ones, and `output_tokens` includes reasoning.
    """

    #: Where a sum starts. `Usage()` would not do, since its figures are unknown, and so is any sum with them.
    ZERO: ClassVar["Usage"]

    input_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    model_calls: int | None = None
    cost_usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Usage(*(None if a is None or b is None else a + b for a, b in pairs))

    def __radd__(self, other: Literal[0]) -> Self:
        """Lets `sum` start from its usual 0."""
        return self if other == 0 else NotImplemented


Usage.ZERO = Usage(0, 0, 0, 0, 0, 0.0)


class _Event(Struct, frozen=True, tag_field="type"):
    pass


class TextDelta(_Event, frozen=True, tag="text_delta", gc=False):
    """More of the agent's message. `parent_id`, here and on other events, is the tool call of a subagent."""

    text: str
    parent_id: str | None = None


class ThinkingDelta(_Event, frozen=True, tag="thinking_delta", gc=False):
    """More of the agent's reasoning."""

    text: str
    parent_id: str | None = None


class ToolCall(_Event, frozen=True, tag="tool_call"):
    """The agent starts a tool. `paths` are absolute, and an MCP server's tool is named `server/tool`."""

    id: str
    kind: ToolKind
    name: str
    title: str
    input: dict[str, Any] = {}
    paths: list[str] = []
    parent_id: str | None = None


class ToolUpdate(_Event, frozen=True, tag="tool_update"):
    """More output from a running tool."""

    id: str
    output: str
    parent_id: str | None = None


class ToolResult(_Event, frozen=True, tag="tool_result"):
    """A tool has ended. `diff` is a unified diff of what it edited."""

    id: str
    status: ToolStatus
    output: str = ""
    diff: str | None = None
    parent_id: str | None = None


class PlanStep(Struct, frozen=True):
    """One line of a `Plan`."""

    text: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Plan(_Event, frozen=True, tag="plan"):
    """The agent's whole to-do list, sent again whenever it changes."""

    steps: list[PlanStep]
    parent_id: str | None = None


#: By the identity of each request or question that waits: the event, which keeps that identity its own, and where
#: its answer goes. Whoever pops an entry, on any thread, has given the one answer that counts.
_WAITING: dict[int, tuple[object, Callable[[Any], object]]] = {}


def await_answer(event: "PermissionRequest | Question", reply: Callable[[Any], object]) -> None:
    _WAITING[id(event)] = event, reply


def stop_waiting(event: "PermissionRequest | Question") -> None:
    _WAITING.pop(id(event), None)


class InTime(int):
    """Whether an answer came in time: it equals `True` or `False`. It is sent at once, so awaiting this is optional."""

    def __await__(self) -> Generator[None, None, bool]:
        yield from ()
        return bool(self)

    def __repr__(self) -> str:
        return repr(bool(self))


def _give(event: object, answer: object) -> InTime:
    waiting = _WAITING.pop(id(event), None)
    return InTime(bool(waiting and waiting[1](answer)))


class PermissionRequest(_Event, frozen=True, tag="permission_request"):
    """The agent wants to use a tool. Under `permissions="ask"` it waits for `allow` or `deny`."""

    id: str
    tool_call_id: str
    kind: ToolKind
    title: str
    command: str | None = None
    paths: list[str] = []
    diff: str | None = None
    input: dict[str, Any] = {}
    name: str = ""
    parent_id: str | None = None

    @property
    def pending(self) -> bool:
        """Whether it still waits for `allow` or `deny`."""
        return id(self) in _WAITING

    def allow(self) -> InTime:
        """Allow it, once. False if that comes too late: it has its answer, or the agent no longer waits."""
        return _give(self, (True, ""))

    def deny(self, reason: str = "") -> InTime:
        """Refuse it, with a reason for the agent. False if that comes too late."""
        return _give(self, (False, reason))


class Question(_Event, frozen=True, tag="question"):
    """The agent asks its user something. Under `on_question="ask"` it waits for `answer`.

    `descriptions` says more about those of the `options` that the agent has explained.
    """

    id: str
    text: str
    options: list[str] = []
    multiple: bool = False
    parent_id: str | None = None
    descriptions: dict[str, str] = {}

    @property
    def pending(self) -> bool:
        """Whether it still waits for `answer`."""
        return id(self) in _WAITING

    def answer(self, answer: str | Sequence[str] | None) -> InTime:
        """Answer with text, or a list of options if `multiple`. `None` declines. False if that comes too late."""
        return _give(self, answer)


class Quota(Struct, frozen=True):
    """One limit of the agent's plan, such as the `window` "5h" or "7d". `used` is from 0 to 1."""

    window: str
    used: float
    reset_at: datetime | None = None


class UsageUpdate(_Event, frozen=True, tag="usage_update"):
    """The turn's usage so far, how many tokens of the context window are in use, and the quotas reported in it."""

    usage: Usage
    context_used: int | None = None
    context_size: int | None = None
    quotas: list[Quota] = []


class Retry(_Event, frozen=True, tag="retry"):
    """A model call failed with this HTTP `status`, and the agent tries again in `delay` seconds.

    `discarded` is the end of the text so far, where the model has begun that part anew. Drop it as you join the deltas.
    """

    reason: str
    attempt: int | None = None
    delay: float | None = None
    status: int | None = None
    discarded: str = ""


class Notice(_Event, frozen=True, tag="notice"):
    """Something worth showing that is no part of the answer."""

    text: str
    level: Literal["info", "warning"] = "info"


class Handoff(_Event, frozen=True, tag="handoff"):
    """The turn moves to the next agent of a failover chain. `usage` is what it has consumed so far."""

    from_agent: str
    to_agent: str
    cause: str
    usage: Usage


class Check(_Event, frozen=True, tag="check"):
    """A command of `until` has run. `exit_code` is `None` if its time ran out, and `output` has both streams."""

    command: str
    exit_code: int | None
    output: str
    duration: float

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


class Unknown(_Event, frozen=True, tag="unknown"):
    """A message that this version does not understand, as the agent sent it."""

    raw: Any


class Result(Struct, Generic[OutputT_co], frozen=True, kw_only=True):
    """How a turn ended. `text` is the main agent's last message, and `duration` is in seconds.

    `denied` has the requests that were refused, and the `stop_reason` "denied" means that one ended the turn.
    `changed_files` and `diff` are `None` without `track_changes`.
    """

    text: str
    output: OutputT_co
    stop_reason: StopReason
    denied: list[PermissionRequest] = []
    usage: Usage = Usage()
    duration: float = 0.0
    changed_files: list[str] | None = None
    diff: str | None = None
    checks: list[Check] = []
    session_id: str | None = None
    agent: str
    model: str | None = None


class Done(_Event, frozen=True, tag="done"):
    """The last event of a turn that did not fail."""

    result: Result[Any]


Event: TypeAlias = (
    TextDelta
    | ThinkingDelta
    | ToolCall
    | ToolUpdate
    | ToolResult
    | Plan
    | PermissionRequest
    | Question
    | UsageUpdate
    | Retry
    | Notice
    | Handoff
    | Check
    | Unknown
    | Done
)


def _plain(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, by_alias=True, fallback=str)


#: The JSON form of an event or a result, whatever type its `output` has.
to_json: Callable[[object], bytes] = msgspec.json.Encoder(enc_hook=_plain).encode


def to_builtins(value: object) -> Any:
    """The same form, as dicts and lists."""
    return msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)
