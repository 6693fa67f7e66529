"""A task's transcript on its way to the board, and back."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from .._events import ToolResult, ToolUpdate, Unknown, UsageUpdate, to_json
from .._transcript import Entry, Item, joined, read_item
from ..board import TranscriptEntry
from ..board._limits import MAX_TEXT, recorded


def as_rows(items: Iterable[Item]) -> list[dict[str, Any]]:
    """What the board keeps of these."""
    now = datetime.now(UTC)
    kept = (
        replace(item, output=recorded(item.output, MAX_TEXT)) if isinstance(item, ToolResult) else item
        for item in items
        if not isinstance(item, ToolUpdate | UsageUpdate | Unknown)
    )
    return [json.loads(to_json(entry.item)) for entry in joined(Entry(0, now, item) for item in kept)]


def as_entries(rows: Iterable[TranscriptEntry]) -> list[Entry]:
    return [Entry(row.id, row.at, read_item(row.data)) for row in rows]
