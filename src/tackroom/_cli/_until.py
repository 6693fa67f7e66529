"""The flags of `until`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from .._options import Until

_USUAL = Until(())
_FLAGS = [
    click.option(
        "--until", metavar="COMMAND", multiple=True, help="Send the agent back until this passes. Repeatable."
    ),
    click.option(
        "--rounds", metavar="N", type=click.IntRange(1), help=f"Each agent's tries at that.  [default: {_USUAL.rounds}]"
    ),
    click.option(
        "--check-timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, min_open=True),
        help=f"The limit for one check.  [default: {_USUAL.timeout}]",
    ),
    click.option(
        "--protect",
        metavar="PATH",
        multiple=True,
        help="Fail a round that changed this, such as 'tests/**'. Repeatable.",
    ),
]


def until_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags, and passes the command one argument for them all: `until`."""

    @functools.wraps(function)
    def command(
        *args: Any,
        until: tuple[str, ...],
        rounds: int | None,
        check_timeout: float | None,
        protect: tuple[str, ...],
        **others: Any,
    ) -> Any:
        if not until:
            if rounds or check_timeout or protect:
                raise click.UsageError("--rounds, --check-timeout and --protect need an --until, such as 'pytest -q'.")
            return function(*args, until=None, **others)
        given = Until(until, rounds or _USUAL.rounds, check_timeout or _USUAL.timeout, protect)
        return function(*args, until=given, **others)

    for flag in reversed(_FLAGS):
        flag(command)
    return command
