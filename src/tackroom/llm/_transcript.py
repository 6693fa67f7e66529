"""From Pydantic AI's messages to a prompt, for an agent that takes one user message at a time."""

import re
from collections.abc import Sequence
from html import escape
from itertools import groupby

from pydantic_ai import messages as m
from pydantic_ai.models import download_item

from .._errors import Unsupported
from .._options import Image

Parts = list[str | Image]

_OUR_TAGS = re.compile(r"<(?=/?(?:conversation|user|assistant|system|tool_call|tool_result)\b)", re.IGNORECASE)
_TEXT_TYPES = re.compile(r"text/.*|application/(?:.*\+)?(?:json|xml|yaml|x-yaml|toml)")


def system_prompts(messages: Sequence[m.ModelMessage]) -> list[m.SystemPromptPart]:
    """Those that come before the first response. Any later one is part of the conversation."""
    found = []
    for message in messages:
        if isinstance(message, m.ModelResponse):
            break
        found += [part for part in message.parts if isinstance(part, m.SystemPromptPart)]
    return found


def unanswered(messages: Sequence[m.ModelMessage]) -> list[m.ModelRequestPart]:
    """What follows the last response."""
    parts: list[m.ModelRequestPart] = []
    for message in messages:
        parts = [] if isinstance(message, m.ModelResponse) else [*parts, *message.parts]
    return parts


async def to_prompt(messages: Sequence[m.ModelMessage], leave_out: Sequence[m.SystemPromptPart]) -> Parts:
    """The user's latest words go as they are, after a record of whatever came before them."""
    parts = [part for message in messages for part in message.parts if not any(part is each for each in leave_out)]
    latest: Parts = []
    while parts and isinstance(last := parts[-1], m.UserPromptPart):
        latest[:0] = await _content(last.content)
        parts.pop()
    record = [piece for part in parts for piece in await _recorded(part)]
    if not record:
        return latest or ["Follow your instructions."]
    opening = "This is our conversation so far. You are the assistant, and its tool calls have been made already."
    go_on: Parts = ["Go on from there."]
    return _joined([f"{opening}\n<conversation>", *record, "</conversation>"]) + (latest or go_on)


async def tool_result(part: m.BaseToolReturnPart) -> Parts:
    return [part.model_response_str(wrap_if_error=False), *await _content(part.files)]


async def _recorded(part: m.ModelRequestPart | m.ModelResponsePart) -> Parts:
    match part:
        case m.UserPromptPart():
            return _tagged("user", await _content(part.content))
        case m.SystemPromptPart():
            return _tagged("system", [part.content])
        case m.TextPart():
            return _tagged("assistant", [part.content])
        case m.FilePart():
            return _tagged("assistant", await _content([part.content]))
        case m.BaseToolCallPart():
            return _tagged("tool_call", [part.args_as_json_str()], name=part.tool_name, id=part.tool_call_id)
        case m.BaseToolReturnPart():
            content = await tool_result(part)
            return _tagged("tool_result", content, name=part.tool_name, id=part.tool_call_id, outcome=part.outcome)
        case m.CompactionPart() if part.content:
            return _tagged("system", [part.content])
    return []


def _tagged(tag: str, content: Parts, **attributes: str) -> Parts:
    """Content cannot close its tag, so a tool's result cannot speak as the user."""
    said = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items())
    inert = [_OUR_TAGS.sub("&lt;", each) if isinstance(each, str) else each for each in content]
    return [f"<{tag}{said}>", *inert, f"</{tag}>"]


def _joined(pieces: Parts) -> Parts:
    parts: Parts = []
    for is_text, group in groupby(pieces, lambda piece: isinstance(piece, str)):
        run = list(group)
        parts += ["\n".join(map(str, run))] if is_text else run
    return parts


async def _content(content: str | Sequence[m.UserContent]) -> Parts:
    parts: Parts = []
    for item in [content] if isinstance(content, str) else content:
        match item:
            case str():
                parts.append(item)
            case m.TextContent() | m.StructuredContent():
                parts.append(item.content)
            case m.BinaryContent():
                parts.append(_file(item.data, item.media_type))
            case m.ImageUrl() | m.DocumentUrl():
                fetched = await download_item(item, data_format="bytes")
                parts.append(_file(fetched["data"], fetched["data_type"]))
            case m.CachePoint():
                pass
            case _:
                raise _unreadable(type(item).__name__)
    return [part for part in parts if part != ""]


def _file(data: bytes, media_type: str) -> str | Image:
    if media_type.startswith("image/"):
        return Image(data, media_type)
    if _TEXT_TYPES.fullmatch(media_type):
        return f'<file type="{escape(media_type)}">\n{data.decode("utf-8-sig", errors="replace")}\n</file>'
    raise _unreadable(media_type)


def _unreadable(what: str) -> Unsupported:
    return Unsupported(
        f"An agent's prompt takes text and images, not {what}. Put the file in its folder, and name it.",
        options=["files"],
    )
