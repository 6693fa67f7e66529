"""Stored conversations: those of sessions with `history=True`, of the commands, of the page and of editors.

An `id` is a conversation's, or the start of it, or a result's `session_id`. `file` is another store than the user's.
"""

import contextlib
import os

from .._errors import InvalidInput
from .._options import StrPath
from .._transcript import Answered, Entry, Failed, Item, Prompted, Undone, joined
from ._store import Conversation, SandboxChoice, Source, Store

__all__ = [
    "Answered",
    "Conversation",
    "Entry",
    "Failed",
    "Item",
    "Prompted",
    "SandboxChoice",
    "Source",
    "Undone",
    "delete",
    "read",
    "sessions",
]


def sessions(
    *, cwd: StrPath | None = None, search: str = "", limit: int = 100, offset: int = 0, file: StrPath | None = None
) -> list[Conversation]:
    """The latest first: those of the folder `cwd` if it is given, and that hold each word of `search`."""
    if not all(isinstance(number, int) and 0 <= number < 2**63 for number in (limit, offset)):
        raise InvalidInput("`limit` and `offset` are whole numbers, 0 or more.")
    folder = None if cwd is None else os.path.expanduser(cwd)
    with contextlib.closing(Store.existing(file)) as store:
        return store.latest(limit, offset, cwd=folder, search=search)


def read(id: str, *, turns: slice = slice(None), file: StrPath | None = None) -> list[Entry]:
    """What was said and done, with each message in one piece. `turns=slice(-10, None)` reads the last ten turns."""
    if not isinstance(turns, slice) or turns.step not in (None, 1):
        raise InvalidInput("`turns` is a slice with no step, such as slice(-10, None).")
    with contextlib.closing(Store.existing(file)) as store:
        return joined(store.entries(store.require(id), turns))


def delete(id: str, *, file: StrPath | None = None) -> None:
    """Erase it, with what it keeps for undo. The agent's own copy of the conversation stays."""
    with contextlib.closing(Store.existing(file)) as store:
        store.delete(store.require(id).id)
