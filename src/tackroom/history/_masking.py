"""From a turn's items to the rows that are stored, with no secret in them."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from .._events import TextDelta, ThinkingDelta, ToolUpdate, Unknown, UsageUpdate, to_builtins, to_json
from .._process.secrets import Secrets
from .._transcript import Item, read_item
from ._schema import words_of
from ._store import Row

#: These hold our own words, which stay readable even if one of them is somebody's password.
_OURS = ("type", "kind", "status", "stop_reason", "level")


class Masker:
    """A secret may come in several deltas, so an end that could be the start of one waits for what follows it."""

    def __init__(self, secrets: Secrets, moved: Mapping[str, str] = {}) -> None:
        self._secrets = secrets
        self._moved = {to_json(old)[1:-1]: to_json(new)[1:-1] for old, new in moved.items()}
        self._held: dict[tuple[object, ...], tuple[Item, str]] = {}

    def rows(self, items: Iterable[Item], at: datetime) -> list[Row]:
        rows = [self._row(item, at) for item in self._whole(items)]
        for old, new in self._moved.items():
            rows = [replace(row, data=row.data.replace(old, new)) for row in rows]
        return rows

    def _whole(self, items: Iterable[Item]) -> Iterator[Item]:
        for stream, group in groupby(items, _stream):
            if stream is None:
                for item in group:
                    if not isinstance(item, UsageUpdate | Unknown):
                        yield from self._release(item)
                    yield item
                continue
            deltas: list[Any] = list(group)
            pieces = (each.output if isinstance(each, ToolUpdate) else each.text for each in deltas)
            text = self._secrets.mask(self._held.pop(stream, (None, ""))[1] + "".join(pieces))
            if (safe := self._secrets.unfinished_at(text)) < len(text):
                self._held[stream] = deltas[0], text[safe:]
            if safe:
                yield _saying(deltas[0], text[:safe])

    def _release(self, following: Item) -> Iterator[Item]:
        """What that item shows to be over. A subagent or a tool may go on beside the main agent."""
        tag, speaker = type(following).__struct_config__.tag, getattr(following, "parent_id", None)
        for stream, (delta, text) in list(self._held.items()):
            if isinstance(delta, ToolUpdate):
                is_over = tag == "tool_result" and getattr(following, "id", None) == delta.id
            else:
                is_over = stream[1] == speaker or (tag == "tool_result" and getattr(following, "id", None) == stream[1])
            if is_over or tag in ("done", "error"):
                del self._held[stream]
                yield _saying(delta, text)

    def _row(self, item: Item, at: datetime) -> Row:
        try:
            data = to_json(item)
            if self._secrets.mask(text := data.decode()) == text:
                return Row(at, data, words_of(item))
        except UnicodeEncodeError:  # As from a file's name that is no UTF-8.
            pass
        cleaned = self._cleaned(to_builtins(item), ours=True)
        return Row(at, msgspec.json.encode(cleaned), words_of(read_item(cleaned)))

    def _cleaned(self, value: Any, *, ours: bool) -> Any:
        match value:
            case str():
                return self._secrets.mask(value.encode(errors="replace").decode())
            case list() | tuple():
                return [self._cleaned(each, ours=ours) for each in value]
            case dict() if ours:
                return {
                    key: each if key in _OURS else self._cleaned(each, ours=key not in ("input", "output", "raw"))
                    for key, each in value.items()
                }
            case dict():
                return {self._cleaned(key, ours=False): self._cleaned(each, ours=False) for key, each in value.items()}
        return value


def _stream(item: Item) -> tuple[object, ...] | None:
    if isinstance(item, TextDelta | ThinkingDelta):
        return type(item), item.parent_id
    return (ToolUpdate, item.id) if isinstance(item, ToolUpdate) else None


def _saying(delta: Item, text: str) -> Item:
    return replace(delta, output=text) if isinstance(delta, ToolUpdate) else replace(delta, text=text)
