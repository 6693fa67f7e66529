"""What has to change in a session's options for it to work in a private copy of the workspace."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from .._options import Sandbox
from .._workspace.environment import Environment


def in_a_copy(options: Mapping[str, Any], installed: Environment, borrowed: Sequence[Path] = ()) -> dict[str, Any]:
    """The variables lead to the copy, and a sandbox lets in what the copy has outside its folder."""
    given = options.get("env") or {}
    inherited = os.environ if options.get("inherit_env", True) else {"PATH": os.environ.get("PATH")}
    changed: dict[str, Any] = {"env": {**given, **installed.variables({**inherited, **given})}}
    if sandbox := Sandbox() if options.get("sandbox") is True else options.get("sandbox"):
        changed["sandbox"] = replace(sandbox, read=[*sandbox.read, *borrowed], write=[*sandbox.write, installed.beside])
    return changed
