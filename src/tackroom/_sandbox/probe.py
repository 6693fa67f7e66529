"""Whether this machine can have a sandbox, found out by starting one."""

import os
import tempfile
from pathlib import Path

from .._errors import Unsupported
from .._options import Sandbox
from .confinement import Confinement
from .limits import limits_for


async def obstacle() -> Unsupported | None:
    """The error that a session with a sandbox would raise, which has the remedy."""
    env = {"PATH": os.defpath}
    with tempfile.TemporaryDirectory(prefix="tackroom-") as folder:
        try:
            async with Confinement(await limits_for(Sandbox(), Path(folder), env, "read-only", ()), env):
                return None
        except Unsupported as error:
            return error
