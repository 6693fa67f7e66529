"""One turn on the screen: what is finished scrolls up, and what is not stays in a live region below it."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from .._events import (
    Event,
    Handoff,
    Notice,
    PermissionRequest,
    Plan,
    Result,
    Retry,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    ToolUpdate,
)
from . import _lines
from ._text import one_line, printable

FRAME = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class View:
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
        self._thought = ""
        self._arrived: list[str] = []
        self._tail: list[Text] = []
        #: What was printed last. A blank line parts one kind from another.
        self._last = ""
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
                self._arrived.append(text)
                self._thought = ""
            case ThinkingDelta(text, None):
                self._thought = (self._thought + text)[-400:]
            case ToolCall():
                self._thought = ""
                self._calls[event.id] = event
                if event.parent_id is None:
                    self._end_message()
            case PermissionRequest(command=str(command)):
                self._commands[event.tool_call_id] = command
            case ToolUpdate(id, output):
                self._progress[id] = (self._progress.get(id, "") + output)[-2000:]
            case ToolResult() if call := self._calls.pop(event.id, None):
                self._tool_result(call, event)
            case Plan(steps) if steps and self._err.is_terminal:
                self._note(*_lines.plan(event))
            case Retry(reason, _, delay):
                again = f"Trying again in {delay:.0f}s" if delay and delay >= 1 else "Trying again"
                self._note(_lines.clipped((f"↻ {again}: {one_line(reason)}", "yellow")))
            case Notice(text, level) if level == "warning" or self._err.is_terminal:
                self._note(Text(f"! {printable(text)}", "yellow" if level == "warning" else "dim"))
            case Handoff(from_agent, to_agent, cause):
                self._note(Text(one_line(f"→ {to_agent} takes over from {from_agent}. {cause}"), "yellow"))

    def finish(self, result: Result[Any] | None) -> None:
        """`result` is the partial one where the turn failed."""
        if self._print_answer and not self._streams and result and (text := printable(result.text)).strip():
            sys.stdout.write(text if text.endswith("\n") else text + "\n")
            sys.stdout.flush()
        if self._err.is_terminal and result and (result.session_id or self._last):
            stopped = [("Cancelled", "yellow"), (" · ", "dim")] if self.status == "Cancelling" else []
            self._print("summary", self._err, [Text.assemble(*stopped, _lines.summary(result))])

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
        self._last = kind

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
        thought = one_line(self._thought.strip().rpartition("\n")[2].replace("**", ""))
        status = "Thinking" if thought and self.status == "Working" else self.status
        clock = f"{elapsed:.0f}s" if elapsed < 60 else _lines.seconds(elapsed)
        hint = "Ctrl-C again stops everything" if status == "Cancelling" else thought
        lines.append(_lines.clipped(spinner, f" {status} ", (clock, "dim"), (f"  {hint}", "dim italic")))
        return Group(*lines[-max(self._err.height - 2, 1) :])
