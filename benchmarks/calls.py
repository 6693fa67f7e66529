"""Whole calls on the real agents, from their start to their return. Only the model is scripted."""

import asyncio
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import tackroom
from tackroom._agents import discovery, registry, status
from tackroom._options import Options
from tackroom.testing import ModelServer, Say

from .agents import ANSWER, SETTLE, run_to_end
from .comparing import interleave, ratio, show

FIRST_RUN = """
import sys, tackroom

def find_owner(path: str, limit: int = 1) -> str:
    '''Who owns a file.

    Args:
        path: Where it is.
    '''

agent, url, key, *lent = sys.argv[1:]
print(tackroom.run_sync(agent, "Hello", endpoint=tackroom.Endpoint(url, key), tools=[find_owner] * len(lent)).text)
"""


def installed(*agents):
    for agent in agents:
        if status.installed(registry.lookup(agent), Options(cwd=Path.home())):
            yield agent
        else:
            print(f"{agent} is not installed, so it is left out. scripts/bench installs it.")


def project():
    if not (folder := Path.home() / "repository").exists():
        folder.mkdir()
        for number in range(100):
            (folder / f"{number}.py").write_text(f"{number}\n")
            os.utime(folder / f"{number}.py", (1e9, 1e9))
        for words in ("init -q", "add .", "-c user.name=Bench -c user.email=bench@example.com commit -qm Start"):
            subprocess.run(["git", *words.split()], cwd=folder, check=True)
    return folder


def process_ms(*argv, says=ANSWER, env=None):
    cwd, began = project(), time.perf_counter()
    done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    took = (time.perf_counter() - began) * 1000
    assert (done.returncode, done.stdout.strip()) == (0, says), done
    return took


def command(repeats):
    for agent in installed("claude"):
        with ModelServer(lambda request: Say(ANSWER)) as server:
            login = {"ANTHROPIC_BASE_URL": server.endpoint.url, "ANTHROPIC_API_KEY": server.api_key}
            run = partial(process_ms, env=os.environ | login | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})
            ours = partial(run, Path(sys.executable).with_name("tackroom"), "run", "-a", agent, "Hello")
            trials = {
                "claude -p": partial(run, discovery.find(registry.lookup(agent), os.environ), "-p", "Hello"),
                "tackroom run": ours,
                "without undo": partial(ours, "--no-track-changes"),
                "its libraries": partial(run, sys.executable, "-c", "import asyncio, click, msgspec", says=""),
            }
            ours()  # For Python's bytecode and the agent's own caches.
            times = interleave(trials, 3 * repeats)
        show("The whole process in ms, in a git repository and with history on", times)
        ratio(times, "tackroom run", "claude -p", at_most=1.5)
        ratio(times, "without undo", "claude -p")
        ratio(times, "its libraries", "claude -p")


def first_tools(repeats):
    for agent in installed("claude", "gemini"):
        with ModelServer(lambda request: Say(ANSWER)) as server:
            without = partial(process_ms, sys.executable, "-c", FIRST_RUN, agent, server.endpoint.url, server.api_key)
            trials = {
                "without tools": without,
                "with": partial(without, "lent"),
                "import mcp.server": partial(process_ms, sys.executable, "-c", "import mcp.server", says=""),
            }
            trials["with"](), trials["import mcp.server"]()
            assert any("find_owner" in str(request.body) for request in server.requests)
            times = interleave(trials, 2 * repeats if agent == "claude" else repeats)
        times["more with tools"] = [a - b for a, b in zip(times["with"], times["without tools"], strict=True)]
        show(f"A process that runs once, in ms, {agent}", times)
        ratio(times, "more with tools", "import mcp.server", at_most=0.8 if agent == "claude" else 0.2)


async def call_ms(call):
    began = time.perf_counter()
    assert (await call("Hello")).text == ANSWER
    return (time.perf_counter() - began) * 1000


async def cold(agent, options):
    return await call_ms(partial(tackroom.run, agent, **options))


async def pooled(agent, options):
    async with tackroom.Pool(agent, **options) as pool:
        await asyncio.sleep(SETTLE)
        return await call_ms(pool.run)


def pool(repeats):
    for agent in installed("claude", "gemini"):
        with ModelServer(lambda request: Say(ANSWER)) as server:
            options, ways = {"cwd": project(), "endpoint": server.endpoint}, {"run": cold, "pool.run": pooled}
            trials = {name: partial(run_to_end, way, agent, options) for name, way in ways.items()}
            trials["run"]()
            times = interleave(trials, 2 * repeats if agent == "claude" else repeats)
        show(f"From the call to its return in ms, {agent}", times)
        ratio(times, "run", "pool.run", at_least=5 if agent == "claude" else 20)
