"""The entry of an MCP server whose one tool, `look_up`, gives `answer`."""

import sys
from pathlib import Path

import tackroom.testing

PROGRAM = Path(tackroom.testing.__file__).with_name("_conformance") / "mcp_server.py"


def stable(answer, delay=0):
    start = f"import runpy, time; time.sleep({delay}); runpy.run_path({str(PROGRAM)!r}, run_name='__main__')"
    return {"command": sys.executable, "args": ["-I", "-S", "-c", start], "env": {"STABLE_ANSWER": answer}}
