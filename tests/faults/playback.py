"""Plays a recording of the corpus to its agent's driver, with no process."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom._driver import driver
from tackroom._process.process import Captured
from tests.faults.rig import drain

CORPUS = sorted(Path(__file__).with_name("corpus").glob("*.jsonl"))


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


@pytest.fixture
def played_back(monkeypatch):
    monkeypatch.setattr(driver, "Process", Playback)
    monkeypatch.setattr(driver, "capture", captured)


def read(sample):
    return [json.loads(line) for line in sample.read_text().splitlines()]


async def two_turns(entries, cwd):
    """The events of each turn, with the error that ended it or `None`."""
    header, Playback.entries, turns = entries[0], iter(entries), []
    options = {"transport": header["transport"], "endpoint": "http://127.0.0.1:9", "permissions": "allow"}
    session = tackroom.session(header["agent"], binary=sys.executable, cwd=cwd, **options)
    try:
        for _ in range(2):
            async with asyncio.timeout(30), session.stream("Go") as turn:
                turns.append(await drain(turn))
    finally:
        await session.close()
    return turns
