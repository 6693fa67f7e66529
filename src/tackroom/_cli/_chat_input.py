"""The chat's input line: history, several lines, and completion of its commands."""

from collections.abc import Callable, Iterator, Sequence

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from ..terminal._text import one_line

COMMANDS = {
    "/model": "Show the models, or change to one: /model NAME",
    "/agent": "Show the agents, or hand the conversation to one: /agent ID",
    "/compact": "Put a summary in place of the conversation so far",
    "/cost": "Show what this chat has used",
    "/undo": "Take back the last turn that changed files",
    "/redo": "Put back what /undo took",
    "/new": "Start a new conversation",
    "/help": "Show this",
    "/exit": "Leave, as Ctrl-D does",
}


class _Commands(Completer):
    def __init__(self, agents: Callable[[], Sequence[str]], projects: Callable[[], Sequence[str]]) -> None:
        self._agents, self._projects = agents, projects

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        command, space, word = document.text_before_cursor.partition(" ")
        if not space and command.startswith("/"):
            names = dict.fromkeys([*COMMANDS, *(f"/{one_line(name)}" for name in self._projects())])
            yield from (Completion(name, -len(command)) for name in names if name.startswith(command))
        elif command == "/agent":
            yield from (Completion(id, -len(word)) for id in self._agents() if id.startswith(word))


def _history() -> History:
    try:
        path = platformdirs.user_state_path("tackroom", appauthor=False) / "chat-history"
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError:  # A home that cannot be written is no reason to refuse a chat.
        return InMemoryHistory()
    return FileHistory(path)


def input_line(
    agents: Callable[[], Sequence[str]], commands: Callable[[], Sequence[str]], *, keeps: bool
) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline(copy_margin=False)

    return PromptSession(
        [("bold ansicyan", "> ")],
        multiline=True,
        prompt_continuation="  ",
        key_bindings=keys,
        history=_history() if keeps else InMemoryHistory(),
        completer=_Commands(agents, commands),
        complete_while_typing=False,
        reserve_space_for_menu=6,
    )
