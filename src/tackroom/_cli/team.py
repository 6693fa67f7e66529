"""`tackroom team`."""

import os
import sys
from pathlib import Path

import click

from ..terminal._text import printable
from ._board_options import board_option
from ._failures import FAILED, exit_code
from ._interrupts import run_async

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path), default="team.toml")
_json = click.option("--json", "as_json", is_flag=True, help="Print the board's events, one a line.")


@click.group("team")
def command() -> None:
    """Let several agents work through the board."""


@command.command()
@_file
def init(file: Path) -> None:
    """Write a team's FILE (team.toml), from the agents that are installed."""
    from .._agents.status import detect
    from .._team.starter import starting_file

    if file.exists():
        raise click.UsageError(f"{file} exists already. Edit it, or name another file.")
    click.echo("Asking the installed agents whether they are logged in...", err=True)
    file.write_text(starting_file(run_async(detect()), Path.cwd()), encoding="utf-8")
    click.echo(f'Wrote {file}. Look it over, and then: tackroom team run {file} --goal "What you want"')


@command.command()
@_file
@click.option("--goal", metavar="TEXT", help="What the planner should turn into tasks first. - reads standard input.")
@board_option
@_json
def run(file: Path, goal: str | None, location: str | None, as_json: bool) -> None:
    """Run the team in FILE (team.toml) until no task can progress. Exits 0 only if all are done.

    The work is merged into the branch tackroom/team. Your checkout is never touched.
    """
    if goal is None and " " in str(file) and file.suffix != ".toml" and not os.path.exists(file):
        raise click.UsageError('That is no file. A goal needs its flag: tackroom team run --goal "..."')
    sys.exit(take_part(file, Path.cwd(), location, as_json, lead=True, goal=sys.stdin.read() if goal == "-" else goal))


@command.command()
@_file
@board_option
@_json
def worker(file: Path, location: str | None, as_json: bool) -> None:
    """Join a run from another process or machine, or wait for one, and work until it ends."""
    sys.exit(take_part(file, Path.cwd(), location, as_json, lead=False, goal=None))


def take_part(file: Path, cwd: Path, location: str | None, as_json: bool, *, lead: bool, goal: str | None) -> int:
    from .._team.config import load, with_standing_denials
    from .._team.worker import work
    from ..board import Board
    from ._team_view import RunWatcher, figures

    team = with_standing_denials(load(file), cwd)
    with Board(location) as board:
        if not lead and not any(each.ended_at is None for each in board.runs()):
            click.echo("Waiting for `tackroom team run` to start a run on this board.", err=True)
        watcher = RunWatcher(board, [member.name for member in team.members], as_json)
        try:
            with watcher.watching(from_start_of_run=lead):
                ending = work(team, board, cwd, lead=lead, goal=goal, on_run=watcher.follow, run_async=run_async)
        except click.exceptions.Exit:
            click.echo("Stopped. The work so far is kept, and `tackroom team run` goes on with it.", err=True)
            raise
        tokens, cost = figures(board.spend(run_id=ending.run.id))
    if not as_json:
        click.echo(printable(ending.run.summary or f"This worker can do no more. {ending.cause}"))
        if tokens != "-":
            click.echo(f"Used {tokens} tokens{'' if cost == '-' else f' and {cost}'}.")
    return 0 if ending.run.status == "done" else exit_code(ending.cause) if ending.cause else FAILED
