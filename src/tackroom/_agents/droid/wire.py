"""The messages of Droid's JSON-RPC and of its hooks, with only the fields that we read."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from ..._driver.driver import Json

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]


class _Camel(Struct, rename="camel"):
    pass


# Deltas, which are decoded straight from their bytes.


class Delta(Struct, gc=False, rename="camel"):
    type: Literal["assistant_text_delta", "thinking_text_delta"]
    message_id: str
    text_delta: str


class DeltaParams(Struct, gc=False, rename="camel"):
    notification: Delta
    session_id: str | None = None


class StreamedDelta(Struct, gc=False):
    params: DeltaParams


# Other notifications.


class Notification(_Camel):
    notification: Json
    session_id: str | None = None


class Kind(_Camel):
    type: str
    session_id: str | None = None


class HookCommand(_Camel):
    timeout: float | None = None


class HookStarted(_Camel):
    hook_event_name: str
    hook_commands: list[HookCommand] = []


class Message(_Camel):
    role: str
    id: Any = None
    content: list[Json] = []


class Created(_Camel):
    message: Message


class ToolUse(_Camel):
    id: str
    name: str
    input: Json


class Update(_Camel):
    full_output: str | None = None


class ToolProgress(_Camel):
    tool_use_id: str
    update: Update


class Block(_Camel):
    text: str = ""


class ToolOutput(_Camel):
    tool_use_id: str
    content: str | list[Block] | None = None
    is_error: bool | None = None


class Tokens(_Camel):
    """`input_tokens` leaves out the cached ones."""

    input_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_creation_tokens: Count = 0
    output_tokens: Count = 0


class TokenUsage(_Camel):
    token_usage: Tokens
    last_call_token_usage: Tokens | None = None


class Retry(_Camel):
    reason: str
    attempt: Count


class Error(_Camel):
    message: str


class Server(_Camel):
    name: str
    status: str


class Servers(_Camel):
    servers: list[Server]


class Completed(_Camel):
    """The end of a turn, which stands whatever became of its figures."""

    reason: Any = None
    cumulative_token_usage: Any = None


# Its requests.


class Confirmation(_Camel):
    tool_use: ToolUse


class Confirmations(_Camel):
    tool_uses: list[Confirmation]


class Asked(_Camel):
    index: int
    question: str
    options: list[str] = []
    multi_select: bool | None = None


class Questions(_Camel):
    tool_call_id: str
    questions: list[Asked]


class HookCall(Struct):
    tool_name: str
    tool_input: Json
    hook_event_name: str = "PreToolUse"
    tool_response: Any = None


# Its answers to ours.


class Named(_Camel):
    id: str
    llm_id: str | None = None


class Settings(_Camel):
    model_id: Any = None


class Opened(_Camel):
    settings: Settings | None = None
    available_models: list[Named] = []
    cwd: str | None = None
    token_usage: Tokens | None = None


class Initialized(Opened, kw_only=True):
    session_id: str


class Forked(_Camel):
    new_session_id: str


class Tools(_Camel):
    tools: list[Named]


class Skill(_Camel):
    name: str
    location: str
    file_path: str


class Skills(_Camel):
    skills: list[Skill]


class Check(_Camel):
    id: str
    status: str
    detail: str | None = None


class Checkup(_Camel):
    """What `droid doctor` prints."""

    results: list[Check]
