"""Our end of `hook.py`, for an agent whose own requests cannot carry a policy."""

import asyncio
import contextlib
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from .._errors import ProtocolError
from .._permissions import Decision
from .._process import framing
from .driver import Drift


class HookRelay:
    """`answer` gets the hook's input. An approval's `reason` is printed for the agent, and a refusal's is its error."""

    def __init__(self, answer: Callable[[object], Awaitable[Decision]]) -> None:
        self._answer = answer
        self._token = secrets.token_hex(16)
        self._server: asyncio.Server | None = None

    async def start(self, address_file: Path) -> str:
        """Listen, and return the hook's command. `address_file` must be private to the user."""
        self._server = self._server or await asyncio.start_server(self._serve, "127.0.0.1", 0)
        address_file.write_text(f"{self._server.sockets[0].getsockname()[1]} {self._token}")
        argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("hook.py")), str(address_file)]
        return f"{subprocess.list2cmdline(argv) if os.name == 'nt' else shlex.join(argv)} || exit 2"

    def close(self) -> None:
        if self._server:
            self._server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Closing without an answer refuses the call."""
        with contextlib.closing(writer), contextlib.suppress(OSError, ProtocolError, Drift):
            if secrets.compare_digest((await reader.readline()).strip(), self._token.encode()):
                decision = await self._answer(framing.decode(await reader.read()))
                writer.write((b"yes" if decision.allowed else b"no ") + decision.reason.encode(errors="replace"))
