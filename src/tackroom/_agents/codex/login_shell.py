"""How Codex comes to run its commands in our sandbox. It has no setting for its shell, and takes the account's."""

import contextlib
import os
import secrets
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..._driver.driver import Driver, Json, View

if TYPE_CHECKING:
    from ..._sandbox.confinement import Confinement

_OTHER_SHELL = "Only the default shell runs in the sandbox. Give the command again, without `shell`."
_ACCOUNTS = Path("/etc/passwd")


class LoginShell:
    """A bash that Codex alone sees as the account's shell. It starts a command in the sandbox, and a hook outside.

    Codex starts both in the same way, but gives only its hooks the variables that it has itself.
    """

    def __init__(self, driver: Driver, sandbox: "Confinement") -> None:
        assert sys.platform != "win32"
        import pwd

        try:
            own = list(map(str, pwd.getpwuid(os.getuid())))
        except KeyError:  # A container's user may have no account.
            own = ["user", "x", str(os.getuid()), str(os.getgid()), "", str(sandbox.limits.home), ""]
        for_hooks = own[-1] if os.path.basename(own[-1]) in ("bash", "zsh", "sh") else "bash"
        mark = f"TACKROOM_HOOK_{secrets.token_hex(4)}"
        script = (
            f'#!/bin/sh\n[ -n "${mark}" ] && [ -z "$CODEX_THREAD_ID" ] && exec {shlex.quote(for_hooks)} "$@"\n'
            f'exec {shlex.quote(str(sandbox.shell("bash")))} "$@"\n'
        )
        self.path = str(driver.write_file("shell/bash", script))
        os.chmod(self.path, 0o700)
        # The first entry for a user counts.
        accounts = os.fsencode(":".join([*own[:-1], self.path])) + b"\n" + _ACCOUNTS.read_bytes()
        self.view = View(replaced={_ACCOUNTS: driver.write_file("shell/passwd", accounts)}, shells=())
        self.env: dict[str, str | None] = {mark: "1", "CODEX_THREAD_ID": None}
        self.config: Json = {
            f"shell_environment_policy.set.{mark}": "",
            "allow_login_shell": False,  # The system's profile would replace PATH.
            "features.shell_snapshot": False,  # It would start the real shell, to read a file with Codex's key in it.
        }
        network = "enabled" if sandbox.limits.network else "restricted"
        #: What a turn may be started with, so that Codex adds no sandbox of its own.
        self.policies: list[Json] = [
            {"sandboxPolicy": {"type": "externalSandbox", "networkAccess": network}},
            {"sandboxPolicy": {"type": "dangerFullAccess"}},
        ]

    def objection(self, command: str) -> str | None:
        """Why a command line of Codex's must not run. The model can name another shell than this."""
        with contextlib.suppress(ValueError):
            if shlex.split(command)[:1] == [self.path]:
                return None
        return _OTHER_SHELL
