"""`tackroom completion`, and the values that a shell is offered. click has the scripts, the flags and the choices."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

import click
from click.shell_completion import CompletionItem, get_completion_class

from .._errors import TackroomError

_VARIABLE = "_TACKROOM_COMPLETE"
MOST_SESSIONS = 30


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags, agents and sessions in a shell.

    \b
      tackroom completion bash >> ~/.bashrc
      tackroom completion zsh >> ~/.zshrc
      tackroom completion fish > ~/.config/fish/completions/tackroom.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "tackroom", _VARIABLE).source())


def matching(helps: Mapping[str, str], start: str) -> list[CompletionItem]:
    """The script for fish cuts a help at its first comma."""
    return [CompletionItem(each, help=text.replace(",", "")) for each, text in helps.items() if each.startswith(start)]


def complete_values(command: click.Command) -> None:
    """A parameter is known by what its help calls the value, so that a new one needs nothing here."""
    for parameter in command.params:
        if offer := _OFFERS.get((parameter.metavar or parameter.name or "").upper().rstrip(".")):
            parameter.shell_complete = offer  # type: ignore[method-assign,assignment]
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        complete_values(inner)


def _agents(context: click.Context, start: str) -> list[CompletionItem]:
    from .._agents import registry

    ids = list(registry.BUILT_IN)
    with contextlib.suppress(TackroomError):  # The command itself will say what is wrong with the config.
        ids = registry.ids()
    return matching(dict.fromkeys(ids, ""), start)


def _sessions(context: click.Context, start: str) -> list[CompletionItem]:
    """The latest, and this folder's first."""
    from .. import history
    from ..terminal._text import one_line
    from ._history import SHORT_ID

    file, found = context.params.get("file"), []
    with contextlib.suppress(TackroomError, OSError):
        for cwd in (Path.cwd(), None):
            found += history.sessions(cwd=cwd, limit=1000 if start else MOST_SESSIONS, file=file)
    helps = {each.id[: max(SHORT_ID, len(start))]: one_line(f"{each.agent}: {each.title}") for each in found}
    return matching(helps, start)[:MOST_SESSIONS]


def _paths(kind: str) -> Callable[[click.Context, str], list[CompletionItem]]:
    return lambda context, start: [CompletionItem(start, type=kind)]


_OFFERS = {
    **dict.fromkeys(["AGENT", "ENGINE"], _agents),
    "ID": _sessions,
    "DIR": _paths("dir"),
    **dict.fromkeys(["FILE", "PATH"], _paths("file")),
}
