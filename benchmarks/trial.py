"""One client in one situation, in a fresh process: `trial SITUATION CLIENT DIALECT PROGRAM NUMBER...`. Prints JSON."""

import asyncio
import contextlib
import gc
import json
import os
import resource
import sys
import threading
import time
from functools import partial
from pathlib import Path

import psutil

from .clients import CLIENTS

MB = 1e6
IDLE_SECONDS = 2


def opened_gate():
    gate = asyncio.Event()
    gate.set()
    return gate


def memory(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / MB


def reset_peak():
    """Gives the memory in use now."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    return memory("VmRSS")


async def stream(client, count, size):
    prompt = f"""
line = delta(b'x' * {size})
for at in range(0, {count}, 1000): write(line * min(1000, {count} - at))
end()"""
    async with client() as turn:
        await turn("say('x'); end()", opened_gate())
        before, cpu = reset_peak(), time.process_time()
        received = await turn(prompt, opened_gate())
        cpu = time.process_time() - cpu
        assert received == count * size, f"{received} characters arrived, of {count * size}"
        return {"cpu": cpu, "peak": memory("VmHWM") - before}


async def stalled(client):
    async with client() as turn:
        await turn("say('x'); end()", opened_gate())
        before, gate = reset_peak(), asyncio.Event()
        taking = asyncio.create_task(turn("for _ in range(1000): write(delta(b'x' * 4000) * 25)\nend()", gate))
        grown = -1
        while memory("VmHWM") - before > grown:  # Until a second passes in which it takes in no more.
            grown = memory("VmHWM") - before
            await asyncio.sleep(1)
        gate.set()
        await taking
        return {"peak": grown}


async def sessions(client, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with client() as turn:
        await turn("say('x'); end()", opened_gate())
    before, threads, over = reset_peak(), threading.active_count(), asyncio.Event()

    async def hold(opened):
        async with client() as turn:
            await turn("say('x'); end()", opened_gate())
            opened.set()
            await over.wait()

    async with asyncio.TaskGroup() as group:
        for _ in range(count):
            group.create_task(hold(opened := asyncio.Event()))
            await opened.wait()
        gc.collect()
        figures = {"memory": memory("VmRSS") - before, "threads": threading.active_count() - threads}
        guardians = [each for each in psutil.Process().children(recursive=True) if "guardian.py" in str(each.cmdline())]
        theirs, cpu = sum(sum(each.cpu_times()[:2]) for each in guardians), time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        cpu = time.process_time() - cpu + sum(sum(each.cpu_times()[:2]) for each in guardians) - theirs
        figures |= {"idle": cpu / IDLE_SECONDS * 100}
        figures |= {"guardians": sum(each.memory_full_info().pss for each in guardians) / MB}
        over.set()
    return figures


if __name__ == "__main__":
    situation, name, dialect, program, *numbers = sys.argv[1:]
    with contextlib.chdir(os.path.dirname(program)):
        trial = globals()[situation](partial(CLIENTS[name], dialect, program), *map(int, numbers))
        print(json.dumps(asyncio.run(trial)))
