"""For an agent that takes `bash` from PATH for everything: its commands are confined, and the user's hooks are not."""

import os
import re
import shlex
from typing import TYPE_CHECKING

from .._process.programs import which
from .driver import Driver

if TYPE_CHECKING:
    from .._sandbox.confinement import Confinement

_WRAPPERS = re.compile(
    r"""(?:[\s"'\\]*\S*(?:sh|shell|cmd)(?:\.exe)?["']?\s+(?:-\S+\s+)*?(?:-\w*c|/c|-command)\s)*""", re.IGNORECASE
)


def switched(driver: Driver, sandbox: "Confinement", marker: str, prelude: str = "") -> dict[str, str | None]:
    """The variables for an agent that sets the variable `marker` for the model's commands, and for nothing else.

    `prelude` is shell code that may change such a command's arguments. A command can make a repository whose config
    names programs, so a `git` that is started where one could be is confined too.
    """
    path = sandbox.for_agent(driver.setup.env, {})["PATH"]
    confined, cwd = _quoted(sandbox.shell("bash")), _quoted(sandbox.limits.cwd)
    below = "|".join(f"{_quoted(folder)}/*" for folder in (sandbox.limits.cwd, *sandbox.limits.write))
    scripts = {
        # Nobody types into the agent's terminal, and its end would take a server in the background with it.
        "bash": f'if [ -n "${marker}" ]; then\n{prelude}\nexec {confined} "$@" </dev/null\nfi',
        "git": f'case "$(pwd -P)/" in {cwd}/) ;; {below}) exec {confined} -c \'exec git "$@"\' git "$@" ;; esac',
    }
    for name, script in scripts.items():
        if real := which(name, path) or which(name, os.defpath):
            driver.write_file(f"switch/{name}", f'#!/bin/sh\n{script}\nexec {_quoted(real)} "$@"\n').chmod(0o700)
    return {"PATH": os.pathsep.join([str(driver.scratch / "switch"), path]), marker: None}


def unwrapped(command: str) -> str:
    """Such an agent takes `sh -c` and its like off a command, and gives the rest to bash."""
    return _WRAPPERS.sub("", command, count=1)


def _quoted(path: os.PathLike[str] | str) -> str:
    return shlex.quote(os.fspath(path))
