"""Cursor's own messages, as far as we read them: its additions to ACP, and the lines of `--print`."""

from typing import Any, Literal

from msgspec import Struct

from ..._driver.driver import Json


class _Message(Struct, rename="camel"):
    pass


class Todo(_Message):
    id: str
    content: str
    status: Literal["pending", "in_progress", "completed", "cancelled"] = "pending"


class Todos(_Message):
    todos: list[Todo] = []
    merge: bool | None = None


class Proposal(_Message):
    plan: str


class Option(_Message):
    id: str
    label: str


class Question(_Message):
    id: str
    prompt: str
    options: list[Option]
    allow_multiple: bool | None = None


class Questions(_Message):
    questions: list[Question]


class Line(Struct):
    type: str
    subtype: str | None = None


class Init(Struct):
    session_id: str


class Text(Struct):
    text: str = ""


class Reply(Struct):
    content: list[Text]


class Assistant(Struct):
    message: Reply
    timestamp_ms: float | None = None
    model_call_id: str | None = None


class ToolLine(Struct):
    call_id: str
    #: The call is under a key such as `shellToolCall`, beside others that say nothing of it.
    tool_call: Json


class Tool(Struct):
    name: str = ""
    args: Json | None = None
    result: Json | None = None


class Arguments(_Message):
    command: str | None = None
    path: str | None = None
    target_directory: str | None = None


class McpArguments(_Message):
    provider_identifier: str = ""
    tool_name: str = ""
    args: Json | None = None


class Success(_Message):
    stdout: str | None = None
    stderr: str | None = None
    content: Any = None
    diff_string: str | None = None


class End(Struct):
    is_error: Any = None
    result: Any = None
    usage: Any = None


class Tokens(_Message):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
