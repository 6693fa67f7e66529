"""Runs git, with nothing of the repository's that would run by itself: no hook, monitor or signing prompt."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .._errors import InvalidInput, TackroomError

# Nobody is there to answer a hook or a signing prompt, and a hook may be one that an agent wrote.
_SETTINGS = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.quotePath=false", "commit.gpgSign=false"),
    *("gc.auto=0", "maintenance.auto=false", "rerere.enabled=false", "submodule.recurse=false"),
)
#: Variables that would point git at another checkout than the one that it runs in, as they do inside a hook.
REDIRECTING = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)


class GitError(TackroomError):
    """A git command failed."""


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in REDIRECTING}


def command(*arguments: str) -> list[str]:
    program = shutil.which("git")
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
        raise GitError(f"git {arguments[0]} failed: {(done.stderr or done.stdout).decode(errors='replace').strip()}")
    return bytes(done.stdout)


async def git(cwd: Path, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """The same as text, without its last line break. A file's name that is not UTF-8 can be passed back as it came."""
    return os.fsdecode(await git_bytes(cwd, *arguments, stdin=os.fsencode(stdin), env=env)).removesuffix("\n")
