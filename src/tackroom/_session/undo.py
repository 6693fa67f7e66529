"""Taking a session's turns back, latest first, and putting them back."""

import asyncio
from typing import TYPE_CHECKING

from .._errors import InvalidInput
from .._transcript import Undone

if TYPE_CHECKING:
    from .._workspace.changes import Changes


def nothing_to_move(*, redo: bool, tracking: bool, all_undone: bool) -> InvalidInput:
    why = "No turn has changed a file." if tracking else "It needs `track_changes`, in a git work tree."
    why = "Every turn has been taken back." if all_undone else why
    return InvalidInput("There is nothing to redo." if redo else f"There is nothing to undo. {why}")


class UndoStack:
    """It has only the turns that changed something. A session with `history` has them in the store instead."""

    def __init__(self) -> None:
        self.done: list[Changes] = []
        self.undone: list[Changes] = []
        #: What the agent has yet to be told. It would otherwise build on edits that are no longer there.
        self.untold: list[str] = []

    def add(self, changes: "Changes") -> None:
        if changes:
            self.done.append(changes)
            self.undone.clear()

    async def move(self, *, backwards: bool, tracking: bool) -> list[str]:
        """The files that were written. Once begun this is finished, so that the stack and the files agree."""
        if not (self.done if backwards else self.undone):
            raise nothing_to_move(redo=not backwards, tracking=tracking, all_undone=bool(self.undone))
        moving = asyncio.ensure_future(self._move(backwards))
        try:
            return await asyncio.shield(moving)
        finally:
            await asyncio.wait([moving])

    async def _move(self, backwards: bool) -> list[str]:
        from .._workspace.applying import apply

        source, target = (self.done, self.undone) if backwards else (self.undone, self.done)
        changes = source[-1]
        written = await apply(changes, backwards=backwards)
        target.append(source.pop())
        files = [written.name(file.path) for file in written.files]
        if changes.files:
            self.untold.append(Undone(0, [changes.name(file.path) for file in changes.files], not backwards).note())
        return files
