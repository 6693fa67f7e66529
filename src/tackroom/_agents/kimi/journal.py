"""Kimi Code's own record of a session, with a file for the main agent and one for each subagent.

Over ACP, Kimi 2.1 says `end_turn` also when a model call has failed or was cut off. It says nothing of tokens,
retries or a subagent's work. All of that is here.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..._driver.driver import Drift
from ..._events import Retry, StopReason

MAIN = "main"
#: By the reason for a turn's end, or the code of its error.
_STOPS: dict[str, StopReason] = {
    "cancelled": "cancelled",
    "blocked": "refusal",
    "provider.filtered": "refusal",
    "loop.max_steps_exceeded": "max_turns",
}


class _Record(Struct, tag_field="type", rename="camel"):
    pass


class Tokens(Struct, rename="camel"):
    input_other: int
    input_cache_read: int
    input_cache_creation: int
    output: int

    @property
    def input(self) -> int:
        return self.input_other + self.input_cache_read + self.input_cache_creation


class _Details(Struct, rename="camel"):
    status_code: int | None = None


class Failure(Struct):
    code: str
    message: str
    details: _Details = msgspec.field(default_factory=_Details)


class _Output(Struct, rename="camel"):
    output: Any = ""
    is_error: bool | None = None


class Outcome(_Record, tag="tool.result"):
    tool_call_id: str
    result: _Output


class _Began(_Record, tag="step.begin"):
    pass


class _Piece(Struct):
    type: str
    text: str = ""


class _Part(_Record, tag="content.part"):
    part: _Piece


class _StepEnd(_Record, tag="step.end"):
    finish_reason: str | None = None


class _Step(_Record, tag="context.append_loop_event"):
    event: Outcome | _Began | _Part | _StepEnd


class _Prompted(_Record, tag="turn.prompt"):
    pass


class _Spent(_Record, tag="usage.record"):
    usage: Tokens
    time: float = 0


class _Retrying(_Record, tag="turn.step.retrying"):
    error_message: str
    failed_attempt: int
    delay_ms: float
    status_code: int | None = None


class _Spawned(_Record, tag="subagent.spawned"):
    subagent_id: str
    parent_tool_call_id: str


class _Settled(_Record, tag="prompt.completed"):
    reason: str


class Ending(_Record, tag="turn.ended"):
    reason: str
    error: Failure | None = None


_Known = _Step | _Prompted | _Spent | _Retrying | _Spawned | _Settled | Ending
_decode = msgspec.json.Decoder(_Known).decode


class Entry(Struct):
    agent: str
    record: _Known


def has_standing_approvals(folder: Path) -> bool:
    """Whether someone has answered "for this session" in an earlier life of it."""
    return any(b'"sessionApprovalRule"' in file.read_bytes() for file in folder.glob("agents/*/wire.jsonl"))


class Journal:
    """What is added to the session in `folder` during one turn. A replay has no folder."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.ending: Ending | None = None
        #: Why the main agent's latest reply stopped. Its text has a piece for each attempt.
        self.finish_reason, self._attempts = "", [""]
        #: The call that started the subagent whose model has answered last.
        self.speaker: str | None = None
        self._offsets = {file: file.stat().st_size for file in self._files()}
        self._parents: dict[str, str] = {}
        self._balance = Counter[str]()
        self._prompted, self._spoke_at = False, 0.0

    @property
    def has_subagents_at_work(self) -> bool:
        """Each file is written in its own time, so a subagent's may lag behind the main agent's."""
        return bool(+self._balance)

    def stop_reason(self) -> StopReason | None:
        """`None` if the turn has failed, or has not ended."""
        if self.ending is None:
            return None
        if self.ending.reason == "completed":
            return "max_tokens" if self.finish_reason == "max_tokens" else "done"
        return _STOPS.get(self.ending.reason) or _STOPS.get(self.ending.error.code if self.ending.error else "")

    def mended_reply(self) -> str | None:
        """The latest reply, if it broke off. The model is shown its start, and may go on from that or repeat it."""
        if len(self._attempts) == 1:
            return None
        return functools.reduce(lambda old, new: new if new.startswith(old) else old + new, self._attempts)

    def news(self) -> Iterator[Entry]:
        for file in self._files():
            for line in self._more(file):
                try:
                    record = _decode(line)
                except Drift:  # Most records are of other types.
                    continue
                yield Entry(file.parent.name, record)

    def _files(self) -> list[Path]:
        files = self.folder.glob("agents/*/wire.jsonl") if self.folder else ()
        return sorted(files, key=lambda file: file.parent.name != MAIN)

    def _more(self, file: Path) -> list[bytes]:
        with contextlib.suppress(OSError), file.open("rb") as reading:
            reading.seek(offset := self._offsets.get(file, 0))
            lines = [line for line in reading if line.endswith(b"\n")]
            self._offsets[file] = offset + sum(map(len, lines))
            return lines
        return []

    def take(self, entry: Entry) -> Tokens | Retry | Outcome | None:
        """Note the entry, and return what the caller should hear of at once."""
        agent = entry.agent
        match record := entry.record:
            case _Spent(tokens, time):
                if agent != MAIN and time >= self._spoke_at:
                    self.speaker, self._spoke_at = self._parents.get(agent), time
                return tokens
            case _Retrying(message, attempt, delay, status):
                return Retry(message, attempt, delay / 1000, status)
            case _Step(Outcome() as outcome):
                return outcome
            case _Spawned(subagent, call):
                self._parents[subagent] = self._parents.get(agent, call)
                self._balance[subagent] += 1
            case Ending() if agent != MAIN:
                self._balance[agent] -= 1
            case _ if agent != MAIN:
                pass
            case _Prompted():
                self._prompted = True
            case _Step(_Began()):
                self._attempts = [*self._attempts, ""] if self.finish_reason == "error" else [""]
            case _Step(_Part(_Piece("text", text))):
                self._attempts[-1] += text
            case _Step(_StepEnd(reason)):
                self.finish_reason = reason or ""
            case Ending() if self._prompted:  # Or it is that of a turn that was cancelled.
                self.ending = record
            case _Settled("blocked" as reason):
                self.ending = Ending(reason)
        return None
