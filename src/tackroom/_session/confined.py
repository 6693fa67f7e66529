"""Sees that an agent really keeps to its sandbox."""

import asyncio
import contextlib
import re
from collections.abc import Callable

from .._driver.driver import Driver
from .._errors import ProtocolError, TackroomError
from .._events import PermissionRequest, ToolCall, ToolResult
from .._permissions import CANCELLED, Decision
from .._sandbox.confinement import Confinement

#: Seconds in which a command that has been reported must show up in the sandbox.
START_PATIENCE = 5.0
_ENDED = re.compile(r"exit\w*[ _](with )?(exit )?(code|status)\W*\d|timed out", re.IGNORECASE)


class Audit:
    """What was allowed in one exchange, against what then happened. The agent's own process is not confined.

    `on_breach` must end the session.
    """

    def __init__(self, sandbox: Confinement, driver: Driver, on_breach: Callable[[TackroomError], None]) -> None:
        self._sandbox, self._driver, self._on_breach = sandbox, driver, on_breach
        self._commands: dict[str, str] = {}
        #: The file tools that are under way, each with a function that says whether its verdict still stands.
        self._in_use: dict[str, tuple[PermissionRequest, Callable[[], bool]]] = {}
        self._doubts: set[asyncio.Task[None]] = set()
        self._open = self._kept_to = True
        sandbox.runs(anew=True)
        sandbox.may_go_on = lambda: all(map(self._stands, list(self._in_use)))

    async def vet(self, request: PermissionRequest, decision: Decision, stands: Callable[[], bool]) -> Decision:
        """The last word on a request that has been decided."""
        if not decision.allowed:
            return decision
        id = request.tool_call_id
        await self.settled()
        if request.command and request.kind != "edit":
            self._commands[id] = request.command
            self._sandbox.prepare()
        elif request.paths and request.kind in ("read", "search", "edit") and self._open:
            self._in_use[id] = request, lambda: True
            try:
                await self._sandbox.pause()
            except TackroomError:
                return CANCELLED
            if not stands():
                self._release(id)
                return Decision(False, "A command has changed where that path leads.")
            if id in self._in_use:
                self._in_use[id] = request, stands
        return decision if self._open and self._kept_to else CANCELLED

    def ended(self, call: ToolCall, result: ToolResult) -> None:
        command = self._commands.pop(call.id, None)
        if call.id in self._in_use:
            self._stands(call.id)
            self._release(call.id)
        elif command or call.kind == "shell":
            # A failure with no sign of a process is the agent's own refusal, as of a folder that does not exist.
            ran = result.status == "completed" or (result.status == "failed" and _ENDED.search(result.output))
            command = command or _command_of(call)
            if ran and not self._seen(command):
                self._doubts.add(doubt := asyncio.create_task(self._wait_to_see(command)))
                doubt.add_done_callback(self._doubts.discard)

    async def settled(self) -> None:
        """Wait until every command that was reported has been seen in the sandbox, or has ended the session."""
        if self._doubts:
            await asyncio.wait(self._doubts)

    def close(self) -> None:
        self._open = False
        for id in list(self._in_use):
            self._release(id)

    def _release(self, id: str) -> None:
        if self._in_use.pop(id, None) and not self._in_use:
            self._sandbox.resume()

    def _stands(self, id: str) -> bool:
        request, stands = self._in_use[id]
        if not stands():
            self._breach(
                f"A command made {', '.join(request.paths)} lead somewhere else while {self._driver.setup.name} was "
                "about to use it, so the session was ended. Look at where it leads."
            )
        return self._kept_to

    def _seen(self, command: str) -> bool:
        return self._driver.ran_confined(command, self._sandbox.runs())

    async def _wait_to_see(self, command: str) -> None:
        """One in the background is reported before it has started."""
        for _ in range(int(START_PATIENCE / 0.05)):
            await asyncio.sleep(0.05)
            with contextlib.suppress(FileNotFoundError):
                if not self._seen(command):
                    continue
            return
        self._breach(
            f"{self._driver.setup.name} ran a command outside the sandbox, so the session was ended: {command[:200]}. "
            "This version starts commands in another way. Use the one that `tackroom doctor` names."
        )

    def _breach(self, message: str) -> None:
        if self._kept_to:
            self._kept_to = False
            self._on_breach(ProtocolError(message))


def _command_of(call: ToolCall) -> str:
    given = call.input.get("command") or call.input.get("cmd") or call.title
    return " ".join(map(str, given)) if isinstance(given, list) else str(given)
