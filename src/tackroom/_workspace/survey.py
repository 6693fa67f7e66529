"""How a work tree differs from its index right now, which is what a copy of it has to be told."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from .git import Git, GitError
from .index import GITLINK

_LINK = "120000"


class Survey(Struct, frozen=True):
    """Paths start at `root`. An ignored folder is listed as one path."""

    root: Path
    #: The files that git can write again from its objects.
    clean: list[str]
    #: Its other files: edited or deleted ones, and links.
    changed: list[str]
    untracked: list[str]
    ignored: list[str]
    #: Its submodules, and other repositories inside it.
    inner: dict[str, "Survey"]

    @classmethod
    async def of(cls, root: Path) -> "Survey":
        git = Git.of_checkout(root)
        options = ("--porcelain", "--ignored=matching", "--untracked-files=all", "--no-renames", "--ignore-submodules")
        status, index = await asyncio.gather(git.names("status", *options), git.names("ls-files", "--stage", "-v"))
        ignored = [entry[3:].removesuffix("/") for entry in status if entry[0] == "!"]
        untracked = [entry[3:].removesuffix("/") for entry in status if entry[0] == "?"]
        changed = dict.fromkeys(entry[3:] for entry in status if entry[1] not in " !?")
        folders = [entry[3:-1] for entry in status if entry[0] == "?" and entry.endswith("/")]
        clean = []
        for entry in index:
            path, mode = entry.partition("\t")[2], entry[2:8]
            if mode == GITLINK:
                folders.append(path)
            if entry[0] != "H" or mode in (_LINK, GITLINK):  # Git overlooks edits to a file with another tag.
                changed[path] = None
            elif path not in changed:
                clean.append(path)
        inner = {}
        for path in folders:
            if os.path.lexists(root / path / ".git") and not (root / path).is_symlink():
                with contextlib.suppress(GitError):  # A damaged one is a folder like any other.
                    inner[path] = await cls.of(root / path)
        edited, new = ([path for path in paths if path not in inner] for paths in (changed, untracked))
        return cls(root, clean, edited, new, ignored, inner)

    def outside_git(self) -> Iterator[str]:
        """What is untracked or ignored, in the inner repositories too."""
        yield from self.untracked
        yield from self.ignored
        for folder, inner in self.inner.items():
            yield from (f"{folder}/{path}" for path in inner.outside_git())

    def all_ignored(self) -> Iterator[str]:
        yield from self.ignored
        for folder, inner in self.inner.items():
            yield from (f"{folder}/{path}" for path in inner.all_ignored())
