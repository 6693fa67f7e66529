"""The terminal as a whole: it shows turns, and puts the agent's requests and questions to the person there."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import TackroomError
from .._events import PermissionRequest, Question, Result
from .._permissions import Deny
from . import _keyboard
from ._standing import StandingApprovals

if TYPE_CHECKING:
    from rich.console import Console, Group
    from rich.text import Text

    from .._session.turn import Turn
    from ._view import TurnView

T = TypeVar("T")

#: Seconds in which a turn can start its agent, before we load what draws it. The agent's own start then hides that.
HEAD_START = 0.06


def console_on(fd: int) -> "Console":
    from rich.console import Console

    # FORCE_COLOR must not turn a pipe into a terminal, or narration and a spinner would end up in it.
    return Console(stderr=fd == 2, force_terminal=os.isatty(fd), markup=False, emoji=False, highlight=False)


class Terminal:
    """The answer goes to stdout, and everything else to stderr. `cwd` is the folder that the agent works in."""

    def __init__(self, cwd: str | os.PathLike[str] = ".") -> None:
        self._cwd = Path(os.path.abspath(cwd))
        self._standing = StandingApprovals(self._cwd)
        self._one_prompt = asyncio.Lock()
        self._view: TurnView | None = None
        self._prompters: list[asyncio.Task[Any]] = []
        #: The ids of the requests that were put to the person.
        self._asked: set[str] = set()

    @cached_property
    def _out(self) -> "Console":
        return console_on(1)

    @cached_property
    def _err(self) -> "Console":
        return console_on(2)

    async def show(self, turn: "Turn[T]", *, print_answer: bool = True) -> Result[T]:
        """Run a turn that `stream` gave, and show it as it goes. In a pipe, stdout gets only the final answer."""
        view = None
        asking: list[asyncio.Task[Any]] = []
        try:
            async with turn:
                view = self._view = await self._new_view(print_answer)
                # Echoed typing would break up the live region. In a pipeline, a pager may own the terminal's modes.
                with _keyboard.echo(False) if self._out.is_terminal else contextlib.nullcontext(), view.shown():
                    try:
                        async for event in turn:
                            view.handle(event)
                            if isinstance(event, PermissionRequest) and event.pending:  # Under "ask".
                                asking.append(asyncio.create_task(self._reply(event)))
                    finally:
                        asking += self._prompters  # A prompt must not outlive us: it restores the terminal's modes.
                        for task in asking:
                            task.cancel()
                        await asyncio.gather(*asking, return_exceptions=True)
        except TackroomError as error:
            if view:
                view.finish(error.partial)
            raise
        finally:
            self._view = None
        view.finish(turn.result)
        return turn.result

    async def _new_view(self, print_answer: bool) -> "TurnView":
        if f"{__package__}._view" not in sys.modules:
            async with self._one_prompt:  # A prompt needs the view to stand aside.
                await asyncio.sleep(HEAD_START)
        from ._view import TurnView

        return TurnView(self._out, self._err, self._cwd, print_answer=print_answer)

    async def approve(self, request: PermissionRequest) -> bool | Deny:
        """For `permissions=`: shows the command or the diff, and takes yes, no, or always for this terminal's life."""
        from . import _asking

        async with self._one_prompt:
            if self._standing.allows(request):
                return True
            if not _keyboard.present():
                return Deny("Nobody is at a terminal to approve this.")
            self._asked.add(request.id)
            choices = _asking.choices(self._standing.scope(request))
            async with self._prompting(_asking.description(request, self._cwd)):
                if self._view and request.diff:
                    self._view.previewed.add(request.tool_call_id)
                while True:
                    word, _, reason = (await self._read(choices)).partition(" ")
                    match word.lower().rstrip(",.:"):
                        case "y" | "yes" if not reason:
                            return True
                        case "a" | "always" if not reason:
                            self._standing.add(request)
                            return True
                        case "n" | "no" | "":
                            return Deny(reason.strip() or "The user refused this.")

    async def answer(self, question: Question) -> str | list[str] | None:
        """For `on_question=`: takes an option's number, or any text. An empty line declines."""
        from . import _asking

        if not _keyboard.present():
            return None
        options = {str(number): option for number, option in enumerate(question.options, 1)}
        hint = "Your answer" if not options else f"{'Numbers' if question.multiple else 'A number'}, or your own answer"
        async with self._one_prompt, self._prompting(_asking.question(question, options)):
            typed = await self._read(_asking.prompt((hint, "dim")))
        numbers = typed.replace(",", " ").split()
        if question.multiple and numbers and all(number in options for number in numbers):
            return [options[number] for number in numbers]
        return options.get(typed, typed) or None

    async def _reply(self, request: PermissionRequest) -> None:
        verdict: bool | Deny = False
        try:
            verdict = await self.approve(request)
        finally:
            await (request.allow() if verdict is True else request.deny(getattr(verdict, "reason", "")))

    def _cancelling(self) -> None:
        if self._view:
            self._view.status = "Cancelling"

    @contextlib.asynccontextmanager
    async def _prompting(self, subject: "Group") -> AsyncIterator[None]:
        await asyncio.sleep(0.02)  # The events that led to the prompt are shown first.
        with self._view.paused() if self._view else contextlib.nullcontext(), _keyboard.echo(True):
            _keyboard.discard_typed()
            self._err.print(subject)
            self._prompters += filter(None, [asyncio.current_task()])
            try:
                yield
            finally:
                self._prompters.clear()

    async def _read(self, prompt: "Text") -> str:
        self._err.print(prompt, end="", soft_wrap=True)
        typed = None
        try:
            typed = await _keyboard.read_line()
        finally:
            if not (typed or "").endswith("\n"):
                self._err.line()
        return (typed or "").strip()
