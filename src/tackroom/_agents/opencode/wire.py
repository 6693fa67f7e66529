"""The events and replies of OpenCode's HTTP server, as far as we read them."""

from typing import Any, Literal

from msgspec import Struct, field

from ..._driver.driver import Json


def _spelling(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join("ID" if word == "id" else word.title() for word in rest)


class _Message(Struct, rename=_spelling):
    pass


class Event(_Message):
    type: str
    properties: Json = {}


class Cache(_Message):
    read: int = 0
    write: int = 0


class Tokens(_Message):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: Cache = field(default_factory=Cache)


class Span(_Message):
    end: float | None = None


class ToolState(_Message):
    status: str
    input: Any = None
    output: str | None = None
    error: str | None = None
    metadata: Json | None = None


class Part(_Message):
    """Text, a tool call, or the end of a model call, according to `type`."""

    type: str
    text: str = ""
    time: Span | None = None
    tool: str = ""
    call_id: str = ""
    state: ToolState | None = None
    reason: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None


class PartUpdated(_Message):
    part: Part


class MessageInfo(_Message):
    id: str
    #: True on the message that takes the place of a long history.
    summary: Any = None
    finish: str | None = None
    error: Any = None


class MessageUpdated(_Message):
    info: MessageInfo


class Message(_Message):
    info: MessageInfo
    parts: list[Part] = []


class Status(_Message):
    type: str
    message: str = ""
    attempt: int | None = None
    #: The time of the next attempt, in milliseconds.
    next: float = 0


class StatusChanged(_Message):
    status: Status


class ErrorData(_Message):
    message: str = ""
    status_code: int | None = None


class Error(_Message):
    name: str = ""
    data: ErrorData = field(default_factory=ErrorData)


class Failed(_Message):
    error: Error = field(default_factory=Error)


class Todo(_Message):
    content: str
    status: Literal["pending", "in_progress", "completed", "cancelled"]


class Todos(_Message):
    todos: list[Todo]


class CallRef(_Message):
    call_id: str


class PatchedFile(_Message):
    file_path: str | None = None
    move_path: str | None = None


class Edits(_Message):
    diff: str | None = None
    files: list[PatchedFile] = []


class PermissionAsked(_Message):
    """Rules about this `permission` are matched with `patterns`. A loop of calls is asked about with no `tool`."""

    id: str
    permission: str
    patterns: list[str] = []
    tool: CallRef | None = None
    metadata: Json = {}


class PermissionReplied(_Message):
    request_id: str


class Option(_Message):
    label: str
    description: str | None = None


class Question(_Message):
    question: str
    options: list[Option] = []
    multiple: bool | None = None


class QuestionAsked(_Message):
    id: str
    questions: list[Question]


class Rule(_Message):
    permission: str
    pattern: str
    action: str


class Agent(_Message):
    name: str
    permission: list[Rule] = []


class Session(_Message):
    directory: str


class Server(_Message):
    status: str
    error: str | None = None


class Provider(_Message):
    id: str
    source: str


class Providers(_Message):
    providers: list[Provider] = []
    default: dict[str, str] = {}


class Config(_Message):
    model: str | None = None


class Ending(Struct, frozen=True):
    exit: int | None = None


class CommandOutput(Struct):
    metadata: Ending = Ending()
