"""An agent made of a `record=` file: the agent's own driver talks to a process that plays the recorded side."""

import json
import sys
from collections import deque
from pathlib import Path
from typing import Any

import msgspec

from ..._driver.driver import Driver, Json, Launch, Parts, Setup
from ..._driver.recording import FORMAT
from ..._driver.spec import AgentSpec, Transport
from ..._errors import InvalidInput
from ..._process.process import Captured
from .driver import CAPABILITIES, TRANSPORT, FakeDriver


class _Header(msgspec.Struct):
    agent: str
    transport: str
    cwd: str


class Replay:
    """Each process that is started plays the next one of the recording."""

    def __init__(self, path: Path, agent: str) -> None:
        self._path = path
        self._processes = deque(entries for entries in _read(path) if entries[0]["agent"] == agent)
        if not self._processes:
            raise InvalidInput(f"{path} holds no recording of {agent}. Make one with `record=`.")
        self._transport = self._processes[0][0]["transport"]

    def describe(self, spec: AgentSpec) -> AgentSpec:
        recorded = {TRANSPORT: Transport(FakeDriver, CAPABILITIES), **spec.transports}.get(self._transport)
        if recorded is None:
            raise InvalidInput(f"{self._path} uses the transport {self._transport!r}, which {spec.name} lacks.")
        transports = {self._transport: Transport(lambda setup: self._divert(recorded, setup), recorded.capabilities)}
        return AgentSpec(id=spec.id, name=spec.name, programs=[sys.executable], transports=transports)

    def _divert(self, transport: Transport, setup: Setup) -> Driver:
        driver = transport.driver(setup)
        really_spawn, really_prompt = driver.spawn, driver.prompt
        playing: list[dict[str, Any]] = []
        prompts: list[Parts] = []

        async def spawn(launch: Launch) -> None:
            if not self._processes:
                raise InvalidInput(f"All of {self._path} has been replayed. Record the program again.")
            playing[:] = self._processes.popleft()
            entries = driver.write_file("replay.json", msgspec.json.encode(playing))
            program = Path(__file__).with_name("replay_program.py")
            words = [sys.executable, "-I", "-S", program, entries, setup.options.cwd]
            await really_spawn(Launch(command=[str(word) for word in words]))

        async def prompt(parts: Parts, schema: Json | None) -> None:
            prompts.append(parts)
            await really_prompt(parts, schema)

        def outdated() -> bool:
            return {"outdated": len(prompts)} in playing  # The workspace is not what it was for the recording.

        async def capture(launch: Launch) -> Captured:
            return Captured(0, "", "")  # An agent's other commands are not recorded.

        async def logged_in() -> bool:
            return True

        vars(driver).update(spawn=spawn, prompt=prompt, _outdated=outdated, capture=capture, logged_in=logged_in)
        return driver


def _read(path: Path) -> list[list[dict[str, Any]]]:
    """The entries of each process, with its header first."""
    try:
        lines = path.read_text("utf-8-sig", "replace").split("\n")
    except OSError as error:
        raise InvalidInput(f"Cannot read the recording {path}: {error.strerror}.") from None
    processes: list[list[dict[str, Any]]] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            entry = msgspec.convert(json.loads(line), dict[str, Any])
            if "tackroom_record" in entry:
                if entry["tackroom_record"] > FORMAT:
                    raise InvalidInput(f"{path} was recorded by a newer Tackroom. Upgrade, or record it again.")
                msgspec.convert(entry, _Header)
                processes.append([])
            processes[-1].append(entry)
        except InvalidInput:
            raise
        except (ValueError, TypeError, IndexError, RecursionError):
            raise InvalidInput(f"{path}, line {number}: not part of a recording. Make one with `record=`.") from None
    return processes
