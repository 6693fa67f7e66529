"""Runs the stand-ins' commands with no sandbox, until its stdin closes. It is started in their folder."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .supervisor import Supervisor, listen_for_commands
else:
    sys.path.append(os.path.dirname(__file__))
    from supervisor import Supervisor, listen_for_commands

if __name__ == "__main__":
    Supervisor(0, listen_for_commands()).serve()
    os._exit(0)
