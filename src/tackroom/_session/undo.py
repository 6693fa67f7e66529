"""Taking a session's turns back, latest first, and putting them back."""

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
        #: Those whose undo had nothing to write, as on another branch. Once they are back, they come first again.
        self._found_gone: list[Changes] = []
        #: What the agent has yet to be told. It would otherwise build on edits that are no longer there.
        self.untold: list[str] = []

    def add(self, changes: "Changes") -> None:
        if changes:
            self.done.append(changes)
            self.undone, self._found_gone = [], []

    async def move(self, *, backwards: bool, tracking: bool) -> list[str]:
        """The files that were written."""
        from .._workspace.applying import apply, are_in_place

        source, target = (self.done, self.undone) if backwards else (self.undone, self.done)
        for changes in self._found_gone if backwards else ():
            if await are_in_place(changes):
                self.undone[:] = [each for each in self.undone if each is not changes]
                self.done.append(changes)
                break
        if not source:
            raise nothing_to_move(redo=not backwards, tracking=tracking, all_undone=bool(self.undone))
        changes = source[-1]
        written = await apply(changes, backwards=backwards)
        target.append(source.pop())
        if backwards and written.files:  # This may have brought back what a later turn's undo found gone.
            at = next((at for at, each in enumerate(self._found_gone) if each is changes), len(self._found_gone))
            del self._found_gone[:at]
        self._found_gone = [each for each in self._found_gone if each is not changes]
        if changes.files:
            self._found_gone += [changes] if backwards and not written.files else []
            self.untold.append(Undone(0, [changes.name(file.path) for file in changes.files], not backwards).note())
        return [written.name(file.path) for file in written.files]
