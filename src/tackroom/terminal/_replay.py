"""Stored turns, drawn much as they looked when they ran."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import assert_never

from rich.console import Console, Group
from rich.text import Text

from .._events import Check, Done, Handoff, Notice, Plan, Retry, TextDelta, ThinkingDelta
from .._transcript import Asked, Block, Entry, Failed, Prompted, ToolUse, Undone, fold
from . import _lines
from ._markdown import draw
from ._stops import CUT_SHORT
from ._text import one_line, printable


def replay(console: Console, entries: Sequence[Entry], cwd: Path, *, diffs: bool = False) -> None:
    """With `diffs`, each turn ends with all that it changed."""
    last: Block | None = None
    for block in fold(entries).values():
        if lines := list(_drawn(block, console, cwd)):
            if last and not (isinstance(last, ToolUse | Check) and isinstance(block, ToolUse | Check)):
                console.line()
            on_screen = console.is_terminal
            console.print(Group(*lines) if on_screen else Text("\n").join(lines), soft_wrap=not on_screen)
            last = block
        if ended := block.result if isinstance(block, Done) else block.partial if isinstance(block, Failed) else None:
            if last and not lines:
                console.line()
            if diffs and ended.diff:
                _patch(console, ended.diff)
            console.print(_lines.summary(ended), soft_wrap=not console.is_terminal)
            last = block


def _drawn(block: Block, console: Console, cwd: Path) -> Iterator[Text]:
    match block:
        case Prompted(text, images):
            said = printable(text + "\n[an image]" * images).strip().replace("\n", "\n  ")
            yield Text.assemble(("> ", "bold cyan"), (said, "bold"))
        case TextDelta(text, parent_id):
            if parent_id is None and text.strip():
                yield from draw(console, text) if console.is_terminal else [Text(printable(text).strip("\n"))]
        case ToolUse(call, _, answer, output, result):
            yield _lines.finished(call, result, cwd) if result else _lines.tool(call, cwd, ("■", "dim"))
            if answer and not answer.allow:
                yield from _lines.output(answer.text)
            elif result and result.diff and result.status == "completed":
                yield from _lines.diff(result.diff, cwd)
            elif call.kind == "shell" or (result and result.status == "failed"):
                yield from _lines.output(output)
        case Asked(question, answer):
            yield Text.assemble(("? ", "bold yellow"), printable(question.text))
            yield Text(f"  {printable(answer.text) if answer and answer.allow else 'Not answered'}", "dim")
        case Check():
            yield from _lines.check(block)
        case Plan():
            yield from _lines.plan(block)
        case Notice(text, level):
            yield Text(f"! {printable(text)}", "yellow" if level == "warning" else "dim")
        case Handoff(from_agent, to_agent, cause):
            yield Text(one_line(f"→ {to_agent} takes over from {from_agent}. {cause}"), "yellow")
        case Undone():
            yield Text(_lines.undone(block), "yellow")
        case Failed(message=message):
            yield Text.assemble(("Error: ", "bold red"), printable(message))
        case Done(ended):
            if ended.stop_reason != "done":
                yield Text(CUT_SHORT.get(ended.stop_reason, "Cancelled."), "yellow")
        case ThinkingDelta() | Retry():
            pass
        case _:
            assert_never(block)


def _patch(console: Console, diff: str) -> None:
    """One that goes to a file or to `git apply` keeps every tab and line end."""
    if console.is_terminal:
        for line in diff.removesuffix("\n").split("\n"):
            console.print(Text(printable(line), {"+": "green", "-": "red"}.get(line[:1], "")))
    else:
        console.file.write(diff)
