"""Where the board is when nobody says."""

import os
import subprocess
from pathlib import Path

from .._errors import InvalidInput
from .._workspace import git


def default_location(cwd: Path | None = None) -> str:
    """`TACKROOM_BOARD`; else the repository's board, which its work trees share and git ignores; else the user's."""
    if chosen := os.environ.get("TACKROOM_BOARD"):
        return chosen
    try:
        command = git.command("rev-parse", "--path-format=absolute", "--git-common-dir")
        found = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        folder = Path(os.fsdecode(found.stdout.rstrip(b"\n"))) / "tackroom"
    except (OSError, InvalidInput, subprocess.CalledProcessError):
        import platformdirs

        folder = platformdirs.user_data_path("tackroom", appauthor=False)
    return str(folder / "board.db")
