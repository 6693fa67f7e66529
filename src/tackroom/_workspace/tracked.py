"""Where the commands and the servers track changes unasked."""

import logging
import subprocess
from collections.abc import Callable
from pathlib import Path

from .._errors import InvalidInput
from . import git

log = logging.getLogger("tackroom")


def tracks_by_default(cwd: Path, warn: Callable[[str], object] = log.warning) -> bool:
    """In a git work tree. A home that is one has its dotfiles in it, and all else that the user owns beside them."""
    try:
        inside = _ask(cwd, "rev-parse", "--path-format=absolute", "--is-inside-work-tree").stdout.strip() == "true"
        if not inside or cwd.resolve() == Path("~").expanduser().resolve():
            return False
        index = _ask(cwd, "ls-files", "--", ".git")
    except (InvalidInput, OSError):
        return False
    if index.returncode:  # The task may well be to mend it.
        warn(f"Changes are not tracked, so there is no undo. Git says: {' '.join(index.stderr.split())}")
    return not index.returncode


def _ask(cwd: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    argv, env = git.command(*arguments), git.environment()
    return subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
