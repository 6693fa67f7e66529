"""A request to the model and the parts of a reply, in the same form whichever API carried them."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

#: What a session tells the model of its limits. It is no part of the caller's prompt.
OUR_NOTES = re.compile(r"<session-note>\n?(.*?)\n?</session-note>(?:\n\n)?", re.DOTALL)


@functools.cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """For the notes that agents add to the user's messages, and for the folder that they say they work in."""
    from ._kits import kits

    notes = "|".join(each for kit in kits() for each in kit.notes)
    before = "|".join(each for kit in kits() for each in kit.before_cwd)
    return re.compile(notes, re.DOTALL), re.compile(rf"(?:{before})((?:/|[A-Za-z]:\\)[^\n<]*)")


@dataclass(frozen=True)
class Message:
    """`role` is `system`, `user`, `assistant` or `tool`. A tool's result has the id of its call."""

    role: str
    text: str
    call_id: str = ""


@dataclass(frozen=True)
class Tool:
    """A declared tool. `form` is `function`, `custom` (free text as input) or `tool_search`."""

    name: str
    schema: Mapping[str, Any]
    description: str = ""
    namespace: str | None = None
    form: str = "function"


@dataclass
class RequestContent:
    """What a dialect reads out of a request's body."""

    model: str
    stream: bool
    messages: list[Message] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    images: list[str] = field(default_factory=list)


class ModelRequest:
    """One request that the model server received."""

    def __init__(
        self, api: str, path: str, headers: Mapping[str, str], body: dict[str, Any], conversation: RequestContent
    ) -> None:
        self.api = api
        """`anthropic`, `responses`, `chat` or `gemini`."""
        self.path = path
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.body = body
        self.model = conversation.model
        self.images = conversation.images
        """The base64 data of each image."""
        self._conversation = conversation

    def _texts(self, *roles: str) -> list[str]:
        return [message.text for message in self._conversation.messages if message.role in roles]

    @property
    def system(self) -> str:
        """The system and developer messages, without the `notes`."""
        return re.sub(rf"(?:\n\n)?{OUR_NOTES.pattern}", "", "\n".join(self._texts("system")), flags=re.DOTALL)

    @property
    def notes(self) -> list[str]:
        """What the session has told the model by itself: its limits, and why something was refused."""
        return [found[1] for text in self._texts("system", "user", "tool") for found in OUR_NOTES.finditer(text)]

    @property
    def text(self) -> str:
        """The whole conversation: what the user and the model said, and the tools' results."""
        return "\n".join(self._texts("user", "assistant", "tool"))

    @property
    def prompt(self) -> str:
        """The user's latest message, without the notes that the agent adds to it."""
        stripped = (_patterns()[0].sub("", OUR_NOTES.sub("", text)).strip() for text in reversed(self._texts("user")))
        return next(filter(None, stripped), "")

    @property
    def tools(self) -> list[str]:
        """The names of the declared tools."""
        return [tool.name for tool in self._conversation.tools]

    @property
    def tool_results(self) -> list[str]:
        """The result of each tool call so far, oldest first."""
        return self._texts("tool")

    @property
    def cwd(self) -> str | None:
        """The working directory, as the agent described it to the model."""
        found = _patterns()[1].findall("\n".join(self._texts("system", "user")))
        return str(found[-1]).rstrip() if found else None

    def __repr__(self) -> str:
        return f"<ModelRequest {self.api} model={self.model!r} prompt={self.prompt[-80:]!r}>"


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Thought:
    text: str


@dataclass(frozen=True)
class ToolUse:
    tool: Tool
    input: Mapping[str, Any] | str
    id: str = ""


Part = Text | Thought | ToolUse


@dataclass(frozen=True)
class Tokens:
    """What a reply reports. Input includes the cached tokens, and output the reasoning."""

    input: int = 100
    cached: int = 40
    output: int = 20
    reasoning: int = 5
    #: Whether the output reached its limit.
    exhausted: bool = False
