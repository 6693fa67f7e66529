"""Damaged copies of what the real agents said, played to their drivers. Only our typed errors may come out.

For a long run, set TACKROOM_FUZZ_SECONDS (and TACKROOM_FUZZ_SEED for other cases).
"""

import asyncio
import copy
import itertools
import json
import os
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path

import msgspec
import pytest

import tackroom
from tackroom._events import to_json
from tackroom._process.process import Captured
from tackroom._protocols import driver
from tests.faults.rig import drain

pytestmark = pytest.mark.slow

CORPUS = sorted(Path(__file__).with_name("corpus").glob("*.jsonl"))
SECONDS = float(os.environ.get("TACKROOM_FUZZ_SECONDS", 0))
SEED = int(os.environ.get("TACKROOM_FUZZ_SEED", 0))
QUICK_CASES = 25

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**70,
    1e308,
    0.5,
    "",
    "x",
    "\0",
    "\ud83d",
    "/",
    "9" * 5000,
    [],
    [None],
    [[]],
    {},
    [{}],
]
ODD_BYTES = [b"\xff", b"\x1b", b"\x1b]0;", b"\n", b"\r", b'"', b"\\", b"\\ud83d", b"{", b"]", b"\0", b"[" * 2000]


def places(value):
    """Each container within `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage(entries, rng):
    entries = list(entries)
    said = [n for n, entry in enumerate(entries) if "from_agent" in entry]
    # Most cases get past the handshake, since most of a driver lies behind it.
    for n in rng.choices(said, [1 + min(n, 15) for n in said], k=rng.choice([1, 2, 5, 20])):
        other = entries[rng.choice(said)]
        if rng.random() < 0.15:
            entries[n] = other
            continue
        entries[n] = entry = copy.deepcopy(entries[n])
        if rng.random() < 0.1:
            entry["splice"] = rng.random(), rng.choice(ODD_BYTES), rng.choice([0, 1, 10])
        elif spots := list(places(entry["from_agent"])):
            container, key = rng.choice(spots)
            borrowed = [each[at] for each, at in places(other["from_agent"])]
            if rng.random() < 0.25:
                del container[key]
            else:
                container[key] = copy.deepcopy(rng.choice(borrowed if borrowed and rng.random() < 0.3 else ODD_VALUES))
    return entries


def encoded(entry):
    line = json.dumps(entry["from_agent"]).encode()
    if "splice" in entry:
        where, inserted, dropped = entry["splice"]
        at = int(where * len(line))
        line = line[:at] + inserted + line[at + dropped :]
    return line + b"\n"


class Playback:
    """Stands in for `Process`, since a real one would allow a few cases a second."""

    entries = iter(())
    failure, stderr, dying, uuid = None, "", False, b""

    def __init__(self, on_output, on_exit):
        self.on_output, self.on_exit = on_output, on_exit
        self.ended = asyncio.get_running_loop().create_future()
        self.exit_code, self.unread, self.killed = None, 0, False

    async def start(self, *_, **__):
        self.task = asyncio.create_task(self.play())

    async def play(self):
        for entry in self.entries:
            if "exit" in entry or self.killed:
                break
            if "from_agent" in entry:
                self.on_output(re.sub(rb'(?<="command_uuid": ")[\w-]{36}', self.uuid, encoded(entry)))
                await asyncio.sleep(0)
            elif "to_agent" in entry:
                for waited in range(40):
                    if self.unread and waited > 10:  # By then, a turn that has just ended has its successor.
                        self.unread -= 1
                        break
                    await asyncio.sleep(0.001 if waited > 36 else 0)
        self.exit_code = 0
        self.ended.set_result(None)
        self.on_exit()

    def write(self, data):
        self.unread += 1
        if made_up := re.search(rb'"uuid":"([\w-]+)"', data):  # Claude Code quotes the id that we gave the prompt.
            self.uuid = made_up[1]

    def kill(self):
        self.killed = True

    async def stop(self):
        self.kill()
        await self.task

    def __getattr__(self, name):
        return lambda *_: None


async def captured(*_, **__):
    return Captured(0, "{}", "")


@pytest.fixture(autouse=True)
def played_back(monkeypatch):
    monkeypatch.setattr(driver, "Process", Playback)
    monkeypatch.setattr(driver, "capture", captured)


def check(events, error):
    for event in events:
        assert type(msgspec.json.decode(to_json(event), type=tackroom.Event)) is type(event)
    calls = Counter(event.id for event in events if isinstance(event, tackroom.ToolCall))
    assert calls == Counter(event.id for event in events if isinstance(event, tackroom.ToolResult))
    assert [event for event in events if isinstance(event, tackroom.Done)] == ([] if error else events[-1:])
    if error:
        msgspec.json.decode(to_json(error.partial), type=tackroom.Result[None])
        # The base driver reports even its own bugs as a ProtocolError, which must not hide them here.
        assert error.__cause__ is None or isinstance(error.__cause__, driver.DRIFT), repr(error.__cause__)


async def converse(entries, cwd):
    """How each of two turns ended."""
    header, Playback.entries, endings = entries[0], iter(entries), []
    options = {"transport": header["transport"], "endpoint": "http://127.0.0.1:9", "permissions": "allow"}
    session = tackroom.session(header["agent"], binary=sys.executable, cwd=cwd, **options)
    try:
        for _ in range(2):
            async with asyncio.timeout(30), session.stream("Go") as turn:
                events, error = await drain(turn)
            check(events, error)
            endings.append(type(error).__name__ if error else turn.result.text)
    finally:
        await session.close()
    return endings


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.timeout(SECONDS + 180)
@pytest.mark.parametrize("sample", CORPUS, ids=lambda path: path.stem)
async def test_only_typed_errors_come_out(sample, tmp_path):
    stray = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: stray.append(context))
    entries = [json.loads(line) for line in sample.read_text().splitlines()]
    assert (await converse(entries, tmp_path))[0].endswith("Done"), "The corpus is stale: see record_corpus.py."

    deadline, endings = time.monotonic() + SECONDS / len(CORPUS), Counter()
    for case in itertools.count():
        if case >= QUICK_CASES and time.monotonic() > deadline:
            break
        try:
            ended = await converse(damage(entries, random.Random(f"{SEED} {case}")), tmp_path)
            assert not stray
        except Exception as error:
            error.add_note(f"Seed {SEED}, case {case}")
            raise
        endings.update(ending if ending in tackroom.__all__ else "Done" for ending in ended)
    print(f"{sample.stem}: {case} cases, {dict(endings)}")


@pytest.mark.parametrize("sample", CORPUS, ids=lambda path: path.stem)
async def test_a_model_that_is_no_name_never_reaches_the_result(sample, tmp_path):
    entries = [json.loads(line) for line in sample.read_text().splitlines()]
    for container, key in list(places([entry.get("from_agent") for entry in entries])):
        if key in ("model", "modelId") and isinstance(container[key], str):
            container[key] = 0.5
    assert len(await converse(entries, tmp_path)) == 2
