"""Starts the stdio MCP server that a private file describes, with the variables that are in it.

It runs by path, outside the package, and so imports only the standard library.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
from typing import IO

#: For a client that gives up on `server/discover` after a while, and then takes a slow server's late reply for a fault.
ANSWER_DISCOVERY = "--answer-discovery"


def _forward(server: IO[bytes]) -> None:
    with contextlib.suppress(OSError), server:
        for line in sys.stdin.buffer:
            if b'"server/discover"' in line and (request := json.loads(line)).get("method") == "server/discover":
                error = {"code": -32601, "message": "Method not found"}  # The client goes on with `initialize`.
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
            else:
                server.write(line)
                server.flush()


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        described = json.load(file)
    env = os.environ | described["env"]
    argv = [described["command"], *described["args"]]
    if ANSWER_DISCOVERY not in sys.argv and sys.platform != "win32":  # There, `exec` ends the process.
        os.execvpe(argv[0], argv, env)
    child = subprocess.Popen(argv, env=env, stdin=subprocess.PIPE)
    threading.Thread(target=_forward, args=[child.stdin], daemon=True).start()
    os._exit(child.wait())  # An ordinary exit would wait for the thread's lock on stdin.
