"""What a fresh Python process pays before it can do anything."""

import os
import resource
import sys
from functools import partial
from importlib.util import find_spec

from .comparing import interleave, python, ratio, show


def cpu_ms(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    python(*arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def compare(commands, repeats):
    contenders = {name: partial(cpu_ms, *arguments) for name, arguments in commands.items()}
    interleave(contenders, 1)  # This compiles whatever has no bytecode yet.
    cpu = interleave(contenders, repeats)
    show("CPU of the whole process in ms", cpu)
    return cpu


def imports(repeats):
    floor, ours = "import asyncio, msgspec", ["import tackroom", "from tackroom import run"]
    peers = [f"import {module}" for module in ("acp", "claude_agent_sdk") if find_spec(module)]
    cpu = compare({code: ["-c", code] for code in [floor, *ours, *peers]}, 3 * repeats)
    cpu["floor"] = cpu[floor]
    for code in ours:
        ratio(cpu, code, "floor", at_most=1.3)
    for code in peers:
        ratio(cpu, code, "floor")


def help(repeats):
    command = os.path.join(os.path.dirname(sys.executable), "tackroom")
    cpu = compare({"import click": ["-c", "import click"], "tackroom --help": [command, "--help"]}, 5 * repeats)
    ratio(cpu, "tackroom --help", "import click", at_most=2)
