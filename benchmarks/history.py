"""What the history adds to `tackroom run`, and whether it is slower to use when it holds ten times as much."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from tackroom import TextDelta, history
from tackroom._events import to_json
from tackroom.history import Conversation, Prompted
from tackroom.history._store import Row, Store
from tackroom.testing import FakeAgent, Say

from .comparing import column, interleave, ratio, show


def add(store, id, cwd, turns=1):
    now = datetime.now(UTC)
    facts = {"agent": "fake", "permissions": "deny", "title": f"Task {id}", "source": "run", "expires": True}
    store.add(Conversation(id=id, cwd=str(cwd), created_at=now, updated_at=now, **facts))
    for turn in range(1, turns + 1):
        store.update(id, {"turns": turn})
        store.append(id, [Row(now, to_json(each), each.text) for each in (Prompted("Do it"), TextDelta("Word " * 200))])


def filled(folder, size):
    """The conversation to continue is the oldest, so that all the others are in its way."""
    with contextlib.closing(Store(folder / str(size) / "tackroom/history.db")) as store, store.writing():
        add(store, "oldest", folder)
        add(store, "long", folder / "long", size // 5)
        for number in range(size - 2):
            add(store, f"{number:016x}", folder / str(number % 50))
    return store.path


def milliseconds(action, calls):
    def once():
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(calls))


def command(file, folder, *arguments):
    env = os.environ | {"XDG_DATA_HOME": str(file.parents[1]), "XDG_CONFIG_HOME": str(folder)}
    argv = [sys.executable, "-m", "tackroom", *arguments]
    return lambda: subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)


def measure(file, folder):
    def find_the_last():
        with contextlib.closing(Store(file)) as store:
            assert store.latest(1, cwd=folder, to_continue=True)

    inside = {
        "Listing 20": lambda: history.sessions(limit=20, file=file),
        "Finding the folder's last": find_the_last,
        "Reading the last 20 turns, of 200 or 2,000": lambda: history.read("long", turns=slice(-20, None), file=file),
    }
    commands = {
        "tackroom sessions": command(file, folder, "sessions"),
        "tackroom run --continue": command(file, folder, "run", "--continue", "Go on"),
    }
    figures = {name: milliseconds(action, 20) for name, action in inside.items()}
    return figures | {name: milliseconds(action, 1) for name, action in commands.items()}


def main(small=1_000, repeats=5):
    fake = FakeAgent(lambda request: Say("Done"))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        (folder / "tackroom").mkdir()
        (folder / "tackroom/tackroom.toml").write_text(f"[agents.fake]\ncommand = {json.dumps(fake.command)}\n")
        files = {f"{size:,} conversations": filled(folder, size) for size in (small, small * 10)}
        results = interleave({name: lambda f=file: measure(f, folder) for name, file in files.items()}, repeats)
        for action in results[next(iter(files))][0]:
            show(f"{action}, ms", figures := column(results, action))
            ratio(figures, *reversed(files), at_most=2)

        *_, largest = files.values()
        search = milliseconds(lambda: history.sessions(search="absent", file=largest), 3)
        show("A search that finds nothing, ms", {next(reversed(files)): [search]})
        runs = {
            flag: command(largest, folder, "run", "-a", "fake", flag, "Hi") for flag in ("--history", "--no-history")
        }
        figures = interleave({flag: lambda r=run: milliseconds(r, 1) for flag, run in runs.items()}, 3 * repeats)
        show("tackroom run, ms", figures)
        ratio(figures, *runs, at_most=1.1)


if __name__ == "__main__":
    main()
