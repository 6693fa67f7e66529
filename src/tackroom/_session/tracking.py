"""What a turn has done to the files."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import InvalidInput
from .._events import Notice
from .._workspace.git import GitError

if TYPE_CHECKING:
    from .._workspace.changes import Changes
    from .._workspace.snapshots import Snapshot, Snapshots


class Tracker:
    """For each folder that is watched, the files as the turn found them."""

    def __init__(self, snapshots: Callable[[Path], Snapshots]) -> None:
        self._snapshots = snapshots
        self._before: dict[Path, Snapshot] = {}

    async def watch(self, folders: Iterable[Path], option: str) -> None:
        for cwd in folders:
            try:
                self._before[cwd] = self._before.get(cwd) or await self._snapshots(cwd).take()
            except GitError as cause:
                raise InvalidInput(f"`{option}` needs a git work tree at {cwd}. {cause}") from None

    async def changes(self, cwd: Path) -> Changes:
        return await self._snapshots(cwd).changes_since(self._before[cwd])

    async def work(self, cwd: Path) -> Changes:
        return await self._snapshots(cwd).work_since(self._before[cwd])

    async def names(self, cwd: Path) -> list[str] | None:
        if cwd in self._before:
            with contextlib.suppress(GitError):  # The agent may have removed the repository.
                return (await self.changes(cwd)).names()
        return None

    async def finish(self, cwd: Path, notify: Callable[[Notice], None]) -> tuple[Changes | None, str | None]:
        """The changes and their patch, where they are known."""
        from .._workspace.patches import patch

        changes = diff = None
        try:
            if cwd in self._before:
                changes = await self.changes(cwd)
                diff = await patch(changes)
        except GitError as error:
            notify(Notice(f"What this turn changed could not be recorded. {error}", "warning"))
        if changes and changes.unsaved:
            notify(Notice(unsaved(changes), "warning"))
        return changes, diff


def unsaved(changes: Changes) -> str:
    from .._workspace.applying import listed
    from .._workspace.snapshots import LARGEST_FILE

    return (
        f"The diff and an undo leave out {listed(sorted(map(changes.name, changes.unsaved)))}. There is no copy "
        f"of what is over {LARGEST_FILE >> 20} MiB or was ignored before the turn, or where git has lost the bytes."
    )
