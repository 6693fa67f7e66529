"""A turn's events as transcript entries, and a transcript as the briefing for whoever takes over."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from .._events import Event, TextDelta, ThinkingDelta, ToolCall, ToolResult, ToolUpdate, Unknown, UsageUpdate, to_json
from .._transcript import Briefing, Prompted
from ..board import TranscriptEntry
from ..board._limits import MAX_TEXT, recorded


class Transcript:
    """The entries that have yet to be written to the board."""

    def __init__(self) -> None:
        self._entries: list[dict[str, Any]] = []

    def prompt(self, text: str) -> None:
        self._entries.append({"type": "prompt", "text": text})

    def add(self, event: Event) -> None:
        if isinstance(event, ToolUpdate | UsageUpdate | Unknown):
            return
        entry = json.loads(to_json(event))
        if isinstance(event, ToolResult):
            entry["output"] = recorded(event.output, MAX_TEXT)
        if isinstance(event, TextDelta | ThinkingDelta) and self._entries:
            last = self._entries[-1]
            if last["type"] == entry["type"] and last["parent_id"] == event.parent_id:
                last["text"] += event.text
                return
        self._entries.append(entry)

    def take(self) -> list[dict[str, Any]]:
        entries, self._entries = self._entries, []
        return entries


def joined(entries: Sequence[TranscriptEntry]) -> list[TranscriptEntry]:
    """With each message in one piece, and once: the board gets it in several as it streams, and again after a retry."""
    whole: list[TranscriptEntry] = []
    for entry in entries:
        if whole and entry.data.get("type") == whole[-1].data.get("type") == "text_delta":
            text = whole.pop().data["text"] + entry.data["text"]
            entry = msgspec.structs.replace(entry, data=entry.data | {"text": text})
        elif entry.data.get("type") == "retry":
            _discard(whole, entry.data.get("discarded", ""))
        whole.append(entry)
    return whole


def _discard(entries: list[TranscriptEntry], text: str) -> None:
    """Take the text off the end of what was said. Thoughts and notices may lie between its pieces."""
    for place in reversed(range(len(entries))):
        entry = entries[place]
        if not text or entry.data.get("type") == "prompt":
            return
        if entry.data.get("type") == "text_delta" and not entry.data.get("parent_id"):
            said = entry.data["text"]
            if text.endswith(said):
                text = text.removesuffix(said)
                del entries[place]
            else:
                entries[place] = msgspec.structs.replace(entry, data=entry.data | {"text": said.removesuffix(text)})
                return


def briefing(entries: Sequence[TranscriptEntry], changed_files: Sequence[str]) -> str:
    """The handoff that a failover chain would give, from what the board has kept."""
    history = Briefing()
    for entry in joined(entries):
        match entry.data:
            case {"type": "prompt", "text": text}:
                history.add(Prompted(text))
            case {"type": "text_delta", "text": text}:
                history.add(TextDelta(text, entry.data.get("parent_id")))
            case {"type": "tool_call"}:
                history.add(msgspec.convert(entry.data, ToolCall))
            case {"type": "tool_result"}:
                history.add(msgspec.convert(entry.data, ToolResult))
    return history.text(changed_files)
