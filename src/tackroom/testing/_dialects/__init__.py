"""The model APIs that the server speaks. Each module reads a request and writes a reply, with no I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from .._request import Part, RequestContent, Tokens
from . import anthropic, chat, gemini, responses
from ._blocks import Refusal


class Dialect(Protocol):
    """One vendor's model API: how its requests are read, and its replies written."""

    NAME: str

    def parse(self, path: str, body: dict[str, Any]) -> RequestContent: ...

    def stream(self, parts: Iterable[Part], model: str, tokens: Tokens) -> Iterator[str]:
        """Server-sent events, each produced as soon as its part is."""

    def whole(self, parts: Iterable[Part], model: str, tokens: Tokens) -> dict[str, Any]: ...

    def error(self, status: int, message: str) -> dict[str, Any]: ...

    def error_event(self, body: Mapping[str, Any]) -> str:
        """An error's body as an event of a stream."""

    def overflow(self) -> Refusal: ...

    def overloaded(self) -> Refusal: ...


DIALECTS: dict[str, Dialect] = {"anthropic": anthropic, "chat": chat, "gemini": gemini, "responses": responses}


def dialect_for(path: str) -> Dialect | None:
    if path.endswith("/messages"):
        return anthropic
    if path.endswith("/responses"):
        return responses
    if path.endswith("/chat/completions"):
        return chat
    if path.endswith((":generateContent", ":streamGenerateContent")):
        return gemini
    return None
