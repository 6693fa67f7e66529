"""What the soaks share: their length, and the proof that nothing is left over."""

import asyncio
import contextlib
import ctypes
import gc
import os
import sys
import threading

import psutil

from tests.processes import children

SEED = int(os.environ.get("TACKROOM_SOAK_SEED", 0))


def length(variable, usually):
    return int(os.environ.get(variable, usually))


async def held():
    await asyncio.sleep(0.1)
    gc.collect()
    return {
        "processes": sum(1 + len(child.children(recursive=True)) for child in children()),
        "descriptors": psutil.Process().num_fds(),
        "tasks": len(asyncio.all_tasks()),
    }


def resident():
    """MiB as they are, and once glibc has given back the pages that are free but that it keeps for later."""
    before = psutil.Process().memory_info().rss
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return before / 2**20, psutil.Process().memory_info().rss / 2**20


@contextlib.asynccontextmanager
async def nothing_left():
    stray = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: stray.append(context))
    before, threads = await held(), threading.active_count()
    blocks, (_, at_first) = sys.getallocatedblocks(), resident()
    yield
    after = await held()
    grown, (kept, used) = sys.getallocatedblocks() - blocks, resident()
    print(f"{after}; {grown} more blocks; {kept - at_first:.1f} MiB more, {used - at_first:.1f} without free pages")
    assert (after, stray) == (before, [])
    assert threading.active_count() <= threads + os.cpu_count() + 4  # The loop's own executor fills up slowly.
    assert grown < 10_000  # Caches and late imports. A leak of one object a turn fails the long run.
