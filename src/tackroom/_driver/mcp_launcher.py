"""Starts the stdio MCP server that a private file describes, for an agent that takes servers only as arguments.

It runs by path, outside the package, and so imports only the standard library.
"""

import json
import os
import sys

if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        server = json.load(file)
    os.execvpe(server["command"], [server["command"], *server["args"]], os.environ | server["env"])
