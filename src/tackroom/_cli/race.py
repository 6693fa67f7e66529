"""`tackroom race`."""

import sys
from collections.abc import Sequence
from typing import Any

import click
from rich.console import Console

from .._agents.registry import AUTO
from .._errors import TackroomError
from .._options import AgentConfig, Until
from .._session.race import Race, race
from ..terminal._markdown import draw
from ..terminal._text import printable
from ._agent_options import AgentSelection, agent_options
from ._interrupts import run_async
from ._race_view import RaceLines, RaceView
from ._until import until_options
from .run import read_prompt


@click.command("race")
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@until_options
@click.option("--all", "wait_for_all", is_flag=True, help="Wait for every entry, and compare them.")
@click.option("--apply/--no-apply", default=True, help="With --no-apply, print the winner's patch and change nothing.")
@agent_options(
    every=True,
    without=("resume", "fork", "record", "track_changes"),
    agent_help="An entry: an id such as claude, or ID:MODEL. Repeat it, also with the same.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON, with its `entry`.")
def command(
    words: tuple[str, ...],
    selection: AgentSelection,
    until: Until | None,
    wait_for_all: bool,
    apply: bool,
    as_json: bool,
) -> None:
    """Give several agents one task, and apply the work of the first that passes the checks.

    Each works in a private copy of this folder as it is now, where it may edit and run commands in a sandbox. A budget
    is for all of them together.

    \b
      tackroom race -a claude -a codex --until 'pytest -q' "Fix the test"
      tackroom race -a claude:opus,claude:sonnet --all --no-apply --until make "Tidy up"
    """
    if until is None:
        raise click.UsageError("A race needs --until, the check that chooses its winner, such as 'pytest -q'.")
    if selection.names == [AUTO]:
        raise click.UsageError("Name the agents that race, as in -a claude -a codex. `tackroom doctor` lists yours.")
    if selection.asks():
        raise click.UsageError("Nobody is asked during a race. Pass --permissions edit, or another policy.")
    agents, names = selection.agent(default="edit"), _told_apart(selection.names)
    options = {"history": selection.keeps_history(), **selection.options}
    view = RaceLines() if as_json else RaceView(names)
    won = watch(agents, read_prompt(words), view, until=until, wait_for_all=wait_for_all, apply=apply, **options)
    if as_json:
        return
    if apply and sys.stdout.isatty():
        console = Console(highlight=False)
        console.print(*draw(console, won.winner.text), sep="\n")
    else:
        _print(won.winner.text.strip() + "\n" if apply else won.winner.diff or "", is_patch=not apply)


def watch(
    agents: Sequence[AgentConfig], prompt: str, view: RaceView | RaceLines, *, apply: bool = True, **options: Any
) -> Race[Any]:
    try:
        with view:
            won = run_async(race(agents, prompt, apply=apply, on_progress=view.show, **options))
    except TackroomError as error:
        view.failed(error)
        is_kept = all(entry.conversation for entry in error.entries if entry.outcome == "passed")
        if error.partial and not is_kept and isinstance(view, RaceView):  # This is the only place that has it.
            _print(error.partial.diff or "", is_patch=True)
        raise
    view.won(won, applied=apply)
    return won


def _print(text: str, *, is_patch: bool) -> None:
    """A patch that goes to a file or to `git apply` keeps every byte."""
    if is_patch and not sys.stdout.isatty():
        sys.stdout.buffer.write(text.encode())
    elif text.strip():
        click.echo(printable(text), nl=False)


def _told_apart(names: Sequence[str]) -> list[str]:
    return [
        name if names.count(name) == 1 else f"{name} #{names[: at + 1].count(name)}" for at, name in enumerate(names)
    ]
