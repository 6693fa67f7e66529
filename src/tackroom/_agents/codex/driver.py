"""Codex's app-server protocol."""

import asyncio
import base64
import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..._driver.driver import Json, Parts, Setup
from ..._events import (
    Notice,
    Plan,
    PlanStep,
    Question,
    Retry,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    ToolStatus,
    ToolUpdate,
    Unknown,
    Usage,
)
from ..._options import Image
from . import failures as codex_failures
from . import items as codex_items
from .thread import CodexThread

#: Notifications that say nothing which another does not.
QUIET = (
    *("thread/started", "thread/status/changed", "thread/settings/updated", "thread/name/updated", "thread/closed"),
    *("thread/goal/cleared", "thread/readState/changed", "thread/queue/changed", "thread/compacted", "skills/changed"),
    *("turn/diff/updated", "serverRequest/resolved", "remoteControl/status/changed", "account/updated"),
    *("item/commandExecution/terminalInteraction", "item/fileChange/outputDelta", "item/mcpToolCall/progress"),
    *("hook/started", "hook/completed", "app/list/updated", "deprecationNotice", "configWarning"),
)
_QUIET_ITEMS = ("userMessage", "hookPrompt", "functionCallOutput", "sleep", "plan")
_THINKING = ("item/reasoning/summaryTextDelta", "item/reasoning/textDelta")
#: Seconds that a retry is held back for its line in the log, which comes through another pipe.
_LOG_LAG = 0.1
_TOKENS = ("inputTokens", "cachedInputTokens", "cacheWriteInputTokens", "outputTokens")
_NOTHING = Usage(0, 0, 0, 0, 0)


class _Delta(Struct, rename="camel", gc=False):
    thread_id: str
    delta: str


class _Streamed(Struct, gc=False):
    method: Literal["item/agentMessage/delta"]
    params: _Delta


_decode_streamed = msgspec.json.Decoder(_Streamed).decode


class CodexDriver(CodexThread):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        #: The running turn of each thread: ours, and its subagents'. It is `None` until Codex has started it.
        self._running: dict[str, str | None] = {}
        self._outcome: Json | None = None
        #: Steering that Codex has not taken yet, and questions whose answers will be steering.
        self._owed: set[object] = set()
        #: The threads whose present message or reasoning came in deltas. Codex then sends it again, whole.
        self._streamed: set[str] = set()
        self._reports: dict[str, str] = {}
        self._totals: dict[str, Json] = {}
        self._used = _NOTHING
        self._reset_at: datetime | None = None
        self._held_retry: Retry | None = None
        self._logged_retry: tuple[str, float] | None = None

    def turn_settings(self, schema: Json | None) -> Json:
        return {}

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        if not self.session_id:
            raise self.unreadable(ValueError("the thread has no id"))
        self._running, self._outcome, self._used = {self.session_id: None}, None, _NOTHING
        for leftovers in (self.calls, self._owed, self._streamed):
            leftovers.clear()
        params = {"threadId": self.session_id, "input": [_input(part) for part in parts], "model": self.model}
        self.call("turn/start", params | self.turn_settings(schema), lambda _: None, self.turn.fail)

    async def steer(self, text: str) -> None:
        with self._holding_open():
            # `turn/start` joins the running turn, or else begins another, which we then count as part of ours.
            params = {"threadId": self.session_id, "input": [_input(text)]}
            turn = (await self.request("turn/start", params))["turn"]
            if self.session_id and self._outcome and self._outcome.get("id") != turn["id"]:
                self._running.setdefault(self.session_id, None)

    async def cancel(self) -> None:
        for thread, turn in self._running.items():
            if turn:  # The others are interrupted as they start.
                self._interrupt(thread, turn)
        self._end_if_idle()

    def handle_fast(self, line: bytes) -> bool:
        params = _decode_streamed(line).params
        if params.thread_id != self.session_id:
            return False
        self._streamed.add(params.thread_id)
        self.turn.text(params.delta)
        return True

    def on_notification(self, method: str, params: Json) -> None:
        self._report_retry()
        thread = params.get("threadId") or self.session_id or ""
        parent_id = None if thread == self.session_id else self.parents.get(thread, thread)
        match method:
            case "item/agentMessage/delta":
                self._streamed.add(thread)
                self.turn.emit(TextDelta(params["delta"], parent_id))
            case _ if method in _THINKING:
                self._streamed.add(thread)
                self.turn.emit(ThinkingDelta(params["delta"], parent_id))
            case "item/reasoning/summaryPartAdded":
                if params.get("summaryIndex"):
                    self.turn.emit(ThinkingDelta("\n\n", parent_id))
            case "item/commandExecution/outputDelta":
                self.turn.emit(ToolUpdate(params["itemId"], params["delta"], parent_id))
            case "item/started" | "item/completed":
                self._item(params["item"], method == "item/completed", thread, parent_id)
            case "turn/started":
                self._running[thread] = params["turn"]["id"]
                if self.turn.cancelling or not self.turn.running:
                    self._interrupt(thread, params["turn"]["id"])
            case "turn/completed":
                self._completed(thread, params["turn"])
            case "turn/plan/updated":
                steps = [PlanStep(s["step"], s["status"].replace("inProgress", "in_progress")) for s in params["plan"]]
                self.turn.emit(Plan(steps, parent_id))
            case "thread/tokenUsage/updated":
                self._usage(thread, params["turnId"], params["tokenUsage"])
            case "account/rateLimits/updated":
                self._reset_at = codex_failures.spent_until(params["rateLimits"])
            case "error":
                if params["willRetry"]:
                    self._retry(params["error"])
            case "warning":
                self.turn.emit(Notice(params["message"], "warning"))
            case "mcpServer/startupStatus/updated":
                if params["status"] == "failed":
                    self.turn.emit(Notice(f"The MCP server {params['name']!r} failed to start.", "warning"))
            case _ if method not in QUIET:
                super().on_notification(method, params)

    def _item(self, item: Json, completed: bool, thread: str, parent_id: str | None) -> None:
        kind = item["type"]
        if kind in ("agentMessage", "reasoning"):
            self._words(item, completed, thread, parent_id)
        elif kind in ("subAgentActivity", "collabAgentToolCall"):
            self._subagent(item, parent_id)
        elif kind == "contextCompaction":
            if completed:
                self.turn.emit(Notice("The conversation was compacted."))
        elif call := codex_items.tool_call(item, str(self.options.cwd), parent_id):
            if completed:
                self.calls.pop(call.id, None)
                self.turn.emit(codex_items.tool_result(item))
            else:
                self.calls[call.id] = call
                self.turn.emit(call)
        elif kind not in _QUIET_ITEMS and completed:
            self.turn.emit(Unknown(item))

    def _words(self, item: Json, completed: bool, thread: str, parent_id: str | None) -> None:
        fresh = completed and thread not in self._streamed
        self._streamed.discard(thread)
        if item["type"] == "reasoning":
            if fresh and (text := "\n\n".join(item.get("summary") or item.get("content") or ())):
                self.turn.emit(ThinkingDelta(text, parent_id))
        elif not completed:
            if parent_id is None:
                self.turn.new_message()
        else:
            if parent_id:
                self._reports[thread] = item["text"]
            elif item.get("questions"):
                self._owed.add(item["id"])
                self.background(self._answer_later(item))
            if fresh:
                self.turn.emit(TextDelta(item["text"], parent_id))

    async def _answer_later(self, item: Json) -> None:
        """The newer models ask in a message and carry on. They take the answer as steering."""
        with self._holding_open(item["id"]):
            answers = []
            for number, asked in enumerate(item["questions"]):
                question = Question(f"{item['id']}:{number}", asked["title"], asked.get("options") or [])
                if answer := await self.turn.question(question):
                    answers.append(f"{question.text}\n{', '.join(answer)}")
            if answers and self.turn.running and not self.turn.cancelling:
                await self.steer("\n\n".join(answers))

    @contextlib.contextmanager
    def _holding_open(self, reason: object = None) -> Iterator[None]:
        self._owed.add(reason := reason or object())
        try:
            yield
        finally:
            self._owed.discard(reason)
            self._end_if_idle()

    def _subagent(self, item: Json, parent_id: str | None) -> None:
        """The call that starts a subagent stays open until that has finished."""
        if item.get("kind") == "started":
            threads, task = [item["agentThreadId"]], item["agentPath"]
        elif item.get("tool") == "spawnAgent":
            threads, task = item["receiverThreadIds"], item.get("prompt") or ""
        else:
            return
        title = f"Subagent {task[:100]}"
        self.turn.emit(ToolCall(item["id"], "subagent", "spawn_agent", title, {"task": task}, [], parent_id))
        if item.get("status") == "failed":
            self.turn.emit(ToolResult(item["id"], "failed"))
        for thread in threads:
            if thread in self._reports and thread not in self._running:  # It was quicker than the call.
                self.turn.emit(ToolResult(item["id"], "completed", self._reports[thread]))
            elif thread not in self.parents:
                self._running.setdefault(thread, None)
            self.parents[thread] = item["id"]

    def _usage(self, thread: str, turn: str, report: Json) -> None:
        # Codex repeats the last report on a resume, and when a call fails.
        repeated = report["total"] == self._totals.get(thread) or turn != self._running.get(thread)
        self._totals[thread] = report["total"]
        if not repeated:
            last = report["last"]
            self._used += replace(Usage(*(last.get(key) for key in _TOKENS)), model_calls=1)
            context = (last["totalTokens"], report.get("modelContextWindow")) if thread == self.session_id else ()
            self.turn.usage(self._used, *context)

    def _retry(self, error: Json) -> None:
        attempt = re.search(r"(\d+)/\d+", error["message"])
        reason = self.setup.secrets.mask(error.get("additionalDetails") or error["message"])
        retry = Retry(reason, int(attempt[1]) if attempt else None, None, codex_failures.status(error))
        self._report_retry()
        self._held_retry = retry
        asyncio.get_running_loop().call_later(_LOG_LAG, self._report_retry)

    def _report_retry(self) -> None:
        retry, self._held_retry = self._held_retry, None
        if retry and self.process:
            logged = codex_failures.last_retry(self.process.stderr)
            delay = logged[1] if logged and logged != self._logged_retry else None
            self._logged_retry = logged
            self.turn.emit(replace(retry, delay=delay))

    def _completed(self, thread: str, turn: Json) -> None:
        self._running.pop(thread, None)
        if thread == self.session_id:
            self._outcome = turn
            if turn.get("status") not in ("completed", "interrupted", "failed"):
                self.turn.emit(Unknown(turn))
        else:
            status: ToolStatus = "completed" if turn["status"] == "completed" else "failed"
            self.turn.emit(ToolResult(self.parents.get(thread, thread), status, self._reports.setdefault(thread, "")))
        self._end_if_idle()

    def _end_if_idle(self) -> None:
        if self._outcome is None:
            return
        if self._outcome.get("status") == "failed":
            error = self._outcome.get("error") or {"message": "the turn failed"}
            reset_at = self._reset_at or codex_failures.reset_at(error["message"])
            failure = self.failure(error["message"], codex_failures.status(error), reset_at)
            (self.turn.abort if self._running else self.turn.fail)(failure)
        if not (self._running or self._owed):
            self.turn.end("cancelled" if self._outcome.get("status") == "interrupted" else "done")

    def _interrupt(self, thread: str, turn: str) -> None:
        self.call("turn/interrupt", {"threadId": thread, "turnId": turn}, lambda _: None, lambda _: None)
        # An interrupt leaves alone a command that has outlasted its first wait.
        self.call("thread/backgroundTerminals/clean", {"threadId": thread}, lambda _: None, lambda _: None)


def _input(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "url": f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"}
