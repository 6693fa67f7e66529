"""Taking a session's turns back, latest first, and putting them back."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from .._errors import InvalidInput

if TYPE_CHECKING:
    from .._workspace.changes import Changes


class UndoStack:
    """It has only the turns that changed something."""

    def __init__(self) -> None:
        self.done: list[Changes] = []
        self.undone: list[Changes] = []
        #: What the agent has yet to be told. It would otherwise build on edits that are no longer there.
        self.untold: list[str] = []
        #: Hears of a turn's changes, and whether they are now undone.
        self.on_moved: Callable[[Changes, bool], Awaitable[object]] | None = None

    def add(self, changes: "Changes") -> None:
        if changes:
            self.done.append(changes)
            self.undone.clear()

    async def move(self, *, backwards: bool, tracking: bool) -> list[str]:
        """The files that were written. Once begun this is finished, so that the stack and the files agree."""
        if not (self.done if backwards else self.undone):
            why = "No turn has changed a file." if tracking else "It needs `track_changes`, in a git work tree."
            why = "Every turn has been taken back." if self.undone else why
            raise InvalidInput(f"There is nothing to undo. {why}" if backwards else "There is nothing to redo.")
        moving = asyncio.ensure_future(self._move(backwards))
        try:
            return await asyncio.shield(moving)
        finally:
            await asyncio.wait([moving])

    def tell(self, changes: "Changes", *, undone: bool) -> None:
        from .._workspace.applying import listed

        if names := [changes.name(file.path) for file in changes.files]:
            what = "took back the changes of an earlier turn" if undone else "put back changes that had been taken back"
            self.untold.append(
                f"<note>\nThe user {what}, in: {listed(names)}. Read a file again before you rely on it.\n</note>"
            )

    async def _move(self, backwards: bool) -> list[str]:
        from .._workspace.applying import apply

        source, target = (self.done, self.undone) if backwards else (self.undone, self.done)
        changes = source[-1]
        written = await apply(changes, backwards=backwards)
        target.append(source.pop())
        self.tell(changes, undone=backwards)
        if self.on_moved:
            await self.on_moved(changes, backwards)
        return [written.name(file.path) for file in written.files]
