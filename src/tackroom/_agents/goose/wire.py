"""What Goose sends, as far as we read it: its additions to ACP, then the stream of `goose run`."""

from typing import Any

from msgspec import Struct, field

from ..._driver.driver import Json
from ..._events import ToolKind

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("write", "edit"), "edit"),
    **dict.fromkeys(("tree", "analyze"), "search"),
    "shell": "shell",
    "delegate": "subagent",
}


def argument(arguments: Json, name: str) -> str | None:
    """A tool's arguments are the model's, and so may be anything."""
    value = arguments.get(name)
    return value if isinstance(value, str) else None


class _Message(Struct, rename="camel"):
    pass


class Tool(_Message):
    tool_name: str | None = None
    extension_name: str | None = None


class Marks(_Message):
    tool_call: Tool | None = None
    active_run_id: str | None = None
    steer: bool | None = None


class Started(_Message):
    name: str
    success: bool
    error: str | None = None


class Meta(_Message):
    goose: Marks = field(default_factory=Marks)
    extension_results: list[Started] = []


class Tokens(_Message):
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None


class Status(_Message):
    type: str
    message: str


class OwnUpdate(_Message):
    usage: Tokens | None = None
    status: Status | None = None


class OwnNotification(_Message):
    update: OwnUpdate


# `goose run`.


class Typed(_Message):
    type: str


class Metadata(_Message):
    #: Only a message that a model wrote has this.
    inference: Any = None
    output_token_limit_reached: bool | None = None


class Message(_Message):
    role: str
    content: list[Json]
    id: str | None = None
    metadata: Metadata = field(default_factory=Metadata)


class Said(_Message):
    message: Message


class Text(_Message):
    text: str


class Thinking(_Message):
    thinking: str


class Notification(_Message):
    notification_type: str
    msg: str


class Function(_Message):
    name: str
    arguments: Json | None = None


class Requested(_Message):
    """It has no `value` where the model's call did not parse."""

    value: Function | None = None


class ToolRequest(_Message):
    id: str
    tool_call: Requested


class Block(_Message):
    text: str | None = None


class Output(_Message):
    content: list[Block] = []
    is_error: bool | None = None


class Returned(_Message):
    value: Output | None = None
    error: Any = None


class ToolResponse(_Message):
    id: str
    tool_result: Returned


class Totals(Struct):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int | None = None


class Named(Struct):
    name: str


class Extensions(Struct):
    extensions: list[Named]


class ExtensionData(Struct):
    enabled: Extensions | None = field(default=None, name="enabled_extensions.v0")


class Exported(Struct):
    extension_data: ExtensionData = field(default_factory=ExtensionData)
    accumulated_usage: Totals | None = None
