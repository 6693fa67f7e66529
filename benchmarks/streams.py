"""What streaming costs our own process, beside a bare reader and each protocol's official SDK."""

import json
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from tests.faults.rig import puppet_program

from .comparing import column, interleave, judge, python, ratio, show

EVENTS = 200_000
TOKEN = 12
SESSIONS = 200
#: Each dialect's SDK, its module, and how many times our CPU it should need.
PEERS = {"acp": ("ACP SDK", "acp", 15), "claude": ("Claude SDK", "claude_agent_sdk", 5)}


def trial(situation, client, dialect, *numbers):
    program = puppet_program(dialect, Path.home())
    return json.loads(python("-m", "benchmarks.trial", situation, client, dialect, program, *numbers))


def compare(situation, dialect, clients, repeats, *numbers):
    peer, module, _ = PEERS[dialect]
    if not find_spec(module):
        print(f"The {peer} is not installed, so it is left out. scripts/bench installs it.")
    names = [*clients, *([peer] if find_spec(module) else [])]
    return interleave({name: partial(trial, situation, name, dialect, *numbers) for name in names}, repeats)


def events(repeats):
    for dialect, (peer, _, times) in PEERS.items():
        results = compare("stream", dialect, ["tackroom", "floor", "line by line"], repeats, EVENTS, TOKEN)
        cpu = {name: [seconds / EVENTS * 1e6 for seconds in each] for name, each in column(results, "cpu").items()}
        show(f"CPU per event in µs, over {EVENTS:,} events, {dialect}", cpu)
        ratio(cpu, "tackroom", "floor", at_most=1.5)
        ratio(cpu, peer, "tackroom", at_least=times)


def stalled(repeats):
    for dialect in PEERS:
        grown = column(compare("stalled", dialect, ["tackroom"], repeats), "peak")
        ours = grown.pop("tackroom")
        show(f"More memory in MB, while 100 MB waits for a consumer that reads nothing, {dialect}", grown)
        judge("tackroom", ours, at_most=10)


def sessions(repeats):
    for dialect in PEERS:
        results = compare("sessions", dialect, ["tackroom"], min(repeats, 2), SESSIONS)
        for key, title, limit in (
            ("memory", "More memory in MB", 20),
            ("threads", "More threads", 0),
            ("idle", "Idle CPU in % of a core, guardians included", 0.1),
        ):
            figures = column(results, key)
            ours = figures.pop("tackroom")
            show(f"{title}, with {SESSIONS} open sessions, {dialect}", figures)
            judge("tackroom", ours, at_most=limit)


def guardians(repeats):
    """Once, since memory hardly varies."""
    print(f"Memory in MB (PSS) with {SESSIONS} open sessions")
    judge("all their guardians", [trial("sessions", "tackroom", "acp", SESSIONS)["guardians"]], at_most=200)


def scaling(repeats):
    """Linear growth gives the ratio of the sizes, and quadratic growth its square."""
    for dialect in PEERS:
        for times, sizes in (
            (8, {"a line of 8 MiB": (1, 8 * 2**20), "one of 64 MiB": (1, 64 * 2**20)}),
            (10, {"200,000 events": (EVENTS, TOKEN), "2,000,000": (10 * EVENTS, TOKEN)}),
        ):
            trials = {name: partial(trial, "stream", "tackroom", dialect, *size) for name, size in sizes.items()}
            results = interleave(trials, repeats)
            for key, title in (("cpu", "CPU in s"), ("peak", "Peak memory in MB")):
                show(f"{title}, {dialect}", column(results, key))
                ratio(column(results, key), *reversed(sizes), at_most=1.5 * times)
