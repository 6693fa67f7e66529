"""Where the commands and the servers track changes unasked."""

import subprocess
from pathlib import Path

from .._errors import InvalidInput
from . import git


def tracks_by_default(cwd: Path) -> bool:
    """In a git work tree. A home that is one has its dotfiles in it, and all else that the user owns beside them."""
    try:
        asking = git.command("rev-parse", "--path-format=absolute", "--is-inside-work-tree")
        answer = subprocess.run(asking, cwd=cwd, env=git.environment(), stdin=subprocess.DEVNULL, capture_output=True)
    except (InvalidInput, OSError):
        return False
    return answer.stdout.strip() == b"true" and cwd.resolve() != Path("~").expanduser().resolve()
