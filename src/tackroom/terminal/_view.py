"""One turn on the screen: what is finished scrolls up, and what is not stays in a live region below it."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, assert_never

from rich.console import Console, Group
from rich.control import Control
from rich.live import Live
from rich.segment import ControlType
from rich.text import Text

from .._events import (
    Check,
    Done,
    Event,
    Handoff,
    Notice,
    PermissionRequest,
    Plan,
    Question,
    Quota,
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
from . import _lines
from ._text import one_line, printable

FRAME = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ERASE_ABOVE = Control((ControlType.CURSOR_UP, 1), (ControlType.ERASE_IN_LINE, 2))
_STOPPED = {
    "max_tokens": "Cut off",
    "max_turns": "Out of steps",
    "refusal": "Declined",
    "denied": "Stopped by a refusal",
}


class TurnView:
    """Takes a turn's events, and draws them."""

    def __init__(self, out: Console, err: Console, cwd: Path, *, print_answer: bool) -> None:
        self.status = "Working"
        #: The tool calls whose diff a permission prompt has shown already.
        self.previewed: set[str] = set()
        self._out, self._err, self._cwd, self._print_answer = out, err, cwd, print_answer
        self._streams = print_answer and out.is_terminal
        self._began = time.monotonic()
        self._live: Live | None = None
        self._held: list[Event] | None = None
        self._calls: dict[str, ToolCall] = {}
        self._commands: dict[str, str] = {}
        self._progress: dict[str, str] = {}
        self._quotas: list[Quota] = []
        self._thought = ""
        self._arrived: list[str] = []
        self._tail: list[Text] = []
        #: What was printed last. A blank line parts one kind from another.
        self._last = ""
        #: The message so far, and what was printed last before it.
        self._message: list[str] = []
        self._before = ""
        #: How many rows it has printed. `None` once they cannot be erased: others follow, or some have scrolled away.
        self._rows: int | None = 0
        #: A retry in the middle of a message, which shows only until the message goes on.
        self._retry: Text | None = None
        self._blocks = None
        if self._streams or err.is_terminal:
            from ._markdown import Blocks

            self._blocks = Blocks()

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        ticker = asyncio.create_task(self._tick())
        self._start()
        try:
            yield
        finally:
            ticker.cancel()
            self._stop()
            self._release()
            if self._streams:
                self._end_message()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the screen to a prompt. Events wait until it is over."""
        self._stop()
        self._end_message()
        self._gap("prompt", self._err)
        self._rows = None
        self._held = []
        live = self._live
        try:
            yield
        finally:
            if self._held is not None:
                self._release()
                if live:
                    self._start()

    def handle(self, event: Event) -> None:
        if self._held is not None:
            self._held.append(event)
            return
        match event:
            case TextDelta(text, None) if self._blocks:
                if not self._message:
                    self._before, self._rows = self._last, 0
                self._message.append(text)
                self._arrived.append(text)
                self._thought, self._retry = "", None
            case ThinkingDelta(text, None):
                self._thought = (self._thought + text)[-400:]
            case ToolCall():
                self._thought = ""
                self._calls[event.id] = event
                if event.parent_id is None:
                    self._end_message()
                    self._message, self._retry = [], None
            case PermissionRequest(command=str(command)):
                self._commands[event.tool_call_id] = command
            case ToolUpdate(id, output):
                self._progress[id] = (self._progress.get(id, "") + output)[-2000:]
            case ToolResult() if call := self._calls.pop(event.id, None):
                self._tool_result(call, event)
            case Check():
                self._note(*_lines.check(event))
                self._message, self._retry = [], None
            case Plan(steps) if steps and self._err.is_terminal:
                self._note(*_lines.plan(event))
            case Retry(reason, _, delay, _, discarded):
                again = f"Trying again in {delay:.0f}s" if delay and delay >= 1 else "Trying again"
                line = _lines.clipped((f"↻ {again}: {one_line(reason)}", "yellow"))
                if discarded and self._message:
                    self._take_back(discarded, line)
                elif self._message and self._live:
                    self._retry = line
                elif self._message and not self._err.is_terminal:
                    self._err.print(line, soft_wrap=True)
                else:
                    self._note(line)
            case Notice(text, level) if level == "warning" or self._err.is_terminal:
                self._note(Text(f"! {printable(text)}", "yellow" if level == "warning" else "dim"))
            case UsageUpdate(quotas=quotas) if quotas:
                self._quotas = quotas
            case Handoff(from_agent, to_agent, cause):
                self._quotas = []
                self._note(Text(one_line(f"→ {to_agent} takes over from {from_agent}. {cause}"), "yellow"))
                self._message, self._retry = [], None
            case TextDelta() | ThinkingDelta() | PermissionRequest() | ToolResult() | Plan() | Notice():
                pass  # The cases above take those of these that are shown.
            case Question() | UsageUpdate() | Unknown() | Done():
                pass
            case _:
                assert_never(event)

    def finish(self, result: Result[Any] | None) -> None:
        """`result` is the partial one where the turn failed."""
        if self._print_answer and not self._streams and result and (text := printable(result.text)).strip():
            sys.stdout.write(text if text.endswith("\n") else text + "\n")
            sys.stdout.flush()
        if self._err.is_terminal and result and (result.session_id or self._last):
            why = "Cancelled" if self.status == "Cancelling" else _STOPPED.get(result.stop_reason)
            stopped = [(why, "yellow"), (" · ", "dim")] if why else []
            self._print(
                "summary",
                self._err,
                [Text.assemble(*stopped, _lines.summary(result), *map(_lines.quota, self._quotas))],
            )

    def _tool_result(self, call: ToolCall, result: ToolResult) -> None:
        self._progress.pop(call.id, None)
        if command := self._commands.pop(call.id, None):
            call = ToolCall(call.id, call.kind, call.name, command, {}, call.paths, call.parent_id)
        lines = [_lines.finished(call, result, self._cwd)]
        if self._err.is_terminal:
            if result.diff and result.status == "completed" and call.id not in self.previewed:
                lines += _lines.diff(result.diff, self._cwd)
            elif result.status == "failed" or (call.kind == "shell" and result.status == "completed"):
                lines += _lines.output(result.output)
        self._print("tool", self._err, lines)

    def _note(self, *lines: Text) -> None:
        self._end_message()
        self._print("tool", self._err, lines)

    def _take_back(self, discarded: str, note: Text) -> None:
        """Remove the end of the message. What can no longer be erased is followed by the note, and the message anew."""
        from ._markdown import Blocks

        assert self._blocks
        kept = "".join(self._message).removesuffix(discarded)
        unprinted = self._blocks.rest + "".join(self._arrived)
        self._message, self._arrived = [kept], []
        if self._rows and self._out.is_interactive and self._rows < self._out.height - 1:
            if self._live:
                self._live.update(Text(), refresh=True)
            self._out.control(*[_ERASE_ABOVE] * self._rows)
            self._last = self._before
        elif unprinted.endswith(discarded):
            self._blocks.rest, self._arrived = "", [unprinted.removesuffix(discarded)]
            return
        else:
            self._print("tool", self._err, [note])
            self._before = self._last
        self._blocks, self._arrived, self._rows = Blocks(), [kept], 0

    def _release(self) -> None:
        held, self._held = self._held or [], None
        for event in held:
            self.handle(event)

    def _take_text(self) -> None:
        """Text goes to stdout as it settles. Where stdout takes only the answer, we cannot yet tell what this is."""
        from ._markdown import draw

        assert self._blocks
        self._blocks.rest += "".join(self._arrived)
        self._arrived.clear()
        if self._streams:
            for piece, continued in self._blocks.take():
                self._print("more" if continued else "text", self._out, draw(self._out, piece))
        if self._live:
            self._tail = draw(self._err, self._blocks.rest if self._streams else self._blocks.rest[-2000:])

    def _end_message(self) -> None:
        if self._blocks and (self._arrived or self._blocks.rest):
            from ._markdown import Blocks, draw

            self._take_text()
            blocks, self._blocks, self._tail = self._blocks, Blocks(), []
            console = self._out if self._streams else self._err
            self._print("more" if blocks.continues else "text", console, draw(console, blocks.rest))

    def _gap(self, kind: str, console: Console) -> None:
        together = kind == "more" or (kind == "tool" and self._last in ("tool", "prompt"))
        if self._last and not together and console.is_terminal:
            console.line()
            self._count(1, kind, console)
        self._last = kind

    def _count(self, rows: int, kind: str, console: Console) -> None:
        if console.is_terminal and self._rows is not None:
            self._rows = self._rows + rows if kind in ("text", "more") and console is self._out else None

    def _print(self, kind: str, console: Console, lines: Sequence[Text]) -> None:
        if not lines:
            return
        if self._live and self._live.is_started:
            self._live.update(Text(), refresh=True)  # It cannot make room for another stream's output by itself.
        with console:
            self._gap(kind, console)
            console.print(
                Group(*lines) if console.is_terminal else Text("\n").join(lines), soft_wrap=not console.is_terminal
            )
        self._count(len(lines), kind, console)

    def _start(self) -> None:
        if self._err.is_interactive:
            self._live = Live(
                console=self._err, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()

    def _stop(self) -> None:
        if self._live:
            self._live.stop()

    async def _tick(self) -> None:
        while self._blocks:
            began = time.monotonic()
            if self._held is None:
                if self._arrived:
                    self._take_text()
                if self._live:
                    self._live.update(self._unfinished(), refresh=True)
            await asyncio.sleep(max(FRAME, 3 * (time.monotonic() - began)))  # Drawing never takes most of the time.

    def _unfinished(self) -> Group:
        elapsed = time.monotonic() - self._began
        spinner = (_SPINNER[int(elapsed / FRAME) % len(_SPINNER)], "cyan")
        lines = list(self._tail)
        if lines and self._last and not (self._blocks and self._blocks.continues):
            lines.insert(0, Text())
        if self._calls and (lines or self._last not in ("", "tool", "prompt")):
            lines.append(Text())
        for call in self._calls.values():
            lines += [_lines.tool(call, self._cwd, spinner), *_lines.output(self._progress.get(call.id, ""))[-3:]]
        if lines or self._last:
            lines.append(Text())
        if self._retry:
            lines.append(self._retry)
        thought = one_line(self._thought.strip().rpartition("\n")[2].replace("**", ""))
        status = "Thinking" if thought and self.status == "Working" else self.status
        clock = f"{elapsed:.0f}s" if elapsed < 60 else _lines.seconds(elapsed)
        hint = "Ctrl-C again stops everything" if status == "Cancelling" else thought
        lines.append(_lines.clipped(spinner, f" {status} ", (clock, "dim"), (f"  {hint}", "dim italic")))
        if self._rows and self._rows + len(lines) >= self._err.height:
            self._rows = None
        return Group(*lines[-max(self._err.height - 2, 1) :])
