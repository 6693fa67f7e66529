"""Runs git, with nothing of the repository's that would run by itself: no hook, monitor or signing prompt."""

import asyncio
import functools
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from .._errors import InvalidInput, TackroomError
from .._process.process import capture
from .._process.programs import which

_NETWORK_SECONDS = 300
# Nobody is there to answer a hook or a signing prompt, and a hook may be one that an agent wrote.
_SETTINGS = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.quotePath=false", "commit.gpgSign=false"),
    *("gc.auto=0", "maintenance.auto=false", "rerere.enabled=false", "submodule.recurse=false"),
    *("core.splitIndex=false", "core.safecrlf=false", "core.ignoreStat=false", "safe.bareRepository=explicit"),
)
#: Variables that would point git at another checkout than the one that it runs in, as they do inside a hook.
REDIRECTING = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)


class GitError(TackroomError):
    """A git command failed."""

    exit_code: int | None = None


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in REDIRECTING}


@functools.lru_cache(maxsize=1)
def _program(path: str | None) -> str | None:
    """Found once, since an agent may later put a `git` in a folder of PATH, such as the workspace's `.venv/bin`."""
    return which("git", path)


def command(*arguments: str) -> list[str]:
    program = _program(os.environ.get("PATH"))
    if program is None:
        raise InvalidInput("This needs git, which is not on PATH. Install it.")
    return [program, *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]


async def git_bytes(cwd: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    """What git prints. `env` is added to the environment."""
    try:
        # These end by themselves in a moment. Left to finish when we are interrupted, they leave no lock file behind.
        done = await asyncio.to_thread(
            subprocess.run,
            command(*arguments),
            cwd=cwd,
            env={**environment(), **(env or {})},
            input=stdin,
            capture_output=True,
            start_new_session=True,
        )
    except OSError as error:
        raise GitError(f"Cannot run git in {cwd}: {error.strerror}.") from None
    if done.returncode:
        raise _failed(arguments, done.returncode, (done.stderr or done.stdout).decode(errors="replace"))
    return bytes(done.stdout)


async def git(cwd: Path, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """The same as text, without its last line break. A file's name that is not UTF-8 can be passed back as it came."""
    return os.fsdecode(await git_bytes(cwd, *arguments, stdin=os.fsencode(stdin), env=env)).removesuffix("\n")


class Git:
    """Git in one folder, with the variables and settings that every command there needs. A path is never a pattern."""

    def __init__(self, folder: Path, env: Mapping[str, str] | None = None, settings: Iterable[str] = ()) -> None:
        self.folder = folder
        self._env = {"GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0", **(env or {})}
        self._settings = list(settings)

    @classmethod
    def of_checkout(cls, folder: Path) -> "Git":
        """If the folder's `.git` is deleted, git must not go on to find a repository above it and change that."""
        return cls(folder, {"GIT_CEILING_DIRECTORIES": str(folder.parent)})

    def using(self, *settings: str, **env: str) -> "Git":
        return Git(self.folder, self._env | env, [*self._settings, *settings])

    def by(self, author: str) -> "Git":
        """For a commit in the name of an agent."""
        fields = {"NAME": author, "EMAIL": "team@tackroom.invalid"}
        return self.using(**{f"GIT_{who}_{key}": fields[key] for who in ("AUTHOR", "COMMITTER") for key in fields})

    async def __call__(self, *arguments: str, stdin: str = "") -> str:
        return await git(self.folder, *self._with_settings(arguments), stdin=stdin, env=self._env)

    async def raw(self, *arguments: str) -> bytes:
        return await git_bytes(self.folder, *self._with_settings(arguments), env=self._env)

    async def names(self, subcommand: str, *arguments: str, stdin: str = "") -> list[str]:
        """What a command lists, with no name quoted."""
        return (await self(subcommand, "-z", *arguments, stdin=stdin)).split("\0")[:-1]

    async def matches(self, subcommand: str, *arguments: str, stdin: str = "") -> list[str]:
        """The same for a search, which exits with 1 when it finds nothing."""
        try:
            return await self.names(subcommand, *arguments, stdin=stdin)
        except GitError as error:
            if error.exit_code == 1:
                return []
            raise

    async def succeeds(self, *arguments: str) -> bool:
        try:
            await self(*arguments)
        except GitError:
            return False
        return True

    async def resolve(self, name: str) -> str | None:
        """The commit of that name, if the repository has it."""
        try:
            return await self("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except GitError:
            return None

    async def contains(self, descendant: str, commit: str) -> bool:
        return await self.succeeds("merge-base", "--is-ancestor", commit, descendant)

    async def network(self, *arguments: str) -> str:
        """For a command that may wait on another machine: it has a time limit, and cancelling this ends it."""
        env = environment() | self._env | {"GIT_TERMINAL_PROMPT": "0"}
        try:
            async with asyncio.timeout(_NETWORK_SECONDS):
                done = await capture(command(*self._with_settings(arguments)), cwd=self.folder, env=env)
        except TimeoutError:
            raise GitError(f"git {arguments[0]} did not end within {_NETWORK_SECONDS} seconds.") from None
        if done.exit_code:
            raise _failed(arguments, done.exit_code, done.stderr)
        return done.stdout

    def _with_settings(self, arguments: tuple[str, ...]) -> list[str]:
        return [*(word for setting in self._settings for word in ("-c", setting)), *arguments]


def _failed(arguments: tuple[str, ...], exit_code: int, output: str) -> GitError:
    while arguments[0] == "-c":
        arguments = arguments[2:]
    error = GitError(f"git {arguments[0]} failed: {output.strip()}")
    error.exit_code = exit_code
    return error
