"""What a sandbox adds to a session's start and to a command, on the fake agent, in a repository of 2,000 files."""

import asyncio
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import tackroom
from tackroom.testing import FakeAgent, Say, Shell

from .comparing import column, interleave, judge, show

COMMANDS = 12


async def session_times(folder, **options):
    """In milliseconds. A command is timed from its call to its result."""
    fake, calls, commands = FakeAgent([*[Shell("true")] * COMMANDS, Say("Done.")]), {}, []
    began = time.perf_counter()
    async with tackroom.session(fake, cwd=folder, permissions="allow", **options) as session:
        start = time.perf_counter() - began
        async with session.stream("Go.") as turn:
            async for event in turn:
                if isinstance(event, tackroom.ToolCall):
                    calls[event.id] = time.perf_counter()
                elif isinstance(event, tackroom.ToolResult):
                    assert event.status == "completed", event.output
                    commands.append((last := time.perf_counter()) - calls[event.id])
        end = time.perf_counter() - last
    times = {"start": start, "first": commands[0], "later": median(commands[1:]), "end": end}
    return {name: seconds * 1000 for name, seconds in times.items()}


def costs(repeats):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(2000):
            (path := Path(folder, f"part{number % 100}", f"file{number}.txt")).parent.mkdir(exist_ok=True)
            path.write_text("text\n")
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)

        def trial(**options):
            return asyncio.run(session_times(folder, **options))

        contenders = {"no sandbox": trial, "sandbox": partial(trial, sandbox=True)}
        first = {name: each[0]["start"] for name, each in interleave(contenders, 1).items()}
        results = interleave(contenders, 5 * repeats)
    print(f"The first start in a process, with its imports and the probe, takes {first['sandbox']:.0f} ms.")
    for key, title, limit in (
        ("start", "A session's start", 100),
        ("later", "A command", 25),
        ("first", "The first command of a turn, which starts the sandbox", None),
        ("end", "The end of a turn, which puts it away", None),
    ):
        show(f"{title}, in ms", times := column(results, key))
        judge("more", [a - b for a, b in zip(times["sandbox"], times["no sandbox"], strict=True)], at_most=limit)
