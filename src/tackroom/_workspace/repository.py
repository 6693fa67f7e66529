"""A repository that a team works in. Nothing here writes to the user's checkout, index or branches."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import socket
from collections.abc import Set
from pathlib import Path

import platformdirs

from .._errors import InvalidInput
from .._globbing import paths_in
from .git import Git, GitError
from .submodules import Submodules

_PLAIN_DIFF = (
    *("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/"),
    *("--ignore-submodules=none", "--submodule=short"),
)


class Repository:
    """The user's repository, the team's branch in it or on its remote, and the team's folders."""

    def __init__(self, common: Path, root: Path, branch: str, remote: str | None, board_id: str) -> None:
        self.git, self._common = Git(root), common
        self.branch = branch
        self.remote = remote
        self.board_id = board_id
        self.checkout = None if remote else f"{socket.gethostname()}:{common}"
        # Not inside .git, where agents refuse to edit, nor in the checkout, where the user's tools would look.
        data = platformdirs.user_data_path("tackroom", appauthor=False).resolve()
        digest = hashlib.sha256(os.fsencode(common) + board_id.encode()).hexdigest()[:12]
        self.worktrees = data / "worktrees" / digest
        #: Where files go that a builder made and that were not merged.
        self.kept = data / "kept" / digest
        self.submodules = Submodules(root, self.worktrees / "submodules")
        #: Git 2.39 can fail when it reads the list of worktrees while one is being added or removed.
        self._lock = asyncio.Lock()

    @classmethod
    async def open(cls, cwd: Path, branch: str, remote: str | None, board_id: str) -> "Repository":
        try:
            found = await Git(cwd)("rev-parse", "--path-format=absolute", "--git-common-dir", "--show-toplevel")
        except GitError as error:
            raise InvalidInput(f"A team works inside a git repository's checkout. {error}") from None
        common, root = found.split("\n")
        repository = cls(Path(common), Path(root), branch, remote, board_id)
        if not await repository.git.succeeds("check-ref-format", f"refs/heads/{branch}"):
            raise InvalidInput(f"{branch!r} cannot be the name of a branch.")
        return repository

    async def start_branch(self) -> None:
        """Begin the team's branch at the user's HEAD. One that exists goes on, unless HEAD already holds it all."""
        await self._refuse_if_checked_out()
        head = await self.git.resolve("HEAD")
        if head is None:
            raise InvalidInput("The repository has no commit for the team to start from. Make one first.")
        shared, local = await self.find(self.branch), await self.git.resolve(f"refs/heads/{self.branch}")
        start = shared or local or head
        await self.advance(shared, head if await self.git.contains(head, start) else start)

    async def tip(self) -> str:
        if found := await self.find(self.branch):
            return found
        raise GitError(f"The branch {self.branch} is gone.")

    async def advance(self, old: str | None, new: str) -> bool:
        """Move the team's branch, only if it is still at `old`. This is what keeps two merges from crossing."""
        ref = f"refs/heads/{self.branch}"
        try:
            if self.remote:  # `new` descends from `old`, so a plain push is refused if anything else has landed
                await self.git.network("push", "--no-follow-tags", self.remote, f"{new}:{ref}")
            else:
                await self._refuse_if_checked_out()
                await self.git("update-ref", "-m", "tackroom team", ref, new, old or "")
        except GitError:
            if await self.find(self.branch) == old:
                raise
            return False
        return True

    async def mirror(self) -> None:
        """Bring the local branch up to the remote's, where that loses nothing and changes no checkout."""
        if self.remote:
            ref, tip = f"refs/heads/{self.branch}", await self.tip()
            local = await self.git.resolve(ref)
            if not await self._is_checked_out() and (local is None or await self.git.contains(tip, local)):
                await self.git.succeeds("update-ref", "-m", "tackroom team", ref, tip, local or "")

    async def find(self, branch: str) -> str | None:
        """The commit of a branch that workers share: the remote's, if there is one."""
        ref = f"refs/heads/{branch}"
        if not self.remote:
            return await self.git.resolve(ref)
        listed = (line.split("\t") for line in (await self.git.network("ls-remote", self.remote, ref)).splitlines())
        commit = next((commit for commit, name in listed if name == ref), None)
        if commit and not await self.git.resolve(commit):
            async with self._lock:
                await self.git.network("fetch", "--no-tags", "--no-write-fetch-head", "--refmap=", self.remote, ref)
        return commit

    async def publish(self, branch: str, commit: str) -> None:
        """Let other machines take an attempt over. Only that attempt writes to its branch, so this may force."""
        if self.remote:
            await self.git.network("push", "--no-follow-tags", self.remote, f"+{commit}:refs/heads/{branch}")

    async def delete_if_merged(self, branch: str) -> None:
        tip, ref = await self.tip(), f"refs/heads/{branch}"
        if (local := await self.git.resolve(ref)) and await self.git.contains(tip, local):
            await self.git("update-ref", "-d", ref, local)
        if self.remote and (shared := await self.find(branch)) and await self.git.contains(tip, shared):
            await self.git.network("push", f"--force-with-lease={ref}:{shared}", self.remote, f":{ref}")

    async def diff(self, base: str, commit: str) -> str:
        """What `commit` changes since it left `base`, to be read."""
        return (await self.git.raw("diff", *_PLAIN_DIFF, f"{base}...{commit}", "--")).decode(errors="replace")

    async def changes(self, base: str, commit: str, *options: str) -> dict[str, str]:
        """The paths that `commit` changes since it left `base`, each with its new mode."""
        listed = await self.git.names("diff", *_PLAIN_DIFF, "--raw", "--no-renames", *options, f"{base}...{commit}")
        return {path: entry.split()[1] for entry, path in zip(listed[::2], listed[1::2], strict=True)}

    async def adds_nothing(self, base: str, commit: str, but: Set[str]) -> bool:
        """After a merge with `base`, no difference counts as work: `base` may already do what was asked."""
        changed = (await self.changes(base, commit)).keys() - but
        return not changed and not await self.git("rev-list", "--merges", f"{base}..{commit}")

    async def marked(self, base: str, commit: str) -> list[str]:
        """The files that have gained the markers of one of our merges, which name a full commit id."""
        return list(await self.changes(base, commit, "--text", "--diff-filter=d", "-G^>{7,} [0-9a-f]{40}"))

    async def add_worktree(self, name: str, commit: str) -> Git:
        """A new folder with all of the commit's own files, even where the user's checkout is sparse."""
        folder = self.worktrees / name
        self.worktrees.mkdir(parents=True, exist_ok=True)
        whole = "core.sparseCheckout=false"
        async with self._lock:
            await self.git.using(whole)("worktree", "add", "--force", "--detach", "--no-checkout", str(folder), commit)
        git = Git.of_checkout(folder)
        await git.using(whole)("reset", "--quiet", "--hard")
        return git

    def beside(self, name: str) -> Path:
        """For what belongs to a worktree, and must not be in it."""
        return self.worktrees / "environments" / name

    async def remove_worktree(self, name: str) -> None:
        folder = self.worktrees / name
        await asyncio.to_thread(remove_folder, self.beside(name))
        await asyncio.to_thread(remove_folder, folder)
        async with self._lock:  # It is not on git's list if it was never fully made, or another worker was faster.
            await self.git.succeeds("worktree", "remove", "--force", "--force", str(folder))

    async def is_in_use(self) -> bool:
        """Whether the team's branch cannot be moved now, since someone is working on it."""
        return not self.remote and await self._is_checked_out()

    async def _is_checked_out(self) -> bool:
        """Also for a rebase, during which git lists no branch."""
        ref = f"refs/heads/{self.branch}"
        for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
            for file in paths_in(self._common, pattern):
                with contextlib.suppress(OSError):
                    if os.fsdecode(file.read_bytes()).strip() == ref:
                        return True
        async with self._lock:
            listed = await self.git("worktree", "list", "--porcelain")
        return f"branch {ref}" in listed.splitlines()

    async def _refuse_if_checked_out(self) -> None:
        if await self.is_in_use():
            raise InvalidInput(
                f"{self.branch} is checked out, and the team would change it under you. "
                "Switch to another branch, or set `branch` in the team's file."
            )


def remove_folder(folder: Path) -> None:
    """Also where a tool has made folders read-only, as Go does with its modules."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)
