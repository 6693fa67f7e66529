"""What keeps Claude Code's commands in the session's sandbox, and its own process away from what they write."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..._driver.driver import Json
from ..._options import Options
from .config import UserConfig, unreadable

if TYPE_CHECKING:
    from ..._sandbox.confinement import Confinement

#: Another shell, and language servers, which run the workspace's code.
UNCONFINED_TOOLS = ("PowerShell", "LSP")
TOLD = "Each command starts in the working directory, whatever an earlier one changed to."
NO_ISOLATION = "A subagent cannot have `isolation` in this sandbox. Start it without."

#: People deny these to save tokens. They are no secret, and no build works without them.
_BULK = re.compile(
    r"(^|/)(node_modules|\.?venv|vendor|build|dist|target|coverage|__pycache__|\.git|\.next|[^/]*[.-]lock(\.\w+)?)[/*]*$"
)


def hidden_paths(options: Options, env: Mapping[str, str]) -> list[str]:
    """Commands run unasked here, so its deny rules must bind them. The sandbox shows nothing around `cwd` anyway."""
    around = (options.cwd, *options.cwd.parents)
    paths = (os.path.expanduser(path).rstrip("/") for path in unreadable(UserConfig(env, options.cwd), options.cwd))
    kept = (path for path in paths if not _BULK.search(path) and options.cwd / path.rstrip("/*") not in around)
    plain = [re.sub(r"\[[^]]+\]|\{[^}]+\}", "*", path) for path in kept]
    return [*plain, *(f"{path}/**" for path in plain if "*" in path and not path.endswith("**"))]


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
