"""A team run for a program that has other things to do. DBOS needs a process to itself, so the run gets one."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from .._errors import TackroomError
from .._process.process import Process
from .environment import environment

#: Time for its agents to end and for the board to hear of it.
_STOP_SECONDS = 15


class TeamRun:
    """A running `tackroom team run`, which ends when this process does. Watch it on the board, by its `id`."""

    id: int

    def __init__(self) -> None:
        self._started: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._output = bytearray()
        self._process = Process(self._read)

    async def wait(self) -> int:
        """The command's exit code, which is 0 only if every task is done."""
        await asyncio.shield(self._process.ended)
        return self._process.exit_code or 0

    async def stop(self) -> None:
        """End its agents and the run. A later run goes on with the tasks that were under way."""
        self._process.kill(_STOP_SECONDS)
        await self.wait()

    def _read(self, data: bytes) -> None:
        if not self._started.done():
            self._output += data
            if b"\n" in self._output:
                self._started.set_result(json.loads(self._output.partition(b"\n")[0])["data"]["run"])


async def launch(team_file: Path, *, cwd: Path, board: str, goal: str | None = None) -> TeamRun:
    """Returns once the run is on the board."""
    run = TeamRun()
    process = run._process
    # -P keeps a folder named `tackroom` in the repository from being imported in our place.
    argv = [sys.executable, "-P", "-m", "tackroom", "team", "run", "--json", str(team_file.resolve())]
    location = board if "://" in board else str(Path(board).resolve())
    try:
        # The board's URL may hold a password, which an argument would show to every user of the machine.
        await process.start(
            [*argv, *(["--goal", "-"] if goal else [])], cwd=cwd, env=environment() | {"TACKROOM_BOARD": location}
        )
        process.write((goal or "").encode(errors="replace"))
        process.close_stdin()
        either: list[asyncio.Future[Any]] = [run._started, process.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    except BaseException:
        process.kill()
        raise
    if not run._started.done():
        raise TackroomError(
            process.stderr.strip().removeprefix("Error: ") or f"The team could not start: {process.failure}"
        )
    run.id = run._started.result()
    return run
