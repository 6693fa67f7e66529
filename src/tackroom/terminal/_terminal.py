"""The terminal as a whole: it shows turns, and puts the agent's requests and questions to the person there."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console, Group
from rich.padding import Padding
from rich.text import Text

from .._errors import TackroomError
from .._events import PermissionRequest, Question, Result
from .._permissions import Deny
from . import _keyboard, _lines
from ._standing import StandingApprovals
from ._text import one_line, printable, spelled_out
from ._view import TurnView

if TYPE_CHECKING:
    from .._session.turn import Turn

T = TypeVar("T")

_ASKS = {
    "shell": "Allow this command?",
    "edit": "Allow this edit to {}?",
    "read": "Allow reading {}?",
    "fetch": "Allow fetching {}?",
}
_KEYS = "bold cyan"


def console_on(fd: int) -> Console:
    # FORCE_COLOR must not turn a pipe into a terminal, or narration and a spinner would end up in it.
    return Console(stderr=fd == 2, force_terminal=os.isatty(fd), markup=False, emoji=False, highlight=False)


class Terminal:
    """The answer goes to stdout, and everything else to stderr. `cwd` is the folder that the agent works in."""

    def __init__(self, cwd: str | os.PathLike[str] = ".") -> None:
        self._cwd = Path(os.path.abspath(cwd))
        self._out, self._err = console_on(1), console_on(2)
        self._standing = StandingApprovals(self._cwd)
        self._one_prompt = asyncio.Lock()
        self._view: TurnView | None = None
        self._prompters: list[asyncio.Task[Any]] = []
        #: The ids of the requests that were put to the person.
        self._asked: set[str] = set()

    async def show(self, turn: "Turn[T]", *, print_answer: bool = True) -> Result[T]:
        """Run a turn that `stream` gave, and show it as it goes. In a pipe, stdout gets only the final answer."""
        view = self._view = TurnView(self._out, self._err, self._cwd, print_answer=print_answer)
        asking: list[asyncio.Task[Any]] = []
        try:
            async with turn:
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
            view.finish(error.partial)
            raise
        finally:
            self._view = None
        view.finish(turn.result)
        return turn.result

    async def approve(self, request: PermissionRequest) -> bool | Deny:
        """For `permissions=`: shows the command or the diff, and takes yes, no, or always for this terminal's life."""
        async with self._one_prompt:
            if self._standing.allows(request):
                return True
            if not _keyboard.present():
                return Deny("Nobody is at a terminal to approve this.")
            self._asked.add(request.id)
            choices = Text.assemble(
                ("[y]", _KEYS), " yes  ", ("[n]", _KEYS), " no  ", ("[a]", _KEYS), " always in this run "
            )
            choices.append(f"({one_line(self._standing.scope(request))})", "dim")
            async with self._prompting(self._describe(request)):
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
        if not _keyboard.present():
            return None
        lines = [Text.assemble(("? ", "bold yellow"), (printable(question.text), "bold"))]
        options = {str(number): option for number, option in enumerate(question.options, 1)}
        for number, option in options.items():
            about = f"  {question.descriptions[option]}" if option in question.descriptions else ""
            lines.append(Text.assemble((f"  {number} ", _KEYS), printable(option), (printable(about), "dim")))
        hint = "Your answer" if not options else f"{'Numbers' if question.multiple else 'A number'}, or your own answer"
        async with self._one_prompt, self._prompting(Group(*lines)):
            typed = await self._read(Text(hint, "dim"))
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
    async def _prompting(self, subject: Group) -> AsyncIterator[None]:
        await asyncio.sleep(0.02)  # The events that led to the prompt are shown first.
        with self._view.paused() if self._view else contextlib.nullcontext(), _keyboard.echo(True):
            _keyboard.discard_typed()
            self._err.print(subject)
            self._prompters += filter(None, [asyncio.current_task()])
            try:
                yield
            finally:
                self._prompters.clear()

    async def _read(self, prompt: Text) -> str:
        self._err.print(Text.assemble("  ", prompt, (" > ", _KEYS)), end="", soft_wrap=True)
        typed = None
        try:
            typed = await _keyboard.read_line()
        finally:
            if not (typed or "").endswith("\n"):
                self._err.line()
        return (typed or "").strip()

    def _describe(self, request: PermissionRequest) -> Group:
        """All that would be approved, with nothing cut or hidden."""
        subject = spelled_out(_lines.subject(request, self._cwd))
        ask = _ASKS.get(request.kind, "Allow {}?").format(subject.replace("\n", "\\n"))
        head = Text.assemble(("? ", "bold yellow"), (ask, "bold"), overflow="fold")
        if request.diff and request.kind != "shell":
            return Group(head, *_lines.diff(request.diff, self._cwd, most=None))
        if request.kind == "shell":
            return Group(head, Padding(Text(subject, "cyan", overflow="fold"), (0, 0, 0, 4), expand=False))
        if request.input and request.kind != "read":
            detail = spelled_out(json.dumps(request.input, indent=2, ensure_ascii=False, default=str))
            return Group(head, Padding(Text(detail, "dim", overflow="fold"), (0, 0, 0, 2), expand=False))
        return Group(head)
