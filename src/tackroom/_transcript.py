"""The record of a conversation: its entries, and the ways to read them."""

import json
from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

from ._events import Event, Retry, TextDelta, ToolCall, ToolResult

#: The most characters that a briefing carries, and that one entry of it takes.
LONGEST = 60_000
LONGEST_ENTRY = 8_000
#: The same for a tool call's arguments, and for its output.
LONGEST_DETAIL = 1_000
MOST_FILES = 200


class Prompted(Struct, frozen=True, tag_field="type", tag="prompt"):
    """What the user said. A turn starts with one; a `steer` one was added to a running turn."""

    text: str
    images: int = 0
    steer: bool = False


Item: TypeAlias = Event | Prompted


class Briefing:
    """The latest of a conversation, in words that any agent can read. What a subagent said is left out."""

    def __init__(self) -> None:
        self._entries: list[str] = []
        self._said: list[str] = []
        self._calls: dict[str, ToolCall] = {}
        self._cut = False

    def add(self, item: Item) -> None:
        match item:
            case Prompted(text, images):
                self._keep(f"User: {text}" + "\n[an image]" * images)
            case TextDelta(text, None):
                self._said.append(text)
            case Retry(discarded=discarded) if discarded:
                self._said = ["".join(self._said).removesuffix(discarded)]
            case ToolCall():
                self._calls[item.id] = item
            case ToolResult() if item.id in self._calls:
                self._keep(_summary(self._calls.pop(item.id), item))

    def text(self, changed_files: Sequence[str] | None = None) -> str:
        """What to put before the task. It is empty if nothing has happened yet."""
        self._keep()
        lines = ["[Earlier parts are left out.]", *self._entries] if self._cut else list(self._entries)
        if changed_files:
            more = f" and {len(changed_files) - MOST_FILES} more" if len(changed_files) > MOST_FILES else ""
            lines.append(f"Files changed for the current task: {', '.join(changed_files[:MOST_FILES])}{more}")
        if not lines:
            return ""
        record = "\n\n".join(lines).replace("</history>", "&lt;/history>")
        return (
            "You are taking over from another agent that had to stop. Its work is in the working folder: check it and "
            f"build on it, and do not redo it.\n<history>\n{record}\n</history>\nThe current task follows."
        )

    def _keep(self, entry: str = "") -> None:
        said, self._said = "".join(self._said), []
        self._entries += [_cut(each, LONGEST_ENTRY) for each in (said and f"Agent: {said}", entry) if each]
        while sum(map(len, self._entries)) > LONGEST:
            del self._entries[0]
            self._cut = True


def _summary(call: ToolCall, result: ToolResult) -> str:
    """With its arguments, so that a call with effects outside the folder is not made again."""
    arguments = "" if result.diff or not call.input else " " + _cut(json.dumps(call.input, default=str), LONGEST_DETAIL)
    outcome = _cut(result.diff, LONGEST_ENTRY) if result.diff else _cut(result.output, LONGEST_DETAIL)
    return f"Tool call ({result.status}): {call.title}{arguments}\n{outcome}".rstrip()


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + " [cut]"
