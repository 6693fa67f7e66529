"""The repository as it was before a change, which is where a review's rules come from."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from .._errors import InvalidInput
from .._workspace.copies import TrackedFiles
from ._diff import File

_LONGEST = 2**20
#: How an instruction file takes in another, as in `See @docs/style.md`.
_IMPORT = re.compile(r"(?<![\w`@])@([\w./-]*\w)")


class Base(Struct, frozen=True):
    """`files` lacks the `unknown` ones: the change alters them, and what they held before it cannot be told."""

    files: TrackedFiles
    unknown: frozenset[str] = frozenset()
    exists: bool = True

    @classmethod
    async def of(cls, commit: str | None, tracked: TrackedFiles | str, change: Sequence[File], cwd: Path) -> "Base":
        """With no `commit` it is HEAD. That may have the change already, so each changed file must prove otherwise."""
        if isinstance(tracked, str):
            if commit is not None:
                raise InvalidInput(f"There is no base {commit!r} in {cwd}, since git says: {tracked}.")
            return cls(TrackedFiles(cwd, {}), exists=False)
        if commit is not None:
            return cls(await TrackedFiles.of(cwd, commit))
        try:
            head = await TrackedFiles.of(cwd, "HEAD")
        except InvalidInput:  # Nothing has been committed yet.
            head = TrackedFiles(tracked.root, {})
        added: set[str] = set()
        proven: dict[str, bool] = {}
        for file in reversed(change):  # In a series of patches, the first one to touch a file counts.
            if file.added or file.path != file.old_path:
                added.add(file.path)
                proven.pop(file.path, None)
            if not file.added:
                added.discard(file.old_path)
                proven[file.old_path] = bool(file.old_id) and head.id_of(file.old_path).startswith(file.old_id)
        unknown = frozenset(path for path, holds in proven.items() if not holds)
        return cls(head.taking(unknown | added), unknown)


async def text_of(files: TrackedFiles, path: str) -> str:
    return (await files.read(path, _LONGEST)).decode("utf-8-sig", errors="replace")


async def brought_in(files: TrackedFiles, path: str) -> list[str]:
    """The path, and then every other that it leads to through links and imports. Some may not exist."""
    found, seen = [path], {path}
    for each in found:
        if each in files:
            link = await files.link_at(each)
            for target in [link] if link else _IMPORT.findall(await text_of(files, each)):
                if (place := posixpath.normpath(posixpath.join(posixpath.dirname(each), target))) not in seen:
                    found.append(place)
                    seen.add(place)
    return found
