"""The messages of Pi's RPC, as far as we read them. A field is `Any` where an odd value must not cost us the rest."""

from typing import Any, Literal

from msgspec import Struct, field

from tackroom.plugin import Json


class _Message(Struct, rename="camel"):
    pass


class Typed(_Message):
    type: str


class Piece(Struct, gc=False):
    type: Literal["text_delta", "thinking_delta", "toolcall_delta"]
    delta: str


class Delta(Struct, gc=False):
    """A whole line that holds a piece of the reply: the hot path."""

    type: Literal["message_update"]
    event: Piece = field(name="assistantMessageEvent")


class Update(_Message):
    assistant_message_event: Typed


class Addressed(_Message):
    """A response to a command of ours, or a dialog that awaits one."""

    id: str = ""
    command: Any = None
    method: Any = None


class Response(_Message):
    success: bool
    error: str = ""
    data: Any = None


class Model(_Message):
    provider: str
    id: str
    context_window: int | None = None


class Models(_Message):
    models: list[Model]


class State(_Message):
    session_id: str
    model: Model | None = None


class Accepted(_Message):
    disposition: Any = None


class Queue(_Message):
    steering: list[str] = []


class Entry(_Message):
    """A message of the conversation."""

    role: str
    stop_reason: Any = None
    error_message: Any = None
    usage: Any = None


class Said(_Message):
    message: Entry


class Cost(_Message):
    total: float = 0


class Tokens(_Message):
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cost: Cost | None = None


class Summary(_Message):
    usage: Tokens | None = None


class Compacted(_Message):
    result: Summary | None = None


class Retrying(_Message):
    error_message: str
    attempt: int | None = None
    delay_ms: float = 0


class Settled(_Message):
    aborted: Any = None


class Call(_Message):
    """`args` are as the model wrote them, before Pi has checked them."""

    tool_call_id: str
    tool_name: str
    args: Any = None


class Change(_Message):
    old_text: str
    new_text: str


class Edit(_Message):
    edits: list[Change]


class Write(_Message):
    content: str


class Block(_Message):
    text: str = ""


class Output(_Message):
    content: list[Block] | None = None

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content or ())


class Progress(_Message):
    tool_call_id: str
    partial_result: Output


class Outcome(_Message):
    tool_call_id: str
    result: Output
    is_error: bool


class Dialog(_Message):
    id: str
    method: str
    title: str
    message: str | None = None
    placeholder: str | None = None
    options: list[str] = []


class Notification(_Message):
    message: str
    notify_type: str | None = None


class ExtensionError(_Message):
    error: str


class Settings(_Message):
    """The user's `settings.json`."""

    default_provider: str | None = None
    http_proxy: str | None = None
    session_dir: str | None = None
    shell_path: str | None = None


class Servers(_Message):
    """An `mcp.json`."""

    mcp_servers: Json = {}
