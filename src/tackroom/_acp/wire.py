"""The messages of the Agent Client Protocol, version 1, as far as we read them."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, defstruct, field, json

from .._driver.driver import Json


class _Message(Struct, rename="camel"):
    pass


class Prompting(_Message):
    image: bool | None = None


class McpTransports(_Message):
    http: bool | None = None
    sse: bool | None = None


class Offers(_Message):
    load_session: bool | None = None
    prompt_capabilities: Prompting | None = None
    mcp_capabilities: McpTransports | None = None
    session_capabilities: Json | None = None


class Hello(_Message):
    protocol_version: int
    agent_capabilities: Offers | None = None
    agent_info: Any = None


class NewSession(_Message):
    session_id: str


class Model(_Message):
    model_id: str


class Models(_Message):
    available_models: list[Model]
    current_model_id: str


class OptionValue(_Message):
    """A value, or a group of them."""

    value: str | None = None
    options: "list[OptionValue]" = []


class ConfigOption(_Message):
    id: str
    category: str | None = None
    current_value: str | bool | None = None
    options: list[OptionValue] = []


class SessionState(_Message):
    models: Models | None = None
    config_options: list[ConfigOption] | None = None


class Block(_Message):
    text: str | None = None


class Location(_Message):
    path: str | None = None


class CallContent(_Message):
    """Output, or the diff of an edit."""

    type: str
    content: Block | None = None
    path: str | None = None
    old_text: str | None = None
    new_text: str | None = None


class CallPatch(_Message):
    """Whatever is new about a tool call. `session_update` is empty inside a permission request."""

    tool_call_id: str
    session_update: str = ""
    title: str | None = None
    name: str | None = None
    kind: str | None = None
    status: str | None = None
    content: list[CallContent] | None = None
    locations: list[Location] | None = None
    raw_input: Any = None
    raw_output: Any = None
    meta: Json | None = field(default=None, name="_meta")


class PermissionOption(_Message):
    option_id: str
    kind: str


class PermissionAsked(_Message):
    tool_call: Json
    options: list[PermissionOption]


class Notified(_Message):
    session_id: str
    update: Json


class Update(_Message):
    session_update: str


class Text(Struct, gc=False):
    text: str


class Chunk(Struct, gc=False, rename="camel"):
    session_update: Literal["agent_message_chunk", "agent_thought_chunk"]
    content: Text


class _ChunkParams(Struct, gc=False, rename="camel"):
    session_id: str
    update: Chunk


class Delta(Struct, gc=False):
    """A whole line that holds a chunk: the hot path."""

    method: Literal["session/update"]
    params: _ChunkParams


def text_decoder(session_id: str) -> Callable[[bytes], Delta]:
    """It takes only the text of that session's messages, which the decoder can tell sooner than we can."""

    def narrowed(base: type[Struct], **fields: Any) -> Any:
        return defstruct(base.__name__, list(fields.items()), bases=(base,))

    chunk = narrowed(Chunk, session_update=Literal["agent_message_chunk"])
    params = narrowed(_ChunkParams, session_id=Literal[session_id], update=chunk)
    return json.Decoder(narrowed(Delta, params=params)).decode


class PlanEntry(_Message):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class PlanUpdate(_Message):
    entries: list[PlanEntry]


class Cost(_Message):
    amount: float
    currency: str


class ContextUsage(_Message):
    used: int | None = None
    size: int | None = None
    cost: Cost | None = None


class Tokens(_Message):
    input_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None
    output_tokens: int | None = None
    thought_tokens: int | None = None


class TurnEnd(_Message):
    stop_reason: Any = None
    usage: Any = None
