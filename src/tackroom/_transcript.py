"""The record of a conversation: its entries, and the ways to read them.

`joined` puts each message in one piece, `fold` gathers what belongs together for a person to read, and `briefing`
tells it all to an agent that takes over.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TypeAlias, assert_never

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ._errors import ContextOverflow, RateLimited, TackroomError
from ._events import (
    Check,
    Done,
    Event,
    Handoff,
    Notice,
    PermissionRequest,
    Plan,
    Question,
    Result,
    Retry,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    ToolUpdate,
    Unknown,
    UsageUpdate,
)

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


class Answered(Struct, frozen=True, tag_field="type", tag="answer"):
    """The permission request or question with this `id` has been answered. `text` is the reason, or the answer."""

    id: str
    allow: bool
    text: str = ""


class Failed(Struct, frozen=True, tag_field="type", tag="error"):
    """How a turn ended that failed, and the JSON form of any error. `error` is the name of its class."""

    code: str
    message: str
    error: str | None = None
    agent: str | None = None
    partial: Result[Any] | None = None
    reset_at: datetime | None = None

    @classmethod
    def of(cls, error: TackroomError) -> "Failed":
        name = type(error).__name__
        code = re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
        if isinstance(error, ContextOverflow):  # Clients that shorten their history then know it by OpenAI's name.
            code = "context_length_exceeded"
        reset_at = error.reset_at if isinstance(error, RateLimited) else None
        return cls(code, str(error), name, error.agent, error.partial, reset_at)


class Undone(Struct, frozen=True, tag_field="type", tag="undo"):
    """The changes of an earlier `turn` to these `files` were taken back, or with `redo` put back."""

    turn: int
    files: list[str]
    redo: bool = False

    def note(self) -> str:
        """For the agent, which would otherwise build on edits that are no longer there."""
        what = "put back changes that had been taken back" if self.redo else "took back the changes of an earlier turn"
        return f"<note>\nThe user {what}, in: {_listed(self.files)}. Read a file again before you rely on it.\n</note>"


Item: TypeAlias = Event | Prompted | Answered | Failed | Undone


class Entry(Struct, frozen=True):
    """One `item` of a conversation, with its time. Its `number` and that of its `turn` count from 1."""

    number: int
    at: datetime
    item: Item
    turn: int = 0


def read_item(data: object) -> Item:
    """From its JSON form, decoded. One that this version cannot read is `Unknown`."""
    try:
        item: Item = msgspec.convert(data, Item)
    except msgspec.ValidationError:
        return Unknown(data)
    return item


def joined(entries: Iterable[Entry]) -> list[Entry]:
    """With each message in one piece, and once. It has the number and the time of its first piece.

    A subagent's message stays apart from the main agent's, even where their pieces alternate. Text that a `Retry`
    discards is removed, and its `discarded` keeps only what lay before these entries.
    """
    whole: dict[int, Entry] = {}
    pieces: dict[int, list[str]] = {}
    #: For the main agent and each subagent, the place of the last thing that it said or did.
    latest: dict[str | None, int] = {}
    #: The main agent's text, for as long as a retry could go on with it, and whether one has begun.
    message: int | None = None
    retried = False
    for place, entry in enumerate(entries):
        item = entry.item
        speaker = getattr(item, "parent_id", None)
        if isinstance(item, TextDelta | ThinkingDelta):
            is_answer = isinstance(item, TextDelta) and speaker is None
            if is_answer and retried and message is not None and message in whole:
                entry, pieces[place] = whole.pop(message), pieces.pop(message)
            elif (last := latest.get(speaker, -1)) in whole and type(whole[last].item) is type(item):
                entry, place = whole[last], last
            pieces.setdefault(place, []).append(item.text)
            if is_answer:
                message, retried = place, False
        elif isinstance(item, Retry):
            entry, retried = replace(entry, item=replace(item, discarded=_take_back(whole, pieces, item))), True
        elif isinstance(item, Prompted | ToolCall | Handoff | Check | Done | Failed) and speaker is None:
            message = None
        whole[place] = entry
        if not isinstance(item, ToolUpdate | UsageUpdate | Unknown):
            latest[speaker] = place
    return [
        replace(entry, item=replace(entry.item, text="".join(pieces[place]))) if place in pieces else entry
        for place, entry in whole.items()
    ]


def _take_back(whole: dict[int, Entry], pieces: dict[int, list[str]], retry: Retry) -> str:
    """Cut what the retry discards off the end of the main agent's text. Returns what was not found there."""
    left = retry.discarded
    for place, entry in reversed(list(whole.items())) if left else ():
        if not left or (isinstance(entry.item, Prompted) and not entry.item.steer):
            break
        if isinstance(entry.item, TextDelta) and entry.item.parent_id is None:
            said = "".join(pieces[place])
            pieces[place], left = [said[: -len(left)]], left[: -len(said) or None]
            if not pieces[place][0]:
                del whole[place], pieces[place]
    return left


class ToolUse(Struct, tag_field="type", tag="tool_use"):
    """A tool call with all that came of it. It has no `result` while it runs."""

    call: ToolCall
    request: PermissionRequest | None = None
    answer: Answered | None = None
    output: str = ""
    result: ToolResult | None = None


class Asked(Struct, tag_field="type", tag="asked"):
    """A question, and its answer once it has one."""

    question: Question
    answer: Answered | None = None


Block: TypeAlias = (
    Prompted
    | TextDelta
    | ThinkingDelta
    | ToolUse
    | Asked
    | Plan
    | Retry
    | Notice
    | Handoff
    | Check
    | Failed
    | Done
    | Undone
)


def fold(entries: Iterable[Entry]) -> dict[int, Block]:
    """What there is to show, each under the number of the entry that it began with. A turn has one plan, its last."""
    blocks: dict[int, Block] = {}
    calls: dict[str, ToolUse] = {}
    asked: dict[str, ToolUse | Asked] = {}
    plans: dict[str | None, int] = {}
    for entry in joined(entries):
        match item := entry.item:
            case Prompted():
                blocks[entry.number], plans = item, plans if item.steer else {}
            case ToolCall():
                blocks[entry.number] = calls[item.id] = ToolUse(item)
            case ToolUpdate():
                if use := calls.get(item.id):
                    use.output += item.output
            case ToolResult():
                if use := calls.get(item.id):
                    use.result, use.output = item, item.output or use.output
            case PermissionRequest():
                if use := calls.get(item.tool_call_id):
                    use.request, asked[item.id] = item, use
            case Question():
                blocks[entry.number] = asked[item.id] = Asked(item)
            case Answered():
                if block := asked.get(item.id):
                    block.answer = item
            case Plan():
                blocks[plans.setdefault(item.parent_id, entry.number)] = item
            case (
                TextDelta() | ThinkingDelta() | Retry() | Notice() | Handoff() | Check() | Failed() | Done() | Undone()
            ):
                blocks[entry.number] = item
            case UsageUpdate() | Unknown():
                pass
            case _:
                assert_never(item)
    return blocks


def briefing(entries: Iterable[Entry]) -> "Briefing":
    """A tool call that never ended may have had its effect all the same, so it is there too."""
    made = Briefing()
    for block in fold(entries).values():
        if isinstance(block, ToolUse):
            made.add(block.call)
            made.add(block.result or ToolResult(block.call.id, "cancelled", block.output))
        elif isinstance(block, Asked):
            if block.answer and block.answer.allow:
                made.add(TextDelta(block.question.text))
                made.add(Prompted(block.answer.text))
        else:
            made.add(block)
    return made


class Briefing:
    """The latest of a conversation, in words that any agent can read. What a subagent said is left out."""

    def __init__(self) -> None:
        self._entries: list[str] = []
        self._said: list[str] = []
        self._calls: dict[str, ToolCall] = {}
        self.is_cut = False

    def add(self, item: Item) -> None:
        """A message must be whole, as `joined` leaves it."""
        match item:
            case Prompted(text, images):
                self._keep(f"User: {text}" + "\n[an image]" * images)
            case TextDelta(text, None):
                self._said.append(text)
            case Undone(files=files) if files:
                self._keep(item.note())
            case Check(command, exit_code, output):
                ending = "" if item.passed else output[-LONGEST_DETAIL:]
                self._keep(f"Check (exit code {exit_code}): {command}\n{ending}".rstrip())
            case ToolCall():
                self._calls[item.id] = item
            case ToolResult() if item.id in self._calls:
                self._keep(_summary(self._calls.pop(item.id), item))

    def text(self, changed_files: Sequence[str] | None = None) -> str:
        """What to put before the task. It is empty if nothing has happened yet."""
        self._keep()
        lines = ["[Earlier parts are left out.]", *self._entries] if self.is_cut else list(self._entries)
        if changed_files:
            lines.append(f"Files changed for the current task: {_listed(changed_files)}")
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
            self.is_cut = True


def _summary(call: ToolCall, result: ToolResult) -> str:
    """With its arguments, so that a call with effects outside the folder is not made again."""
    import json

    arguments = "" if result.diff or not call.input else " " + _cut(json.dumps(call.input, default=str), LONGEST_DETAIL)
    outcome = _cut(result.diff, LONGEST_ENTRY) if result.diff else _cut(result.output, LONGEST_DETAIL)
    return f"Tool call ({result.status}): {call.title}{arguments}\n{outcome}".rstrip()


def _listed(files: Sequence[str]) -> str:
    return ", ".join(files[:MOST_FILES]) + (f" and {len(files) - MOST_FILES} more" if len(files) > MOST_FILES else "")


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + " [cut]"
