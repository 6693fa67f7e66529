"""Folders that hold one commit and nothing else, for as long as a check, a reviewer or a trial merge needs one."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator, Collection, Iterable
from pathlib import Path

from .git import Git, GitError
from .index import Index
from .repository import Repository

log = logging.getLogger("tackroom")


class Checkout:
    """What a fresh clone of `commit` has, with its submodules."""

    def __init__(self, repository: Repository, git: Git, commit: str) -> None:
        self.path = git.folder
        self.commit = commit
        self._repository, self._git = repository, git
        #: Git takes these for changed from the start, as it does where a file's line endings defy its attributes.
        self._never_clean: set[str] = set()

    async def rewritten(self) -> list[str]:
        """The commit's files that are no longer as they were checked out."""
        options = ("--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules=untracked", "--diff-filter=a")
        changed = await self._git.names("diff", *options, self.commit, "--")
        return [path for path in changed if path not in self._never_clean]

    async def patch(self) -> str:
        """The edits to the commit's own files, for `git apply`. It deletes none."""
        options = ("--patch", "--binary", "--diff-filter=M", "--ignore-submodules")
        return os.fsdecode(await self._git.raw("diff-index", *options, self.commit))

    def stray_links(self, links: Iterable[str]) -> list[str]:
        """Those that lead to a place that another clone would not have: beside it, in our folders or in the user's."""
        ours = (self._repository.worktrees, self._repository.git.folder)

        def strays(link: Path) -> bool:
            target = os.readlink(link)
            if os.path.isabs(target):
                way = (Path(os.path.realpath(each)) for each in (Path(target), *Path(target).parents))
                return any(place.is_relative_to(folder) for place in way for folder in ours)
            return Path(os.path.normpath(link.parent.relative_to(self.path) / target)).parts[:1] == ("..",)

        return [path for path in links if (self.path / path).is_symlink() and strays(self.path / path)]

    async def naming_a_worktree(self, files: Iterable[str]) -> list[str]:
        """Those that hold the path of one of our folders, which an unconfined check could still follow."""
        options = ("-I", "--files-with-matches", "--fixed-strings", "--no-color", "-e", str(self._repository.worktrees))
        return sorted(set(await self._git.matches("grep", *options)).intersection(files))


@contextlib.asynccontextmanager
async def clean_checkout(
    repository: Repository, name: str, commit: str, required: Collection[str] = ()
) -> AsyncIterator[Checkout]:
    """Raises `MissingSubmodule` if one of the `required` submodules cannot be had."""
    async with _worktree(repository, name, commit) as git:
        await repository.submodules.fill(git, required)
        checkout = Checkout(repository, git, commit)
        checkout._never_clean = set(await checkout.rewritten())
        yield checkout


class Conflict(Exception):
    def __init__(self, files: list[str]) -> None:
        self.files = files


async def merge_commit(repository: Repository, name: str, tip: str, commit: str, message: str, author: str) -> str:
    """A commit that merges the two, on no branch. Raises `Conflict` if git cannot make one."""
    tree = f"{commit}^{{tree}}"
    if not await repository.git.contains(commit, tip):
        async with _worktree(repository, name, tip) as git:
            if conflicts := await merge(git, commit, author):
                raise Conflict(conflicts)
            tree = await git("write-tree")
    return await repository.git.by(author)("commit-tree", tree, "-p", tip, "-p", commit, stdin=message)


async def merge(git: Git, commit: str, author: str) -> list[str]:
    """Merge into a folder without committing, and list the files that conflict."""
    try:
        await git.by(author)("merge", "--no-ff", "--no-commit", "--no-verify-signatures", commit)
    except GitError:
        if conflicts := await Index(git).unmerged():
            return conflicts
        raise
    return []


@contextlib.asynccontextmanager
async def _worktree(repository: Repository, name: str, commit: str) -> AsyncIterator[Git]:
    if (repository.worktrees / name).exists():
        await repository.remove_worktree(name)
    try:
        yield await repository.add_worktree(name, commit)
    finally:
        try:
            await repository.remove_worktree(name)
        except OSError as error:
            log.warning("could not remove %s: %s", repository.worktrees / name, error)
