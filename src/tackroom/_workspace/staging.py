"""Which of a worktree's files go into the index for its next commit.

`known` has the mode of each file and folder that was committed before. The sieve holds no name against those.
"""

import asyncio
import contextlib
import os
import posixpath
from collections.abc import Collection, Mapping
from pathlib import Path

from .git import Git
from .index import GITLINK, Index
from .leftovers import Sieve, with_parents
from .submodules import MissingSubmodule, declared

_FOLDER = "040000"


async def follow_renamed_folders(
    git: Git, commit: str, sieve: Sieve, known: dict[str, str], given: Collection[str]
) -> None:
    """After `mv web app`, a `.env` or `node_modules` that `commit` has in the one is `known` in the other.

    A file must have the same bytes too, or a new key would be taken for the one that it replaces.
    """
    top, had = git.folder, {"", *known}
    gone = {path for path, mode in known.items() if mode == _FOLDER and not os.path.lexists(top / path)}
    if not gone:
        return
    listed = (entry.partition("\t") for entry in await git.names("ls-tree", "-r", "-t", commit))
    blobs = {
        (posixpath.basename(path), about.split()[2]) for about, _, path in listed if posixpath.dirname(path) in gone
    }
    names = {name for name, _ in blobs}

    def is_a_namesake(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return name in names and folder not in had and not (path in known or path in given or sieve.declines(path))

    while True:  # The walk goes into a folder of litter only once that is known.
        namesakes = await asyncio.to_thread(lambda: list(filter(is_a_namesake, sieve.walk())))
        by_name = [path for path in namesakes if os.path.islink(top / path) or sieve.sort(path).kind == "litter"]
        if not by_name:
            break
        known.update(dict.fromkeys(by_name, ""))
    if files := [path for path in namesakes if "\n" not in path and _is_readable(top / path)]:
        ids = await git("hash-object", "--stdin-paths", stdin="".join(f"./{path}\n" for path in files))
        hashed = zip(files, ids.split(), strict=True)
        known.update({path: "" for path, blob in hashed if (posixpath.basename(path), blob) in blobs})


def _is_readable(file: Path) -> bool:
    return os.path.isfile(file) and os.access(file, os.R_OK)


def declined(sieve: Sieve, known: Mapping[str, str]) -> set[str]:
    """The files that were committed, and that the agent has now said to leave out."""
    return {path for path, mode in known.items() if mode != _FOLDER and sieve.declines(path)}


async def untracked(index: Index, sieve: Sieve, known: Mapping[str, str]) -> set[str]:
    """Those that it has taken out of the index and left in the folder, and has ignored or declined."""
    staged, top = set(await index.paths()), index.git.folder
    files = [path for path, mode in known.items() if mode not in (_FOLDER, "") and path not in staged]
    there = [path for path in files if os.path.lexists(top / path)]
    return {*filter(sieve.declines, there), *await index.ignored(there)}


async def stage(git: Git, index: Index, sieve: Sieve, known: Mapping[str, str]) -> None:
    await index.unhide()
    await index.update()
    # To git, any repository inside is a submodule. One that `.gitmodules` lacks is work like any other folder.
    gitlinks = await index.gitlinks()
    submodules = {path for path in gitlinks if known.get(path) == GITLINK}
    with contextlib.suppress(MissingSubmodule):
        submodules |= gitlinks.keys() & await declared(git)
    staged = set(await index.paths())
    unwanted = {path for path in staged - submodules if path in gitlinks or not sieve.admits(path)}
    await index.remove(unwanted)
    staged -= unwanted

    def is_new(path: str) -> bool:
        is_file = os.path.islink(git.folder / path) or os.path.isfile(git.folder / path)
        return is_file and submodules.isdisjoint(with_parents(path)) and not path.endswith("/.git")

    new = await asyncio.to_thread(lambda: [path for path in sieve.walk() if path not in staged and is_new(path)])
    ignored = await index.ignored(new)
    await index.add_what_can_be([path for path in new if sieve.admits(path, ignored=path in ignored)])
