"""The folder in which one attempt works."""

import shutil
import tempfile
from pathlib import Path

from .git import GitError, Repository, git


class Worktree:
    """A folder and a branch of the team's own."""

    def __init__(self, repository: Repository, name: str) -> None:
        self.repository = repository
        self.path = repository.worktrees / name
        self.branch = f"tackroom/{name}-{repository.board_id[:6]}"

    async def create(self, commit: str) -> None:
        repository = self.repository
        repository.worktrees.mkdir(parents=True, exist_ok=True)
        async with repository.lock:
            await git(repository.root, "worktree", "add", "--detach", "--no-checkout", str(self.path), commit)
        await self._git("update-ref", f"refs/heads/{self.branch}", commit)
        await self.restore()

    async def restore(self) -> None:
        """Back to the branch's commit, without what a check, a reviewer or a trial merge left. Ignored files stay."""
        await self._git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
        await self._git("reset", "--quiet", "--hard")
        await self._git("clean", "--quiet", "--force", "-d")

    async def detach(self, commit: str) -> None:
        await self._git("update-ref", "--no-deref", "HEAD", commit)
        await self._git("reset", "--quiet", "--hard")

    async def merge(self, commit: str, author: str) -> list[str]:
        """Merge without committing, and list the files that conflict."""
        try:
            await self._git("merge", "--no-ff", "--no-commit", "--no-verify-signatures", commit, env=_identity(author))
        except GitError:
            if conflicts := (await self._git("diff", "--name-only", "--diff-filter=U")).splitlines():
                return conflicts
            raise
        return []

    async def snapshot(self, message: str, author: str) -> str:
        """A commit of the folder as it is. It moves no branch and takes no lock, so an agent may be at work."""
        folder, head = (await self._git("rev-parse", "--absolute-git-dir", "HEAD")).split("\n")
        merging = Path(folder, "MERGE_HEAD")
        parents = [head, *(merging.read_text().split() if merging.exists() else [])]
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            env = {"GIT_INDEX_FILE": shutil.copy2(Path(folder, "index"), scratch)}
            await self._git("add", "--all", env=env)
            tree = await self._git("write-tree", env=env)
        if len(parents) == 1 and tree == await self._git("rev-parse", f"{head}^{{tree}}"):
            return head
        links = [word for parent in parents for word in ("-p", parent)]
        return await self._git("commit-tree", tree, *links, stdin=message, env=_identity(author))

    async def commit(self, message: str, author: str) -> str:
        """Commit everything to our branch, even if the agent has committed or switched branch by itself."""
        commit = await self.snapshot(message, author)
        await self._git("update-ref", f"refs/heads/{self.branch}", commit)
        await self._git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
        await self._git("reset", "--quiet")
        return commit

    async def remove(self) -> None:
        async with self.repository.lock:
            await git(self.repository.root, "worktree", "remove", "--force", str(self.path))

    async def _git(self, *arguments: str, stdin: str = "", env: dict[str, str] | None = None) -> str:
        # If the folder's `.git` is deleted, git must not go on to find a repository above it and reset that.
        ceiling = {"GIT_CEILING_DIRECTORIES": str(self.path.parent)}
        return await git(self.path, *arguments, stdin=stdin, env=ceiling | (env or {}))


def _identity(member: str) -> dict[str, str]:
    fields = {"NAME": member, "EMAIL": "team@tackroom.invalid"}
    return {f"GIT_{who}_{field}": value for who in ("AUTHOR", "COMMITTER") for field, value in fields.items()}
