"""What keeps Claude Code's commands in the session's sandbox, and its own process away from what they write."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ..._driver.driver import Json
from .config import UserConfig

if TYPE_CHECKING:
    from ..._sandbox.confinement import Confinement

#: Another shell, and language servers, which run the workspace's code.
UNCONFINED_TOOLS = ("PowerShell", "LSP")
TOLD = "Each command starts in the working directory, whatever an earlier one changed to."
NO_ISOLATION = "A subagent cannot have `isolation` in this sandbox. Start it without."


def shell_script(box: "Confinement") -> str:
    """Claude Code has its shell save a snapshot of the user's profile in HOME, which the sandbox does not have.

    Without one it asks for a login shell, whose /etc/profile would replace the caller's PATH. So `-l` is dropped.
    """
    return (
        "#!/bin/sh\n"
        'for word do shift; [ "$word" = -l ] || set -- "$@" "$word"; done\n'
        f'exec {shlex.quote(str(box.shell("bash")))} "$@"\n'
    )


def variables(box: "Confinement", shell: Path) -> dict[str, str]:
    return {
        "CLAUDE_CODE_SHELL": str(shell),
        "CLAUDE_CODE_TMPDIR": str(box.shared),
        # Else its own git would follow a `cd` into a repository that a command has made, and obey the config there.
        "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    }


def settings(user: UserConfig) -> Json:
    """A plug-in's language server starts at the first edit, even where its tool is not offered."""
    return {"sandbox": {"enabled": False}, "enabledPlugins": dict.fromkeys(user.language_servers(), False)}
