"""OpenCode's ACP, completed from its event stream.

Over ACP alone, 1.19 reports only the last model call's tokens, retries in silence, and leaves a subagent's
permission requests unanswered for ever.
"""

import asyncio
import contextlib
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._acp.wire import Cost
from ..._driver.driver import DRIFT, Json, Parts, Setup
from ..._driver.sink import Sink
from ..._errors import RateLimited, TackroomError
from ..._events import Plan, PlanStep, Question, Retry, TextDelta, Unknown
from ..._permissions import Decision
from ..._process.process import Process
from .http import OpenCodeHttp

#: Seconds that the end of a turn waits for the event stream to catch up.
CATCH_UP = 3.0
_STATUS = {"running": "in_progress", "error": "failed"}
# OpenCode asks about the programs that a command names, so one that names none, such as `> file`, runs unasked.
_GATE = """#!/bin/sh
for approved in "${0%/*}"/approved-*; do
    [ "$(cat "$approved" 2>/dev/null; echo .)" = "$2." ] && exec "$(command -v bash || echo sh)" "$@"
done
echo "Not run, since it was not approved. Write it so that it starts a program, as in 'true > file'." >&2
exit 126
"""


class OpenCodeDriver(AcpDriver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.http = OpenCodeHttp(self.options.cwd)
        self.following = False
        self._busy = self._started_again = False
        self._idle = asyncio.Event()
        self._parents: dict[str, str] = {}
        # For each tool call of this turn, the ids of its permission requests and how many of them we have judged.
        self._asked: dict[str, list[str]] = {}
        self._decided: Counter[str] = Counter()
        self._unanswered: set[str] = set()

    def gated_shell(self) -> str:
        """A shell that runs only the commands that `decide` has allowed."""
        gate = self.write_file("shell/bash", _GATE)
        gate.chmod(0o700)
        return str(gate)

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        command, answer = call.command, super().decide(call, turn)
        self._decided[call.id] += 1
        number = self._decided[call.id]

        async def noted() -> Decision:
            if (decision := await answer).allowed and command:
                self.write_file(f"shell/approved-{secrets.token_hex(8)}", command)
            if not decision.cancelled:
                self.background(self._repeat(turn, call.id, number, decision))
            return decision

        return noted()

    async def _repeat(self, turn: Sink, call_id: str, number: int, decision: Decision) -> None:
        """OpenCode passes our answer to itself over HTTP. On a busy machine that can fail, and it waits for ever."""
        await asyncio.sleep(CATCH_UP)
        for id in self._asked.get(call_id, [])[number - 1 : number]:
            if turn.running and id in self._unanswered:
                await self._reply_by_http(id, decision)

    async def _reply_by_http(self, id: str, decision: Decision) -> None:
        with contextlib.suppress(OSError, EOFError):
            await self.http.call(f"/permission/{id}/reply", {"reply": "once" if decision.allowed else "reject"})

    def exited(self, process: Process) -> None:
        """Two that start together on a new database both create its tables, and one of them fails."""
        if not self.offers and "Failed query" in process.stderr and not self._started_again:
            self._started_again = True
            self.background(self._start_again())
        else:
            super().exited(process)

    async def _start_again(self) -> None:
        await asyncio.sleep(1)
        await self.spawn(self.launch())
        self.send(
            {**self.envelope, "id": 1, "method": "initialize", "params": self.hello}
        )  # `open` still waits for it.

    async def follow(self) -> None:
        events = self.http.events()
        with contextlib.suppress(OSError, EOFError, StopAsyncIteration):  # A replay has no server.
            await anext(events)
            self.following = True
            self.background(self._read(events))

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._busy = False
        self._idle.clear()
        self._asked, self._decided, self._unanswered = {}, Counter(), set()
        for approval in self.scratch.glob("shell/approved-*"):
            approval.unlink()
        await super().prompt(parts, schema)

    def finished(self, result: Json) -> None:
        self._once_idle(partial(super().finished, result))

    def failed(self, error: TackroomError) -> None:
        self._once_idle(lambda: self.turn.fail(self.trouble or error))

    def count(self, usage: Json) -> None:
        """This is the last model call alone."""

    def _once_idle(self, action: Callable[[], None]) -> None:
        async def later() -> None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), CATCH_UP)
            action()

        self.background(later()) if self.following and not self._idle.is_set() else action()

    async def _read(self, events: AsyncIterator[Json]) -> None:
        with contextlib.suppress(OSError):
            async for event in events:
                try:
                    self._event(event["type"], event["properties"])
                except DRIFT:
                    self.turn.emit(Unknown(event))
        self.following = False

    def _event(self, kind: str, data: Json) -> None:
        session, status = data.get("sessionID"), data.get("status", {})
        own, parent = session == self.session_id, self._parents.get(session or "")
        match kind:
            case "message.part.updated":
                self._part(data["part"], parent)
            case "session.status" if status["type"] == "retry":
                delay = max(status["next"] / 1000 - time.time(), 0.0)
                limited = delay > 60 or isinstance(self.failure(status["message"]), RateLimited)
                if own:
                    self.turn.new_message()  # The reply starts over.
                self.turn.emit(Retry(status["message"], status["attempt"], delay, 429 if limited else None))
            case "session.status" if own and status["type"] == "busy":
                self._busy = True
            case "session.status" if own and self._busy:
                self._idle.set()
            case "session.error" if own and "statusCode" in (error := data["error"]["data"]):
                self.trouble = self.failure(error["message"], error["statusCode"])
            case "todo.updated":
                todos = [each for each in data["todos"] if each["status"] != "cancelled"]
                self.turn.emit(Plan([PlanStep(each["content"], each["status"]) for each in todos], parent))
            case "permission.asked":
                self._asked.setdefault(data["tool"]["callID"], []).append(data["id"])
                self._unanswered.add(data["id"])
                if not own:
                    self.background(self._permit_subagent(data))
            case "permission.replied":
                self._unanswered.discard(data["requestID"])
            case "question.asked":
                self.background(self._answer_questions(data))

    def _part(self, part: Json, parent: str | None) -> None:
        if part["type"] == "step-finish":
            tokens = part["tokens"]
            read, written = tokens["cache"]["read"], tokens["cache"]["write"]
            cost = None if self.options.endpoint else part["cost"]  # It has no prices for an endpoint, and says 0.
            self.tally(tokens["input"] + read + written, read, written, tokens["output"] + tokens["reasoning"], cost)
        elif part["type"] == "text" and parent and part.get("time", {}).get("end"):
            self.turn.emit(TextDelta(part["text"], parent))
        elif part["type"] == "tool":
            state = part["state"]
            if part["tool"] == "task" and (child := state.get("metadata", {}).get("sessionId")):
                self._parents[child] = part["callID"]
            if parent:
                call = {"sessionUpdate": "tool_call_update", "toolCallId": part["callID"], "title": part["tool"]}
                progress = {"status": _STATUS.get(state["status"], state["status"]), "rawOutput": state}
                self.update(call | progress | {"rawInput": state["input"], "parent": parent})

    def parent_of(self, update: Json) -> str | None:
        return update.get("parent")

    def note_cost(self, cost: Cost | None) -> None:
        """This total leaves out the subagents."""

    async def _permit_subagent(self, asked: Json) -> None:
        about = asked["metadata"]
        files = [each.get(key) for each in about.get("files", []) for key in ("filePath", "movePath")]
        call = self.patched({"toolCallId": asked["tool"]["callID"], "locations": [{"path": each} for each in files]})
        call.diff = about.get("diff")
        await self._reply_by_http(asked["id"], await self.permit(call))

    async def _answer_questions(self, asked: Json) -> None:
        turn, answers = self.turn, []
        for number, each in enumerate(asked["questions"]):
            options = [option["label"] for option in each["options"]]
            question = Question(f"{asked['id']}:{number}", each["question"], options, bool(each.get("multiple")))
            answers.append(list(await turn.question(question) or ()))
        with contextlib.suppress(OSError, EOFError):
            await self.http.call(f"/question/{asked['id']}/reply", {"answers": answers})
