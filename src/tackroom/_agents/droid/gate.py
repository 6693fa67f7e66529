"""Stops each of Droid's tool calls until the caller's policy has answered.

Droid's own requests cannot carry a policy (0.215): it never asks about reads, nor about a command on the allowlist
of the user, the workspace or the vendor, and the vendor's has `git diff`, which writes with `--output`. These lists
are joined, so no setting for one run empties them. A `PreToolUse` hook comes before all of that.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from ..._driver.driver import Json
from ..._driver.hook_relay import HookRelay
from ..._options import TOOL_SERVER, Options
from ..._permissions import Decision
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
        self._relay = HookRelay(self._answer)

    async def start(self, address_file: Path) -> Json:
        """Listen, and return the settings that make Droid call. `address_file` must be private to the user."""
        hook = {"type": "command", "command": await self._relay.start(address_file), "timeout": PATIENCE}
        return {
            "hooksDisabled": False,
            "PreToolUse": [{"matcher": "*", "hooks": [hook]}],
            "PostToolUse": [{"matcher": f"{TOOL_SERVER}___.*", "hooks": [hook]}],
        }

    def close(self) -> None:
        self._relay.close()

    async def _answer(self, message: object) -> Decision:
        call = msgspec.convert(message, wire.HookCall)
        if call.hook_event_name == "PostToolUse":
            more = self._complete(str(call.tool_response))
            output = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": more}}
            return Decision(True, msgspec.json.encode(output).decode() if more else "")
        decision = await self._decide(call.tool_name, call.tool_input)
        return Decision(True) if decision.allowed else decision
