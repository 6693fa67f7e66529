"""Runs the benchmarks, with a throwaway HOME and only the pinned agents."""

import argparse
import os
import shutil
import sys
import time
import traceback
from functools import partial
from pathlib import Path

from tackroom.testing._isolation import isolation

from . import agents, calls, sandbox, starts, streams
from .comparing import python

USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("TACKROOM_DEV_CACHE") or USER_CACHE / "tackroom-dev")


def standalone(name, repeats):
    """These choose their own repeats, and each gets a fresh process."""
    call = f"import asyncio; from benchmarks.{name} import main; r = main(); asyncio.iscoroutine(r) and asyncio.run(r)"
    python("-c", call, stdout=None)


MEASURES = {
    "events": streams.events,
    "stalled": streams.stalled,
    "sessions": streams.sessions,
    "guardians": streams.guardians,
    "scaling": streams.scaling,
    "import": starts.imports,
    "help": starts.help,
    "first-text": agents.first_text,
    "run": calls.command,
    "first-tools": calls.first_tools,
    "pool": calls.pool,
    "sandbox": sandbox.costs,
    "doctor": agents.doctor,
    **{
        name: partial(standalone, name)
        for name in ("board", "changes", "history", "team", "tools", "server", "page", "copies")
    },
}


def main():
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"any of: {', '.join(MEASURES)}")
    parser.add_argument("--repeats", type=int, default=3, help="rounds of each comparison; the quick ones do more")
    parser.add_argument("--agent", action="append", choices=agents.PINNED, help="limits first-text to this agent")
    given = parser.parse_args()
    if unknown := set(given.measures) - MEASURES.keys():
        parser.error(f"there is no measure called {min(unknown)!r}; choose from {', '.join(MEASURES)}")
    if given.repeats < 1:
        parser.error("--repeats must be at least 1")
    MEASURES["first-text"] = partial(agents.first_text, agents=given.agent or agents.PINNED)

    sys.stdout.reconfigure(line_buffering=True)
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}.")
    print("Each figure is a median, with the least and the most beside it.")
    path = os.pathsep.join([str(Path(sys.executable).parent), str(CACHE / "node/bin"), os.environ["PATH"]])
    failed, began = [], time.monotonic()
    with isolation({"PATH": path, "TACKROOM_DEV_CACHE": str(CACHE), "PYDANTIC_AI_NO_VERSION_CHECK": "1"}) as folders:
        # Node by itself, since its own folder may hold the agents of whoever runs this.
        (only_node := folders.home / "node").mkdir()
        if node := shutil.which("node"):
            (only_node / "node").symlink_to(node)
        os.environ["TACKROOM_AGENT_PATH"] = os.pathsep.join([str(CACHE / "agents/node_modules/.bin"), str(only_node)])
        for name in given.measures or MEASURES:
            print(f"\n## {name}")
            try:
                MEASURES[name](given.repeats)
            except Exception:
                traceback.print_exc()
                failed.append(name)
    print(f"\nThat took {time.monotonic() - began:.0f} s.")
    sys.exit(f"These did not run to their end: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
