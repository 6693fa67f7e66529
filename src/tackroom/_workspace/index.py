"""Bringing an index of our own up to date with a folder, where `git add --all` would miss things or give up."""

import os
from collections.abc import Iterable

from .git import Git, GitError

GITLINK = "160000"


class Index:
    """The index that `git` is pointed at. The user's own is only ever listed."""

    def __init__(self, git: Git) -> None:
        self.git = git.using("core.sparseCheckout=false")

    async def unhide(self) -> None:
        """Have git look again at the files marked `assume-unchanged` or `skip-worktree` that are there."""
        marked = [entry[2:] for entry in await self.git.names("ls-files", "-v") if entry[0] not in "HM"]
        present = [path for path in marked if os.path.lexists(self.git.folder / path)]
        await self._update(present, "--no-assume-unchanged")
        await self._update(present, "--no-skip-worktree")

    async def paths(self) -> list[str]:
        return await self.git.names("ls-files")

    async def gitlinks(self) -> dict[str, str]:
        """The commits of other repositories that it names, by path. Of two that conflict, ours."""
        entries = (entry.partition("\t") for entry in await self.git.names("ls-files", "--stage"))
        return {path: about.split()[1] for about, _, path in entries if about.startswith(GITLINK) and about[-1] in "02"}

    async def unmerged(self) -> list[str]:
        return list(dict.fromkeys(entry.partition("\t")[2] for entry in await self.git.names("ls-files", "--unmerged")))

    async def ignored(self, paths: list[str]) -> set[str]:
        """Those of the paths that a rule ignores, even inside another repository."""
        git = self.git.using(GIT_LITERAL_PATHSPECS="0")  # This command refuses that, and `./` does as well.
        listed = "".join(f"./{path}\0" for path in paths)
        found = await git.matches("check-ignore", "--no-index", "--stdin", stdin=listed) if paths else []
        return {path.removeprefix("./") for path in found}

    async def update(self) -> None:
        """Take in the changes to the files that it has."""
        await self.git("add", "--update", "--ignore-errors")

    async def add(self, paths: Iterable[str]) -> None:
        """Ignored or not. A file that has gone meanwhile is passed over."""
        await self._update(paths, "--add", "--remove", "--replace")

    async def add_what_can_be(self, paths: list[str]) -> None:
        """A file that git cannot take, such as one that may not be read, does not hide the others."""
        try:
            await self.add(paths)
        except GitError:
            if len(paths) > 1:
                await self.add_what_can_be(paths[: len(paths) // 2])
                await self.add_what_can_be(paths[len(paths) // 2 :])

    async def remove(self, paths: Iterable[str]) -> None:
        await self._update(paths, "--force-remove")

    async def write_tree(self) -> str:
        return await self.git("write-tree")

    async def _update(self, paths: Iterable[str], *options: str) -> None:
        if listed := "".join(f"{path}\0" for path in paths):
            await self.git("update-index", *options, "-z", "--stdin", stdin=listed)
