"""Which stored conversation `run` or `chat` adds to, and what the commands that read the history share."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from .._agents import registry
from .._errors import InvalidInput, SessionNotFound, TackroomError
from .._events import to_json
from .._transcript import Failed
from .._workspace.tracked import tracks_by_default
from ..history._recorder import Recorder
from ..history._store import Conversation, Source, Store, folder_key
from ._failures import warn
from ._selection import AgentSelection

#: How much of an id is shown.
SHORT_ID = 8
# JSON may hold these controls unescaped, and some terminals obey them.
_C1 = re.compile(rb"\xc2[\x80-\x9f]")

continue_option = click.option(
    "-c", "--continue", "latest", is_flag=True, help="Continue the last conversation in this folder."
)
file_option = click.option(
    "--conversations",
    "file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Use this file, as a server did, in place of your history.",
)


def recorder_for(selection: AgentSelection, source: Source, *, latest: bool) -> tuple[AgentSelection, Recorder]:
    """A conversation that goes on brings its folder and its agent to the selection, unless flags name others."""
    store = Store.of(True)
    named = selection.options.get("resume") or selection.options.get("fork")
    if latest and named:
        raise click.UsageError("Pass either --continue, or an id with --resume or --fork.")
    stored = _latest(store, selection.cwd) if latest else store.to_resume(named) if named else None
    if named and not stored and ":" not in named and selection.names == [registry.AUTO]:
        said = f"There is no stored conversation {named!r}. `tackroom sessions` lists them."
        raise InvalidInput(f"{said} If that is an agent's own id, name the agent with -a.")
    forks = "fork" in selection.options
    if stored and (latest or named != stored.session_id):  # It is an id of ours, which no agent knows.
        if not selection.names_a_folder and stored.cwd != folder_key(selection.cwd) and os.path.isdir(stored.cwd):
            warn(f"That conversation works in {stored.cwd}.")
            selection = selection.elsewhere(Path(stored.cwd))
        selection = selection.without("resume", "fork")
        owner = stored.session_id.partition(":")[0] if stored.session_id else registry.parse(stored.agent)[0]
        selection.continued = owner if owner in selection.ids() else None
        if forks and not stored.session_id:
            raise InvalidInput(f"The agent has no session of {named} to branch from. Use --resume.")
        selection.options |= {"fork": stored.session_id} if forks else {}
    home, stored = store if selection.keeps_history() else Store(None), None if forks else stored
    if stored and home is not store:
        store.copy(stored.id, home)
    store.rest()
    return selection, Recorder(home, source, stored)


def session_options(selection: AgentSelection, recorder: Recorder) -> dict[str, Any]:
    tracks = "track_changes" not in selection.options and tracks_by_default(selection.cwd, warn)
    return {"track_changes": tracks, "history": recorder, **selection.options}


def id_to_resume(recorder: Recorder, session_id: str | None) -> str | None:
    return recorder.id[:SHORT_ID] if recorder.conversation.turns and recorder.store.path else session_id


def _latest(store: Store, cwd: Path) -> Conversation:
    for conversation in store.latest(1, cwd=cwd, to_continue=True):
        return conversation
    raise SessionNotFound(f"There is no conversation to continue in {cwd}. `tackroom sessions` lists them all.")


def print_json(value: object) -> None:
    sys.stdout.buffer.write(_C1.sub(lambda found: rb"\u%04x" % found[0][1], to_json(value)) + b"\n")
    sys.stdout.buffer.flush()


@contextmanager
def errors_as_json(wanted: bool) -> Iterator[None]:
    try:
        yield
    except TackroomError as error:
        if wanted:
            print_json(Failed.of(error))
        raise
