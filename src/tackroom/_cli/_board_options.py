"""What every board command shares: which board, as whom, and in which form."""

import functools
import getpass
from collections.abc import Callable
from typing import Any

import click
import msgspec

board_option = click.option(
    "--board",
    "location",
    metavar="PATH|URL",
    help="A SQLite file or a postgresql:// URL.  [default: TACKROOM_BOARD, else this repository's]",
)
member_option = click.option(
    "--as",
    "name",
    metavar="NAME",
    envvar="TACKROOM_MEMBER",
    help="Who you are.  [default: TACKROOM_MEMBER, else your login]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def person(name: str | None) -> str:
    return name or getpass.getuser()


def on_board(function: Callable[..., tuple[object, Any]]) -> Callable[..., None]:
    """Makes a command of a function that takes a board and a member, and returns its data and how that looks."""

    @board_option
    @member_option
    @json_option
    @functools.wraps(function)
    def command(location: str | None, name: str | None, as_json: bool, **arguments: Any) -> None:
        from ..board import Board

        with Board(location) as board:
            data, view = function(board, board.member(person(name), person=True), **arguments)
        if as_json:
            click.echo(msgspec.json.encode(data))
        else:
            from rich.console import Console

            Console(highlight=False).print(view, soft_wrap=hasattr(view, "plain"))

    return command


class TaskId(click.types.IntParamType):
    """A number, with or without the # that views show."""

    name = "task"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number: Any = str(value).removeprefix("#")
        return super().convert(number, param, ctx)


class Word(click.Choice[str]):
    """A choice in any letter case, with a hyphen or a space for an underscore."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).lower().replace("-", "_").replace(" ", "_")
