"""Git, for a team. Nothing here writes to the user's checkout, index or branches, and no title reaches an argument."""

import asyncio
import hashlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import platformdirs

from .._errors import InvalidInput, TackroomError
from .._process.process import capture

_NETWORK_SECONDS = 300
# Nobody is there to answer a hook or a signing prompt, and a hook may be one that an agent wrote.
_SETTINGS = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.quotePath=false", "commit.gpgSign=false"),
    *("gc.auto=0", "maintenance.auto=false", "rerere.enabled=false", "submodule.recurse=false"),
)
#: Variables that would point git, or a program that an agent runs, at the user's own checkout or at the board.
HIDDEN = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
    *("TACKROOM_BOARD", "TACKROOM_MEMBER", "TACKROOM_TOKEN"),
)


class GitError(TackroomError):
    """A git command failed."""


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in HIDDEN}


def _argv(arguments: tuple[str, ...]) -> list[str]:
    program = shutil.which("git")
    if program is None:
        raise InvalidInput("A team needs git, which is not on PATH.")
    return [program, *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]


async def git(cwd: Path, *arguments: str, stdin: str = "", env: dict[str, str] | None = None) -> str:
    # These end by themselves in a moment. Left to finish when we are interrupted, they leave no lock file behind.
    done = await asyncio.to_thread(
        subprocess.run,
        _argv(arguments),
        cwd=cwd,
        env=environment() | (env or {}),
        input=stdin.encode(),
        capture_output=True,
        start_new_session=True,
    )
    if done.returncode:
        raise GitError(f"git {arguments[0]} failed: {(done.stderr or done.stdout).decode(errors='replace').strip()}")
    return bytes(done.stdout).decode(errors="replace").removesuffix("\n")


class Repository:
    """The user's repository, and the team's branch in it or on its remote."""

    def __init__(self, common: Path, root: Path, branch: str, remote: str | None, board_id: str) -> None:
        self.root = root
        self.branch = branch
        self.remote = remote
        self.board_id = board_id
        self.checkout = None if remote else f"{socket.gethostname()}:{common}"
        # Not inside .git, where agents refuse to edit, nor in the checkout, where the user's tools would look.
        digest = hashlib.sha256(os.fsencode(common) + board_id.encode()).hexdigest()[:12]
        self.worktrees = platformdirs.user_data_path("tackroom", appauthor=False).resolve() / "worktrees" / digest
        #: Git 2.39 can fail when it reads the list of worktrees while one is being added or removed.
        self.lock = asyncio.Lock()

    @classmethod
    async def open(cls, cwd: Path, branch: str, remote: str | None, board_id: str) -> "Repository":
        try:
            found = await git(cwd, "rev-parse", "--path-format=absolute", "--git-common-dir", "--show-toplevel")
        except GitError as error:
            raise InvalidInput(f"A team works inside a git repository's checkout. {error}") from None
        common, root = found.split("\n")
        repository = cls(Path(common), Path(root), branch, remote, board_id)
        if not await repository.succeeds("check-ref-format", f"refs/heads/{branch}"):
            raise InvalidInput(f"{branch!r} cannot be the name of a branch.")
        return repository

    async def start_branch(self) -> None:
        """Begin the team's branch at the user's HEAD. One that exists goes on, unless HEAD already holds it all."""
        await self._refuse_if_checked_out()
        head = await self.resolve("HEAD")
        if head is None:
            raise InvalidInput("The repository has no commit for the team to start from. Make one first.")
        shared, local = await self.find(self.branch), await self.resolve(f"refs/heads/{self.branch}")
        start = shared or local or head
        await self.advance(shared, head if await self.contains(head, start) else start)

    async def tip(self) -> str:
        if found := await self.find(self.branch):
            return found
        raise GitError(f"The branch {self.branch} is gone.")

    async def advance(self, old: str | None, new: str) -> bool:
        """Move the team's branch, only if it is still at `old`. This is what keeps two merges from crossing."""
        ref = f"refs/heads/{self.branch}"
        try:
            if self.remote:  # `new` descends from `old`, so a plain push is refused if anything else has landed
                await self._network("push", "--no-follow-tags", self.remote, f"{new}:{ref}")
            else:
                await self._refuse_if_checked_out()
                await git(self.root, "update-ref", "-m", "tackroom team", ref, new, old or "")
        except GitError:
            if await self.find(self.branch) == old:
                raise
            return False
        return True

    async def mirror(self) -> None:
        """Bring the local branch up to the remote's, where that loses nothing and changes no checkout."""
        if self.remote:
            ref, tip = f"refs/heads/{self.branch}", await self.tip()
            local = await self.resolve(ref)
            if not await self._is_checked_out() and (local is None or await self.contains(tip, local)):
                await self.succeeds("update-ref", "-m", "tackroom team", ref, tip, local or "")

    async def find(self, branch: str) -> str | None:
        """The commit of a branch that workers share: the remote's, if there is one."""
        ref = f"refs/heads/{branch}"
        if not self.remote:
            return await self.resolve(ref)
        listed = (line.split("\t") for line in (await self._network("ls-remote", self.remote, ref)).splitlines())
        commit = next((commit for commit, name in listed if name == ref), None)
        if commit and not await self.resolve(commit):
            async with self.lock:
                await self._network("fetch", "--no-tags", "--no-write-fetch-head", "--refmap=", self.remote, ref)
        return commit

    async def publish(self, branch: str, commit: str) -> None:
        """Let other machines take an attempt over. Only that attempt writes to its branch, so this may force."""
        if self.remote:
            await self._network("push", "--no-follow-tags", self.remote, f"+{commit}:refs/heads/{branch}")

    async def delete_if_merged(self, branch: str) -> None:
        tip, ref = await self.tip(), f"refs/heads/{branch}"
        if (local := await self.resolve(ref)) and await self.contains(tip, local):
            await git(self.root, "update-ref", "-d", ref, local)
        if self.remote and (shared := await self.find(branch)) and await self.contains(tip, shared):
            await self._network("push", f"--force-with-lease={ref}:{shared}", self.remote, f":{ref}")

    async def resolve(self, name: str) -> str | None:
        try:
            return await git(self.root, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except GitError:
            return None

    async def contains(self, descendant: str, commit: str) -> bool:
        return await self.succeeds("merge-base", "--is-ancestor", commit, descendant)

    async def diff(self, base: str, commit: str, *options: str) -> str:
        """What `commit` changes since it left `base`."""
        fixed = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
        return await git(self.root, "diff", *fixed, *options, f"{base}...{commit}", "--")

    async def unresolved(self, base: str, commit: str) -> list[str]:
        """The files that still hold the markers of one of our merges, which name a full commit id."""
        return (await self.diff(base, commit, "--name-only", "-G^>{7} [0-9a-f]{40}")).splitlines()

    async def succeeds(self, *arguments: str) -> bool:
        try:
            await git(self.root, *arguments)
        except GitError:
            return False
        return True

    async def _is_checked_out(self) -> bool:
        async with self.lock:
            listed = await git(self.root, "worktree", "list", "--porcelain")
        return f"branch refs/heads/{self.branch}" in listed.splitlines()

    async def _refuse_if_checked_out(self) -> None:
        if not self.remote and await self._is_checked_out():
            raise InvalidInput(
                f"{self.branch} is checked out, and the team would change it under you. "
                "Switch to another branch, or set `branch` in the team's file."
            )

    async def _network(self, *arguments: str) -> str:
        try:
            async with asyncio.timeout(_NETWORK_SECONDS):
                env = environment() | {"GIT_TERMINAL_PROMPT": "0"}
                done = await capture(_argv(arguments), cwd=self.root, env=env)
        except TimeoutError:
            raise GitError(f"git {arguments[0]} did not end within {_NETWORK_SECONDS} seconds.") from None
        if done.exit_code:
            raise GitError(f"git {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout
