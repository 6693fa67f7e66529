"""`tackroom sessions`."""

import contextlib
import os
from pathlib import Path

import click

from .. import history
from .._transcript import joined
from ..history._store import Store
from ..terminal._text import one_line
from ._history import SHORT_ID, errors_as_json, file_option, print_json

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group("sessions", invoke_without_command=True)
@click.option("-s", "--search", metavar="WORDS", default="", help="Only those that hold each of these words.")
@click.option("-C", "--cwd", metavar="DIR", help="Only those of this folder.")
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True, help="How many to list.")
@file_option
@_as_json
@click.pass_context
def command(context: click.Context, search: str, cwd: str | None, limit: int, file: Path | None, as_json: bool) -> None:
    """List and search the stored conversations, latest first.

    \b
      tackroom sessions --search "flaky test"
      tackroom sessions show 3f2a
      tackroom chat --resume 3f2a
    """
    if context.invoked_subcommand:
        given = {"file": file, "as_json": as_json}
        context.default_map = {context.invoked_subcommand: {name: value for name, value in given.items() if value}}
        return
    with errors_as_json(as_json):
        found = history.sessions(cwd=cwd, search=search, limit=limit + 1, file=file)
    if as_json:
        print_json(found[:limit])
        return
    home = os.path.join(os.path.expanduser("~"), "")
    rows = [
        (
            each.id[:SHORT_ID],
            "running" if each.running else f"{each.updated_at.astimezone():%Y-%m-%d %H:%M}",
            one_line(each.agent),
            f"{each.turns} turn{'s' * (each.turns != 1)}",
            one_line(os.path.join("~", each.cwd.removeprefix(home)) if each.cwd.startswith(home) else each.cwd),
            one_line(each.title),
        )
        for each in found[:limit]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for id, *facts, title in rows:
        middle = "  ".join(fact.ljust(width) for fact, width in zip(facts, widths[1:], strict=False))
        click.echo(f"{click.style(id.ljust(widths[0]), fg='cyan')}  {click.style(middle, dim=True)}  {title}".rstrip())
    if not rows:
        click.echo("No conversation matches." if search or cwd else "No conversations are stored yet.", err=True)
    elif len(found) > limit:
        click.secho("There are more. Raise --limit, or use --search.", dim=True, err=True)


@command.command()
@click.argument("id")
@click.option("--last", metavar="N", type=click.IntRange(1), help="Only the last N turns.")
@click.option("--diff", is_flag=True, help="End each turn with all that it changed.")
@file_option
@_as_json
def show(id: str, last: int | None, diff: bool, file: Path | None, as_json: bool) -> None:
    """Read a conversation. The start of its id will do."""
    with errors_as_json(as_json), contextlib.closing(Store.existing(file)) as store:
        conversation = store.require(id)
        entries = store.entries(conversation, slice(last and -last, None))
    if as_json:
        print_json({"conversation": conversation, "entries": joined(entries)})
        return
    from ..terminal._replay import replay
    from ..terminal._terminal import console_on

    facts = [
        conversation.id,
        conversation.agent,
        conversation.cwd,
        f"{conversation.updated_at.astimezone():%Y-%m-%d %H:%M}",
    ]
    click.secho(one_line(" · ".join(facts)) + "\n", dim=True)
    replay(console_on(1), entries, Path(conversation.cwd), diffs=diff)


@command.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@file_option
@_as_json
def delete(ids: tuple[str, ...], file: Path | None, as_json: bool) -> None:
    """Erase conversations, with what they keep for undo."""
    with errors_as_json(as_json), contextlib.closing(Store.existing(file)) as store:
        found = list({each.id: each for each in map(store.require, ids)}.values())
        for each in found:
            store.delete(each.id)
            if not as_json:
                kept = " The agent's own copy stays." if each.session_id else ""
                click.echo(one_line(f'Deleted {each.id[:SHORT_ID]}, "{each.title}".{kept}'))
    if as_json:
        print_json(found)
