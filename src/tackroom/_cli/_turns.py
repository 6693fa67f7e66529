"""What `run` and `chat` share around a turn: who approves, Ctrl-C, and the report of what was refused."""

import asyncio
import contextlib
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import click

from .._events import PermissionRequest, Result
from .._options import AgentConfig
from .._session.turn import Turn
from ..terminal import Terminal, _keyboard, _standing
from ..terminal._text import one_line
from ._interrupts import first_ctrl_c
from ._selection import AgentSelection


def agents_for(selection: AgentSelection, terminal: Terminal, names: Sequence[str] = ()) -> list[AgentConfig]:
    if _keyboard.present():
        return selection.agent(names, default="ask", approve=terminal.approve, on_question=terminal.answer)

    chain = selection.agent(names)
    if selection.asks(names):
        raise click.UsageError("The policy `ask` needs a terminal. Pass --permissions or --allow to decide ahead.")
    return chain


@contextlib.contextmanager
def cancellable(turn: Turn[Any], terminal: Terminal) -> Iterator[None]:
    """The first Ctrl-C cancels the turn."""
    cancels = []

    def cancel() -> None:
        terminal._cancelling()
        cancels.append(asyncio.ensure_future(turn.cancel()))

    with first_ctrl_c(cancel):
        yield


def _flags_for(request: PermissionRequest, selection: AgentSelection) -> str:
    rules = _standing.rules_for(request, selection.cwd) or [request.kind]
    if rules == ["shell"] and not selection.options.get("sandbox"):
        return "--permissions edit --sandbox, or --allow shell for any command, unconfined"
    if rules == [_standing.ALL_EDITS]:
        return "--permissions edit"
    return shlex.join(word for rule in rules for word in ("--allow", rule))


def report_refusals(result: Result[Any] | None, selection: AgentSelection, terminal: Terminal) -> None:
    """Those that the user gave by hand need no explaining."""
    lines = []
    for request in result.denied if result else ():
        if request.id in terminal._asked:
            continue
        from ..terminal import _lines

        what = one_line(_lines.subject(request, selection.cwd))
        what = what if len(what) <= 100 else what[:99] + "…"
        if rule := selection.forbidding(request, result.agent if result else ""):
            remedy = f"It is ruled out by {rule}."
        else:
            remedy = f"To allow it: {_flags_for(request, selection)}"
        lines.append(f"{request.kind} `{what}`. {one_line(remedy)}")
    for line in dict.fromkeys(lines):
        click.echo(f"{click.style('Refused:', fg='yellow', bold=True)} {line}", err=True)
