"""What every board command shares: which board, as whom, and in which form."""

import functools
import getpass
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

if TYPE_CHECKING:
    from tackroom.board import Board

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


@contextmanager
def opened(location: str | None) -> Iterator["Board"]:
    """The board, with its refusals as the command's errors."""
    from tackroom.board import Board, BoardError

    try:
        with Board(location) as board:
            yield board
    except BoardError as error:
        raise click.ClickException(str(error)) from None


def on_board(function: Callable[..., tuple[object, Any]]) -> Callable[..., None]:
    """Makes a command of a function that takes a board and a member, and returns its data and how that looks."""

    @board_option
    @member_option
    @json_option
    @functools.wraps(function)
    def command(location: str | None, name: str | None, as_json: bool, **arguments: Any) -> None:
        with opened(location) as board:
            data, view = function(board, board.member(person(name)), **arguments)
        if as_json:
            click.echo(msgspec.json.encode(data))
        else:
            from rich.console import Console

            Console(highlight=False).print(view, soft_wrap=hasattr(view, "plain"))

    return command


class TaskId(click.ParamType):
    """A number, with or without the # that views show."""

    name = "task"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return int(click.INT.convert(str(value).removeprefix("#"), param, ctx))


class Word(click.Choice[str]):
    """A choice in any letter case, with a hyphen or a space for an underscore."""

    def normalize_choice(self, choice: str, ctx: click.Context | None) -> str:
        return choice.lower().replace("-", "_").replace(" ", "_")
