"""Turns whatever stops a command into one sentence and an exit code."""

import os
import sys
from collections.abc import Sequence
from contextvars import ContextVar

import click

from .. import _errors
from .._extras import extra_for, install_command
from ..terminal._text import printable

FAILED, USAGE, NOT_READY, LIMITED, FINDINGS, CHECKS_FAILED, INTERRUPTED = 1, 2, 3, 4, 5, 6, 130
#: What a shell reports for a program that SIGPIPE ended, as it does `cat` in `cat big | head`.
BROKEN_PIPE = 141

#: Where nobody reads stderr, this gathers what `warn` is given.
notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)

_CODES = {
    _errors.InvalidInput: USAGE,
    _errors.Unsupported: USAGE,
    _errors.NotInstalled: NOT_READY,
    _errors.NotAuthenticated: NOT_READY,
    _errors.RateLimited: LIMITED,
    _errors.BudgetExceeded: LIMITED,
    _errors.ChecksFailed: CHECKS_FAILED,
}


def exit_code(error: BaseException) -> int:
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), FAILED)


def complain(message: object) -> None:
    click.echo(f"{click.style('Error:', fg='red', bold=True)} {printable(str(message))}", err=True)


def warn(message: object) -> None:
    if (kept := notes.get()) is not None:
        kept.append(str(message))
        return
    click.echo(f"{click.style('Note:', fg='yellow', bold=True)} {printable(str(message))}", err=True)


def no_such_command(word: str, commands: Sequence[str]) -> click.UsageError:
    if " " in word.strip():
        return _Plain('A prompt needs a command before it: tackroom run "..."')
    return _Plain(f"There is no command called {word!r}. {_errors.suggestion(word, commands)}")


class _Plain(click.UsageError):
    def show(self, file: object = None) -> None:
        complain(self.message)


def report(error: BaseException, command: str | None) -> int | None:
    """Explain the error and give its exit code. `None` means a bug, which keeps its traceback."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    board = sys.modules.get("tackroom.board._error")
    match error:
        case KeyboardInterrupt() | click.Abort():
            return INTERRUPTED
        case BrokenPipeError():
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes stdout again as it exits.
            return BROKEN_PIPE
        case click.exceptions.NoArgsIsHelpError():
            return None
        case click.UsageError():
            message = error.format_message()
            if error.ctx and "Did you mean" not in message and type(error) is not click.UsageError:
                message += f" See `{error.ctx.command_path} --help`."
            complain(message)
            return USAGE
        case click.ClickException():
            complain(error.format_message())
            return error.exit_code
        case _errors.TackroomError():
            complain(error)
            return exit_code(error)
        case ImportError() if extra := extra_for(error, command):
            complain(f"This needs the {extra!r} extra. Install it with: {install_command(extra)}")
            return NOT_READY
        case OSError(strerror=str(reason)):
            complain(f"{reason}: {error.filename}" if error.filename else f"{reason}.")
            return FAILED
        case _ if board and isinstance(error, board.BoardError):
            complain(error)
            return FAILED
    return None
