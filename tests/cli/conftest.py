import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pexpect
import pyte
import pytest

from tackroom.testing import FakeAgent

TACKROOM = [sys.executable, "-m", "tackroom"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def user_file(isolated):
    path = Path(isolated.home, ".config/tackroom/tackroom.toml")
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def fake(user_file):
    """`fake(steps)` makes a scripted agent that other processes know as "fake"."""
    kept = []

    def make(steps, id="fake"):
        kept.append(agent := FakeAgent(steps))
        with user_file.open("a") as file:
            file.write(f"[agents.{id}]\ncommand = {json.dumps(agent.command)}\n")
        return agent

    yield make


@pytest.fixture
def tackroom(project):
    """Runs the command to its end, with no terminal."""

    def run(*arguments, input="", env=None):
        done = subprocess.run(
            [*TACKROOM, *map(str, arguments)],
            input=input,
            capture_output=True,
            text=True,
            env=os.environ | (env or {}),
            start_new_session=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


class Screen:
    """A program on a real pseudo-terminal, and what a person would see of it."""

    def __init__(self, command, rows):
        self.raw = ""
        self.screen = pyte.HistoryScreen(100, rows, history=10_000)
        self._stream = pyte.Stream(self.screen)
        self.child = pexpect.spawn(
            command[0], command[1:], dimensions=(rows, 100), encoding="utf-8", env=os.environ | {"TERM": "xterm"}
        )
        self.screen.write_process_input = self.child.send  # It answers the question of where the cursor is.

    @property
    def text(self):
        above = ("".join(row[column].data for column in range(100)) for row in self.screen.history.top)
        return "\n".join(line.rstrip() for line in (*above, *self.screen.display)).rstrip()

    def colour_of(self, words):
        row, line = next((row, line) for row, line in enumerate(self.screen.display) if words in line)
        return self.screen.buffer[row][line.index(words)].fg

    def _read(self):
        try:
            data = self.child.read_nonblocking(65536, timeout=0.1)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        return True

    def until(self, holds):
        deadline = time.monotonic() + 90
        while not holds():
            assert self._read() and time.monotonic() < deadline, f"It never came:\n{self.text}"

    def wait_for(self, words, times=1):
        self.until(lambda: self.text.count(words) >= times)

    def type(self, keys):
        self.child.send(keys)

    def exit_code(self):
        deadline = time.monotonic() + 90
        while self._read():
            assert time.monotonic() < deadline, f"It never ended:\n{self.text}"
        self.child.wait()
        assert "Traceback" not in self.text, self.text
        return self.child.exitstatus


@pytest.fixture
def on_screen(project):
    """`on_screen("run", ...)` starts the command on a terminal. `command=` starts some other program."""
    screens = []

    def start(*arguments, command=None, rows=50):
        screens.append(Screen(command or [*TACKROOM, *map(str, arguments)], rows))
        return screens[-1]

    yield start
    for screen in screens:
        print(screen.text)
        screen.child.close(force=True)
