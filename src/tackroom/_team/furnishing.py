"""What a builder's worktree and a checkout for the checks get beyond the commit: what is installed, and `copy`."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .._errors import InvalidInput
from .._globbing import paths_in
from .._workspace.copies import in_steps
from .._workspace.environment import Environment
from .._workspace.leftovers import is_within, with_parents
from .._workspace.repository import Repository
from .._workspace.survey import Survey


async def furnish(
    repository: Repository, folder: Path, copy: Sequence[str], can_mount: Callable[[Path], bool] = lambda source: False
) -> Environment:
    """What the folder already has stays as it is."""
    root = repository.git.folder
    outside = list((await Survey.of(root)).outside_git())
    environment = await asyncio.to_thread(Environment, root, folder, repository.beside(folder.name), outside)
    await environment.install(can_mount)

    def copying() -> Iterator[None]:
        for path in (path for pattern in copy for path in _matching(root, pattern, outside)):
            place = folder / path
            if not os.path.lexists(place) and place.parent.resolve() == place.parent:  # A link may be an agent's.
                place.parent.mkdir(parents=True, exist_ok=True)
                yield from environment.relocation.copy(os.path.realpath(root / path), str(place))

    await in_steps(copying())
    return environment


async def check_copy(root: Path, copy: Sequence[str]) -> None:
    outside = list((await Survey.of(root)).outside_git()) if copy else []
    for pattern in copy:
        if not any(_matching(root, pattern, outside)):
            raise InvalidInput(f"`copy` has {pattern!r}, but {root} has no ignored or untracked file of that name.")


def _matching(root: Path, pattern: str, outside: list[str]) -> Iterator[str]:
    """Never a file that git has: one that the builder deleted must not come back for the checks."""
    listed = set(outside)
    for found in [root / pattern] if os.path.lexists(root / pattern) else paths_in(root, pattern):
        path = found.relative_to(root).as_posix()
        if listed.isdisjoint(with_parents(path)):
            yield from (each for each in outside if is_within(each, path)) if found.is_dir() else ()
        else:
            yield path
