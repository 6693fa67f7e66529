"""Stops each of Droid's tool calls until the caller's policy has answered.

Droid's own requests cannot carry a policy (0.215): it never asks about reads, nor about a command on the allowlist
of the user, the workspace or the vendor, and the vendor's has `git diff`, which writes with `--output`. These lists
are joined, so no setting for one run empties them. A `PreToolUse` hook comes before all of that.
"""

import asyncio
import contextlib
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from ..._driver.driver import Drift, Json
from ..._errors import ProtocolError
from ..._options import TOOL_SERVER, Options
from ..._permissions import Decision
from ..._process import framing
from . import wire

#: Seconds. Droid lets a call through when its hook times out, and this is about the longest timer it can set.
PATIENCE = 2_000_000


def is_needed(options: Options) -> bool:
    """Whether the policy could refuse anything."""
    return options.permissions != "allow" or bool(options.sandbox)


def is_ours(started: wire.HookStarted) -> bool:
    return started.hook_event_name == "PreToolUse" and any(each.timeout == PATIENCE for each in started.hook_commands)


class Gate:
    """Serves our hook. `decide` judges a call, and `complete` gives what to add to a result of the caller's tools."""

    def __init__(self, decide: Callable[[str, Json], Awaitable[Decision]], complete: Callable[[str], str]) -> None:
        self._decide, self._complete = decide, complete
        self._token = secrets.token_hex(16)
        self._server: asyncio.Server | None = None

    async def start(self, address_file: Path) -> Json:
        """Listen, and return the settings that make Droid call. `address_file` must be private to the user."""
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        address_file.write_text(f"{self._server.sockets[0].getsockname()[1]} {self._token}")
        argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("hook.py")), str(address_file)]
        command = subprocess.list2cmdline(argv) if os.name == "nt" else shlex.join(argv)
        hook = {"type": "command", "command": f"{command} || exit 2", "timeout": PATIENCE}
        return {
            "hooksDisabled": False,
            "PreToolUse": [{"matcher": "*", "hooks": [hook]}],
            "PostToolUse": [{"matcher": f"{TOOL_SERVER}___.*", "hooks": [hook]}],
        }

    def close(self) -> None:
        if self._server:
            self._server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Closing without an answer refuses the call."""
        with contextlib.closing(writer), contextlib.suppress(OSError, ProtocolError, Drift):
            if secrets.compare_digest((await reader.readline()).strip(), self._token.encode()):
                writer.write(await self._answer(msgspec.convert(framing.decode(await reader.read()), wire.HookCall)))

    async def _answer(self, call: wire.HookCall) -> bytes:
        if call.hook_event_name == "PostToolUse":
            more = self._complete(str(call.tool_response))
            output = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": more}}
            return b"yes" + (msgspec.json.encode(output) if more else b"")
        decision = await self._decide(call.tool_name, call.tool_input)
        return b"yes" if decision.allowed else b"no " + decision.reason.encode(errors="replace")
