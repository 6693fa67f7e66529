"""`tackroom chat`."""

import asyncio
import contextlib
import os
import re
import shlex
from collections.abc import Sequence

import click

from .._agents import registry
from .._errors import InvalidInput, TackroomError, suggestion
from .._events import Result, Usage
from .._options import Command, Until
from .._session.api import session
from .._session.session import Session
from .._workspace.applying import listed
from ..history._recorder import Recorder
from ..terminal import Terminal, _keyboard, _lines
from ..terminal._replay import replay
from ..terminal._stops import CUT_SHORT
from ..terminal._text import one_line
from ._agent_options import AgentSelection, agent_options
from ._chat_input import COMMANDS, input_line
from ._failures import complain
from ._history import SHORT_ID, continue_option, id_to_resume, recorder_for, session_options
from ._interrupts import first_ctrl_c, run_async
from ._turns import agents_for, cancellable, report_refusals
from ._until import until_options

#: How many of a resumed conversation's turns are shown.
SHOWN_TURNS = 20


@click.command("chat")
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@agent_options(every=True)
@continue_option
@until_options
def command(words: tuple[str, ...], selection: AgentSelection, latest: bool, until: Until | None) -> None:
    """Talk with an agent, starting with PROMPT if you give one.

    Enter sends, Alt-Enter starts a new line, and Ctrl-C cancels a turn. /help lists the commands.
    """
    if not (os.isatty(0) and os.isatty(1) and _keyboard.present()):
        raise InvalidInput("A chat needs a terminal. In a script or a pipe, use `tackroom run`.")
    run_async(_Chat(*recorder_for(selection, "chat", latest=latest), until).run(" ".join(words).strip()))


def _say(text: str) -> None:
    click.secho(text, dim=True)


class _Chat:
    """The loop of prompts and slash commands, around a session that `/agent` and `/new` replace."""

    _session: Session

    def __init__(self, selection: AgentSelection, recorder: Recorder, until: Until | None) -> None:
        self._selection, self._recorder, self._until = selection, recorder, until
        self._terminal = Terminal(selection.cwd)
        self._names: Sequence[str] = selection.names
        self._spent: list[Usage] = []

    async def run(self, opening: str) -> None:
        self._session = await self._open(self._names, self._recorder)
        try:
            self._show_earlier_turns()
            _say("/help lists the commands. Ctrl-D leaves.")
            await self._take(opening)
            await self._converse()
        finally:
            id = self._session.id
            await self._session.close()
        if id := id_to_resume(self._recorder, id):
            _say(f"Continue with: tackroom chat --resume {shlex.quote(one_line(id))}")

    def _show_earlier_turns(self) -> None:
        conversation = self._recorder.conversation
        if conversation.turns > SHOWN_TURNS:
            earlier = conversation.turns - SHOWN_TURNS
            _say(f"{earlier:,} earlier turns: tackroom sessions show {conversation.id[:SHORT_ID]}")
        if conversation.turns:
            click.echo()
            entries = self._recorder.store.entries(conversation, slice(-SHOWN_TURNS, None))
            replay(self._terminal._out, entries, self._selection.cwd)
            click.echo()

    async def _converse(self) -> None:
        line = input_line(self._selection.ids, lambda: self._session.commands(), keeps=self._selection.keeps_history())
        interrupted = False
        while True:
            click.echo()
            try:
                text = (await line.prompt_async(handle_sigint=False, set_exception_handler=False)).strip()
            except EOFError:
                return
            except KeyboardInterrupt:
                if interrupted and not line.default_buffer.text:
                    return
                interrupted = True
                _say("Ctrl-C again leaves.")
                continue
            interrupted = False
            if text in ("/exit", "/quit"):
                return
            await self._take(text)

    async def _take(self, text: str) -> None:
        try:
            typed = re.fullmatch(r"/([\w:.-]+)(?:\s+(.*))?", text, re.DOTALL)
            name, arguments = (typed[1].lower(), typed[2] or "") if typed else ("", "")
            known = (each.lower() for each in self._session.commands())
            if typed and f"/{name}" not in COMMANDS and any(name in (each, each.rpartition(":")[2]) for each in known):
                click.echo()
                await self._turn(text, Command(name, arguments))
            elif name.isalpha() and len(arguments.split()) < 2:
                await self._command(f"/{name}", arguments or None)
            elif text:
                click.echo()
                await self._turn(text)
        except TackroomError as error:
            complain(error)

    async def _open(self, names: Sequence[str], recorder: Recorder) -> Session:
        options = session_options(self._selection, recorder)
        opening = session(agents_for(self._selection, self._terminal, names), **options)
        err = self._terminal._err
        with err.status("Starting", spinner_style="cyan") if err.is_interactive else contextlib.nullcontext():
            await opening
        self._selection = self._selection.without("resume", "fork")
        facts = one_line("".join(f" · {fact}" for fact in (opening.model, self._selection.cwd) if fact))
        click.echo(
            click.style(one_line(self._selection.name_of(opening.agent)), bold=True)
            + click.style(f" {facts}", dim=True)
        )
        return opening

    async def _replace(self, names: Sequence[str], recorder: Recorder) -> None:
        """The old agent stays until the new one has started, so that a failure loses nothing."""
        old, self._session = self._session, await self._open(names, recorder)
        self._names, self._recorder = names, recorder
        await old.close()

    async def _turn(self, text: str, command: Command | None = None) -> None:
        turn = self._session.stream(command or text, until=self._until)
        result: Result[object] | None = None
        try:
            with cancellable(turn, self._terminal):
                result = await self._terminal.show(turn)
            if result.stop_reason in CUT_SHORT:
                complain(CUT_SHORT[result.stop_reason])
        except TackroomError as error:
            result = error.partial
            raise
        finally:
            self._spent.append(result.usage if result else Usage.ZERO)
            report_refusals(result, self._selection, self._terminal)

    async def _command(self, name: str, argument: str | None) -> None:
        current = self._session.agent
        match name, argument:
            case "/help", _:
                for each, text in COMMANDS.items():
                    click.echo(f"{click.style(each.ljust(9), fg='cyan')} {text}")
                if names := self._session.commands():
                    self._terminal._out.print(one_line(f"Commands and skills: /{' /'.join(names)}"))
                _say("Alt-Enter, or \\ before Enter, starts a new line. Up recalls a message. Ctrl-C cancels a turn.")
            case "/new", _:
                await self._replace(self._names, Recorder(self._recorder.home, "chat"))
            case "/undo" | "/redo", None:
                files = await (self._session.undo() if name == "/undo" else self._session.redo())
                did = "Took back" if name == "/undo" else "Put back"
                _say(
                    f"{did} the changes to {one_line(listed(files))}." if files else "The files were like that already."
                )
            case "/undo" | "/redo", str():
                raise InvalidInput(f"{name} moves one turn, and takes no argument. Repeat it for more.")
            case "/compact", _:
                await self._compact()
            case "/cost", _ if not self._spent:
                _say("Nothing is used yet.")
            case "/cost", _:
                _say(_lines.used(sum(self._spent, Usage.ZERO)) or "This agent does not say what it uses.")
            case "/agent", None:
                _list(self._selection.ids(), current)
            case "/agent", str():
                await self._hand_over(argument)
            case "/model", None:
                _list(await self._session.models(), self._session.model)
            case "/model", str() if self._session.capabilities.set_model:
                await self._session.set_model(argument)
                _say(f"The model is now {one_line(argument)}.")
            case "/model", str():
                await self._hand_over(f"{current}:{argument}")
            case _:
                known = [*COMMANDS, *(f"/{each}" for each in self._session.commands())]
                raise InvalidInput(f"There is no command called {name}. {suggestion(name, known)}")

    async def _compact(self) -> None:
        compacting = asyncio.ensure_future(self._session.compact())
        err = self._terminal._err
        with first_ctrl_c(compacting.cancel), err.status("Summarising", spinner_style="cyan"):
            await asyncio.wait([compacting])
        if not compacting.cancelled():
            self._spent.append(compacting.result().usage)
            _say("The conversation is now a summary.")

    async def _hand_over(self, name: str) -> None:
        kept = self._selection
        if registry.parse(name)[0] != self._session.agent:
            self._selection = kept.without("model", "effort", "binary", "transport")
        try:
            await self._replace([name], self._recorder)
        except TackroomError:
            self._selection = kept
            raise
        if self._recorder.conversation.turns and self._session.id is None:
            _say("It will be told the conversation so far.")


def _list(names: Sequence[str], current: str | None) -> None:
    for name in names:
        click.echo(click.style(f"● {one_line(name)}", bold=True) if name == current else f"  {one_line(name)}")
    if not names:
        _say("The agent lists none.")
