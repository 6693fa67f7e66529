"""What the dialects share: content blocks in, runs of parts and server-sent events out."""

from __future__ import annotations

import itertools
import json
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from .._request import Message, Part, RequestContent, ToolUse

#: A status, a message, and the body that carries it.
Refusal = tuple[int, str, dict[str, Any]]


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def event(data: dict[str, Any], *, named: bool = True) -> str:
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def runs(parts: Iterable[Part]) -> Iterator[tuple[Part, Iterator[str]]]:
    """Each content block's first part, with the pieces of its text. A tool call is a block by itself."""
    for _, group in itertools.groupby(parts, lambda part: part.id if isinstance(part, ToolUse) else type(part)):
        first = next(group)
        yield first, (part.text for part in itertools.chain([first], group) if not isinstance(part, ToolUse))


def text_of(content: Any, conversation: RequestContent) -> str:
    """The text of a string or a list of content blocks. Images are added to the conversation."""
    if not isinstance(content, list):
        return content or ""
    texts = []
    for block in content:
        match block:
            case {"text": str(text)} | {"type": "tool_reference", "tool_name": str(text)}:
                texts.append(text)
            case {"type": "encrypted_content", "encrypted_content": str(text)}:
                texts.append(text)  # Codex hands a subagent its task so, just as the model wrote it.
            case {"type": "image", "source": {"data": str(data)}}:
                conversation.images.append(data)
            case {"image_url": str(url) | {"url": str(url)}}:
                conversation.images.append(url.partition("base64,")[2] or url)
    return "\n".join(texts)


def add_message(conversation: RequestContent, role: str, content: Any) -> None:
    if text := text_of(content, conversation):
        conversation.messages.append(Message("system" if role == "developer" else role, text))
