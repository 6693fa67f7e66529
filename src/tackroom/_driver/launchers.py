"""Finds the native program behind an npm launcher, which would cost a Node process for the whole session."""

import os
from collections.abc import Sequence
from pathlib import Path


def behind_launcher(command: Sequence[str], launcher: str, pattern: str) -> list[str] | None:
    """`launcher` is the script's path below `node_modules`, and `pattern` the program's. `None` keeps `command`."""
    script = Path(command[-1]).resolve()
    if not script.as_posix().endswith(f"/node_modules/{launcher}"):
        return None
    modules = script.parents[launcher.count("/")]
    package = modules.joinpath(*launcher.split("/")[:2])
    found = [*package.glob(f"node_modules/{pattern}")] or [*modules.glob(pattern)]
    # With builds for several platforms installed, the choice stays the launcher's.
    return [str(found[0])] if len(found) == 1 and os.access(found[0], os.X_OK) else None
