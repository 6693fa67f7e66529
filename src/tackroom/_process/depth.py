"""How many more times agents may call agents below this process.

Several agents give their MCP servers only a few variables, and Codex hides its own from other processes. So the count
is read from the processes above us, where each agent's guardian has it too.
"""

import contextlib
import os

import psutil

from .platform import DEPTH_LEFT


def take_level(most: int) -> bool:
    """Whether we may start an agent. Those that we start get one level less, and no server can raise another's."""
    counts = [os.environ.get(DEPTH_LEFT, "")]
    for process in psutil.Process().parents():
        with contextlib.suppress(psutil.Error, OSError):
            counts.append(process.environ().get(DEPTH_LEFT, ""))
    left = min([most, *(int(count) for count in counts if count.isdecimal())])
    os.environ[DEPTH_LEFT] = str(max(left - 1, 0))
    return left > 0
