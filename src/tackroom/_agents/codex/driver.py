"""Codex's app-server protocol."""

import asyncio
import base64
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from msgspec import convert

from ..._driver.driver import Drift, Json, Parts, Setup
from ..._driver.jsonrpc import JsonRpcDriver, RpcError
from ..._errors import InvalidInput, SessionNotFound, TackroomError, Unsupported
from ..._events import (
    Notice,
    Plan,
    PlanStep,
    Question,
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
from ..._policy.words import note
from . import failures, items, wire
from .approvals import Approvals
from .config import allows_all
from .login_shell import LoginShell
from .quotas import Quotas
from .schema import strict
from .thread import ThreadSetup

#: Notifications that say nothing which another does not.
QUIET = (
    *("thread/started", "thread/status/changed", "thread/settings/updated", "thread/name/updated", "thread/closed"),
    *("thread/goal/cleared", "thread/readState/changed", "thread/queue/changed", "thread/compacted", "skills/changed"),
    *("turn/diff/updated", "serverRequest/resolved", "remoteControl/status/changed", "account/updated"),
    *("item/commandExecution/terminalInteraction", "item/fileChange/outputDelta", "item/mcpToolCall/progress"),
    *("hook/started", "hook/completed", "app/list/updated", "deprecationNotice", "configWarning"),
)
_QUIET_ITEMS = ("hookPrompt", "functionCallOutput", "sleep", "plan")
_THINKING = ("item/reasoning/summaryTextDelta", "item/reasoning/textDelta")
#: Seconds that a refusal waits for Codex to take its reason.
_INJECT_PATIENCE = 2.0
#: How it words input to a running command, when it asks about that.
_TYPING = "write_stdin --session-id "
#: How it words a refusal that comes from an administrator's requirements.
_REQUIRED = re.compile(r"allowed set|requirements|allowed permission profile")

_decode_streamed = msgspec.json.Decoder(wire.Streamed).decode


class AppServer(JsonRpcDriver):
    """A turn of ours lasts while Codex's main thread or any subagent's has one running, or we owe it steering."""

    envelope: ClassVar[Json] = {}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.stored = bool(self.options.resume or self.options.fork)
        self._thread: ThreadSetup
        self._shell = LoginShell(self, setup.sandbox) if setup.sandbox else None
        self._own_shell = self._shell.path if self._shell else None
        self._approvals = Approvals(str(self.options.cwd), self._own_shell, self._explain)
        self._retries = failures.Retries(self)
        self._notice: Notice | None = None
        #: The sandboxes that Codex has not refused yet.
        self._sandboxes: list[Json] = []
        #: The running turn of each thread: ours, and its subagents'. It is `None` until Codex has started it.
        self._running: dict[str, str | None] = {}
        self._outcome: wire.Turn | None = None
        #: Steering that Codex has not taken yet, and questions whose answers will be steering.
        self._owed: set[object] = set()
        #: Steering that it has taken, and not yet shown to the model.
        self._unheard: list[str] = []
        #: The threads whose present message or reasoning came in deltas. Codex then sends it again, whole.
        self._streamed: set[str] = set()
        #: Whether a message of the main thread is under way, and whether the next one takes it up after a retry.
        self._speaking = self._resuming = False
        #: By a subagent's thread: the tool call that started it, and its last message.
        self._parents: dict[str, str] = {}
        self._reports: dict[str, str] = {}
        self._totals: dict[str, wire.Tokens] = {}
        self._used = Usage.ZERO
        self._quotas = Quotas()

    # The session.

    async def open(self) -> None:
        if not await self._start():
            raise self.failure("it has no account", 401)  # It would call the server anyway, and retry.
        method, params = "thread/start", await self._thread.params()
        if earlier := self.options.resume or self.options.fork:
            method = "thread/resume" if self.options.resume else "thread/fork"
            params |= {"threadId": earlier, "excludeTurns": True}
        opened = await self.request(method, params, wire.Opened)
        if not opened.thread.id:
            raise Drift("the thread has no id")
        if (opened.approval_policy, opened.approvals_reviewer) != ("untrusted", "user") and not allows_all(
            self.options
        ):
            raise Unsupported(
                "Codex's managed requirements do not let it ask us about every command. Have `untrusted` added to its"
                ' `allowed_approval_policies` and `user` to its reviewers, or use permissions="allow".',
                options=["permissions"],
            )
        self.session_id, self.model = opened.thread.id, opened.model or self.model
        self._notice, self._sandboxes = self._thread.workspace.notice, self._thread.sandboxes
        if earlier and (text := self.options.instructions):
            # A thread keeps the instructions that it began with, whatever is passed now.
            await self._inject(self.session_id, "developer", text)

    async def _inject(self, thread: str | None, role: str, text: str) -> None:
        message = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
        await self.request("thread/inject_items", {"threadId": thread, "items": [message]})

    async def logged_in(self) -> bool | None:
        return bool(self.options.endpoint or self.setup.env.get("CODEX_API_KEY")) or await self._start()

    async def set_model(self, model: str) -> None:
        """Each turn names its model."""

    async def models(self) -> list[str]:
        return [model.id for model in (await self.request("model/list", {"limit": 1000}, wire.ModelList)).data]

    def explain(self, method: str, error: RpcError) -> TackroomError:
        name, earlier = self.setup.name, self.options.resume or self.options.fork
        message = self.setup.secrets.mask(error.message)
        if method in ("thread/resume", "thread/fork"):
            if re.search(r"no rollout|not found|invalid (?:thread|session) id", message):
                return SessionNotFound(f"{name} has no session {earlier}. Check the id, or start a new session.")
            if "active writer" in message:
                return InvalidInput(f"{name}'s session {earlier} is open elsewhere. Close it there, or use `fork`.")
        if "input_too_large" in str(error.data):
            return InvalidInput(f"{name} refused the prompt: {message.rstrip('.')}. Shorten it.")
        if "could not be refreshed" in message:
            return self.failure(message, 401)
        if method == "turn/start" and _REQUIRED.search(message):
            return Unsupported(f"{name}'s managed requirements forbid this turn: {message}.", options=["permissions"])
        return super().explain(method, RpcError(error.code, message))

    async def _start(self) -> bool:
        """Start the app-server, and tell whether it can call a model."""
        self._thread = await asyncio.to_thread(ThreadSetup, self, self._shell)
        await self.spawn(self._thread.launch())
        client = {"name": "tackroom", "version": "1"}
        hello = await self.request("initialize", {"clientInfo": client, "capabilities": {"experimentalApi": True}})
        if isinstance(hello, dict):
            self._said_version = str(hello.get("userAgent")).partition("/")[2]
        self.notify("initialized", {})
        if self.options.endpoint:
            return True
        if self._thread.api_key:
            await self.request("account/login/start", {"type": "apiKey", "apiKey": self._thread.api_key})
        state = await self.request("account/read", {}, wire.Account)
        return bool(state.account or not state.requires_openai_auth)

    # The turn.

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._new_turn()
        params = {"threadId": self.session_id, "input": [_input(part) for part in parts], "model": self.model}
        self._begin(params | {"effort": self.options.effort, "outputSchema": schema and strict(schema)})

    async def compact(self) -> None:
        self._new_turn()
        self.call("thread/compact/start", {"threadId": self.session_id}, lambda _: None, self.turn.fail)

    def _new_turn(self) -> None:
        assert self.session_id
        self._running, self._outcome, self._used = {self.session_id: None}, None, Usage.ZERO
        self._speaking = self._resuming = False
        for leftovers in (self._approvals.calls, self._owed, self._unheard, self._streamed):
            leftovers.clear()
        if self._notice:
            self.turn.emit(self._notice)
            self._notice = None

    def _begin(self, params: Json) -> None:
        """The policy sees whatever runs, and in a sandbox some of what it allows would fail. So we take the widest."""

        def refused(error: TackroomError) -> None:
            if isinstance(error, Unsupported) and len(self._sandboxes) > 1:
                del self._sandboxes[0]
                self._begin(params)
            else:
                self.turn.fail(error)

        self.call("turn/start", params | self._sandboxes[0], lambda _: None, refused)

    async def steer(self, text: str) -> None:
        with self._holding_open():
            # `turn/start` joins the running turn, or else begins another, which we then count as part of ours.
            self._unheard.append(text)
            params = {"threadId": self.session_id, "input": [_input(text)]}
            turn = (await self.request("turn/start", params, wire.TurnStarted)).turn
            if self.session_id and self._outcome and self._outcome.id != turn.id:
                self._running.setdefault(self.session_id, None)

    async def cancel(self) -> None:
        for thread, turn in self._running.items():
            if turn:  # The others are interrupted as they start.
                self._interrupt(thread, turn)
        self._end_if_idle()

    def _interrupt(self, thread: str, turn: str) -> None:
        self.call("turn/interrupt", {"threadId": thread, "turnId": turn}, lambda _: None, lambda _: None)
        # An interrupt leaves alone a command that has outlasted its first wait.
        self.call("thread/backgroundTerminals/clean", {"threadId": thread}, lambda _: None, lambda _: None)

    @contextlib.contextmanager
    def _holding_open(self, reason: object = None) -> Iterator[None]:
        self._owed.add(reason := reason or object())
        try:
            yield
        finally:
            self._owed.discard(reason)
            self._end_if_idle()

    def _end_if_idle(self) -> None:
        if (outcome := self._outcome) is None:
            return
        error = failures.read_error(outcome.error) if outcome.status == "failed" else None
        out_of_tokens = error and failures.OUT_OF_TOKENS in error.message
        if error and not out_of_tokens:
            failure = self.failure(error.message, failures.status(error), self._quotas.spent_until)
            self._report_unheard()
            (self.turn.abort if self._running else self.turn.fail)(failure)
        if not (self._running or self._owed):
            self._report_unheard()
            self.turn.end("max_tokens" if out_of_tokens else "cancelled" if outcome.status == "interrupted" else "done")

    def _report_unheard(self) -> None:
        for text in self._unheard:
            self.turn.emit(Notice(f"The turn ended before this message was delivered: {text}", "warning"))
        self._unheard.clear()

    # What Codex sends.

    def handle_fast(self, line: bytes) -> bool:
        params = _decode_streamed(line).params
        if params.thread_id != self.session_id:
            return False
        self._streamed.add(params.thread_id)
        self.turn.text(params.delta)
        return True

    def on_request(self, method: str, params: Json) -> Any:
        thread = convert(params, wire.InThread).thread_id
        if objection := self._objection(method, params):
            return self._decline(thread, objection)
        parent_id = self._parents.get(thread or "")
        if (answer := self._approvals.answer(self.turn, method, params, parent_id)) is not None:
            return answer
        self.turn.emit(Unknown({"method": method, "params": params}))
        return super().on_request(method, params)

    def _objection(self, method: str, params: Json) -> str | None:
        """What would get around the sandbox is not the policy's to allow."""
        if not (self._shell and self.setup.sandbox):
            return None
        if method == "item/commandExecution/requestApproval":
            asked = convert(params, wire.Approval)
            return self._shell.objection(asked.command or "") if asked.kind == "command" else None
        if method == "item/fileChange/requestApproval":
            call = self._approvals.calls.get(convert(params, wire.Approval).item_id)
            paths = [Path(os.path.realpath(path)) for path in (call.paths if call else ()) if "\0" not in path]
            places = [str(place) for path in paths for place in (path, *path.parents)]
            if any(re.fullmatch(each, place) for each in self.setup.sandbox.limits.unreadable for place in places):
                return "That patch touches a path which the user has denied."
        return None

    async def _decline(self, thread: str | None, reason: str) -> Json:
        self.turn.emit(Notice(f"A call was refused, and Codex was told: {reason}", "warning"))
        await self._explain(thread, reason)
        return {"decision": "decline"}

    async def _explain(self, thread: str | None, reason: str) -> None:
        """Unlike steering, this begins no turn. The newer models' subagents take no input, so we tell the main one."""
        for each in dict.fromkeys([thread, self.session_id]):
            with contextlib.suppress(TackroomError, TimeoutError):
                return await asyncio.wait_for(self._inject(each, "user", note(reason)), _INJECT_PATIENCE)
        return None

    def ran_confined(self, command: str, runs: Sequence[Sequence[str]]) -> bool:
        return bool(runs) if command.startswith(_TYPING) else super().ran_confined(command, runs)

    def on_notification(self, method: str, params: Json) -> None:
        self._retries.flush()
        thread = convert(params, wire.InThread).thread_id or self.session_id or ""
        parent_id = None if thread == self.session_id else self._parents.get(thread, thread)
        match method:
            case _ if method == "item/agentMessage/delta" or method in _THINKING:
                kind = ThinkingDelta if method in _THINKING else TextDelta
                self.turn.emit(kind(convert(params, wire.Delta).delta, parent_id))
                self._streamed.add(thread)
            case "item/reasoning/summaryPartAdded":
                if params.get("summaryIndex"):
                    self.turn.emit(ThinkingDelta("\n\n", parent_id))
            case "item/commandExecution/outputDelta":
                output = convert(params, wire.OutputDelta)
                self.turn.emit(ToolUpdate(output.item_id, output.delta, parent_id))
            case "item/started" | "item/completed":
                self._item(convert(params, wire.ItemReport).item, method == "item/completed", thread, parent_id)
            case "turn/started":
                self._running[thread] = turn = convert(params, wire.TurnStarted).turn.id
                self.stored = True
                if self.turn.cancelling or not self.turn.running:
                    self._interrupt(thread, turn)
            case "turn/completed":
                self._completed(thread, convert(params, wire.TurnCompleted).turn, params)
            case "turn/plan/updated":
                plan = convert(params, wire.PlanUpdated).plan
                steps = [PlanStep(s.step, "in_progress" if s.status == "inProgress" else s.status) for s in plan]
                self.turn.emit(Plan(steps, parent_id))
            case "thread/tokenUsage/updated":
                self._usage(thread, convert(params, wire.UsageUpdated))
            case "account/rateLimits/updated":
                self._quotas.update(convert(params, wire.LimitsUpdated).rate_limits, self.turn)
            case "error":
                if (report := convert(params, wire.ErrorReport)).will_retry:
                    self._retry(report.error, parent_id)
            case "warning":
                self.turn.emit(Notice(self.setup.secrets.mask(convert(params, wire.Said).message), "warning"))
            case "mcpServer/startupStatus/updated":
                if (server := convert(params, wire.ServerStatus)).status == "failed":
                    self.turn.emit(Notice(f"The MCP server {server.name!r} failed to start.", "warning"))
            case _ if method not in QUIET:
                super().on_notification(method, params)

    def _item(self, item: Json, completed: bool, thread: str, parent_id: str | None) -> None:
        match type := convert(item, wire.Typed).type:
            case "userMessage":
                for block in convert(item, wire.UserMessage).content if completed else ():
                    if block.text is not None and block.text in self._unheard:
                        self._unheard.remove(block.text)
            case "agentMessage":
                self._message(convert(item, wire.AgentMessage), completed, thread, parent_id)
            case "reasoning":
                reasoning = convert(item, wire.Reasoning)
                text = "\n\n".join(reasoning.summary or reasoning.content or ())
                if self._comes_whole(thread, completed) and text:
                    self.turn.emit(ThinkingDelta(text, parent_id))
            case "subAgentActivity" | "collabAgentToolCall":
                self._subagent(convert(item, wire.Subagent), parent_id)
            case "contextCompaction":
                if completed:
                    self.turn.emit(Notice("The conversation was compacted."))
            case _ if call := items.tool_call(type, item, str(self.options.cwd), parent_id, self._own_shell):
                if completed:
                    self._approvals.calls.pop(call.id, None)
                    self.turn.emit(items.tool_result(convert(item, wire.Outcome), items.diff_of(call)))
                else:
                    self._approvals.calls[call.id] = call
                    self.turn.emit(call)
            case _ if type not in _QUIET_ITEMS and completed:
                self.turn.emit(Unknown(item))

    def _comes_whole(self, thread: str, completed: bool) -> bool:
        streamed = thread in self._streamed
        self._streamed.discard(thread)
        return completed and not streamed

    def _message(self, message: wire.AgentMessage, completed: bool, thread: str, parent_id: str | None) -> None:
        if parent_id is None:
            if not (completed or self._resuming):
                self.turn.new_message()
            self._speaking, self._resuming = not completed, False
            if completed and message.questions:
                self._owed.add(message.id)
                self.background(self._answer_later(message.id, message.questions))
        elif completed:
            self._reports[thread] = message.text
        if self._comes_whole(thread, completed):
            self.turn.emit(TextDelta(message.text, parent_id))

    async def _answer_later(self, id: str, questions: list[wire.LaterQuestion]) -> None:
        """The newer models ask in a message and carry on. They take the answer as steering."""
        with self._holding_open(id):
            answers = []
            for number, asked in enumerate(questions):
                if answer := await self.turn.question(Question(f"{id}:{number}", asked.title, asked.options or [])):
                    answers.append(f"{asked.title}\n{', '.join(answer)}")
            if answers and self.turn.running and not self.turn.cancelling:
                await self.steer("\n\n".join(answers))

    def _subagent(self, item: wire.Subagent, parent_id: str | None) -> None:
        """The call that starts a subagent stays open until that has finished."""
        if item.kind == "started" and item.agent_thread_id:
            threads, task = [item.agent_thread_id], item.agent_path or ""
        elif item.tool == "spawnAgent":
            threads, task = item.receiver_thread_ids, item.prompt or ""
        else:
            return
        title = f"Subagent {task[:100]}"
        self.turn.emit(ToolCall(item.id, "subagent", "spawn_agent", title, {"task": task}, [], parent_id))
        if item.status == "failed":
            self.turn.emit(ToolResult(item.id, "failed"))
        for thread in threads:
            if thread in self._reports and thread not in self._running:  # It was quicker than the call.
                self.turn.emit(ToolResult(item.id, "completed", self._reports[thread]))
            elif thread not in self._parents:
                self._running.setdefault(thread, None)
            self._parents[thread] = item.id

    def _usage(self, thread: str, update: wire.UsageUpdated) -> None:
        report, last = update.token_usage, update.token_usage.last
        # Codex repeats the last report on a resume, and when a call fails.
        repeated = report.total == self._totals.get(thread) or update.turn_id != self._running.get(thread)
        self._totals[thread] = report.total
        if not repeated:
            counts = last.input_tokens, last.cached_input_tokens, last.cache_write_input_tokens, last.output_tokens
            self._used += Usage(*counts, model_calls=1)
            context = (last.total_tokens, report.model_context_window) if thread == self.session_id else ()
            self.turn.usage(self._used, *context)

    def _retry(self, error: wire.Error, parent_id: str | None) -> None:
        reason = error.additional_details or error.message
        self._retries.add(error.message, reason, failures.status(error))
        if parent_id is None and self._speaking:  # It keeps only the messages that the model finished.
            self._speaking, self._resuming = False, True
            self.turn.restart()
        elif parent_id is None and failures.OUT_OF_TOKENS in reason:  # Codex 0.169 has the model go on.
            self._resuming = True
            self.turn.continues()

    def _completed(self, thread: str, turn: wire.Turn, params: Json) -> None:
        self._running.pop(thread, None)
        if thread == self.session_id:
            self._outcome = turn
            if turn.status not in ("completed", "interrupted", "failed"):
                self.turn.emit(Unknown(params["turn"]))
        else:
            status: ToolStatus = "completed" if turn.status == "completed" else "failed"
            self.turn.emit(ToolResult(self._parents.get(thread, thread), status, self._reports.setdefault(thread, "")))
        self._end_if_idle()


def _input(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "url": f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"}
