"""Claude Code's stream-json protocol."""

import asyncio
import base64
import contextlib
import itertools
import re
import uuid
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import convert

from ..._driver.driver import Drift, Driver, Json, Launch, Parts, Setup
from ..._errors import InvalidInput, ModelError, ProtocolError, SessionNotFound, TackroomError
from ..._events import Notice, Retry, StopReason, TextDelta, ThinkingDelta, ToolResult, ToolStatus, Unknown
from ..._options import Image
from ..._permissions import Decision
from ..._process.process import Process
from . import launch, limits, sandbox, tools, wire
from .approvals import Approvals, hook_answer
from .config import UserConfig
from .usage import Meter
from .workspace import Workspace

#: `policy` sees every tool call. Its limit is the longest that a JavaScript timer takes, in seconds. `budget` comes
#: between the tools' results and the next model call.
_HOOKS = {
    "PreToolUse": [{"hookCallbackIds": ["policy"], "timeout": 2_000_000}],
    "PostToolBatch": [{"hookCallbackIds": ["budget"]}],
}
#: A hook for this takes the place of its own `git worktree add`, which would run outside the sandbox. Ours fails.
_NO_WORKTREES = {"WorktreeCreate": [{"hookCallbackIds": ["worktree"]}]}
#: Messages, and subtypes of `system`, that say nothing which another does not.
_QUIET = {
    *("keep_alive", "tool_progress", "tool_use_summary", "auth_status", "prompt_suggestion", "status"),
    *("task_progress", "task_updated", "task_summary", "background_tasks_changed", "thinking_tokens"),
    *("hook_started", "hook_progress", "hook_response", "permission_denied", "commands_changed"),
    *("post_turn_summary", "session_title_changed", "files_persisted", "vcs_state_changed"),
}
_QUIET_EVENTS = ("content_block_start", "content_block_stop", "message_stop", "ping")
_STOPS: dict[str | None, StopReason] = {"max_tokens": "max_tokens", "refusal": "refusal"}
_NOT_FOUND = re.compile("No conversation found|--resume requires a valid session")
#: Its own words for the API's 400, "This organization has been disabled".
_DISABLED = "disabled organization"
_STATUSES: dict[str | None, int] = {"authentication_failed": 401, "billing_error": 402, "rate_limit": 429}
_SERVER_TROUBLE = {"failed": "failed to start", "pending": "has not started yet"}

_decode_delta = msgspec.json.Decoder(wire.StreamedDelta).decode


class _Progress:
    """How far one of our turns is. It spans several of Claude Code's, here called runs, where there are

    - steering messages, each of which joins the run under way or gets its own;
    - background subagents, whose reports start a run whose reply is the answer;
    - background commands, whose ends start a run too. That is an aside, and no part of the answer.
    """

    def __init__(self, prompt_id: str = "", *, queued: bool = False) -> None:
        self.prompt_id = prompt_id
        #: Whether our prompt has yet to start, and whether the run under way is an aside, as any is before then.
        self.queued = self.aside = queued
        #: The text of each steering message that the model has not been shown, and the ids of all that are not done.
        self.undelivered: dict[str, str] = {}
        self.unanswered: set[str] = set()
        #: Our messages that the run under way is answering.
        self.started: set[str] = set()
        #: The background subagents that have not reported, and the reports that may yet start a run.
        self.subagents: set[str] = set()
        self.reports: set[str | None] = set()
        #: Set once more may follow a result, so that the turn lasts until Claude Code has nothing more for us.
        self.until_idle = False
        #: How the model's latest reply stands. One that is `cut` gets replaced, unless the model is told to go on.
        self.reply: Literal["whole", "cut", "continued"] = "whole"
        #: Set in a compaction until it has happened, since one that fails ends like one that did not.
        self.owes_summary = False
        self.result: wire.Result | None = None
        self.error: str | None = None
        self.reset_at: datetime | None = None

    @property
    def waiting(self) -> bool:
        return bool(self.queued or self.unanswered or self.subagents)


class ClaudeDriver(Driver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options = self.options
        self.session_id = options.resume or str(uuid.uuid4())
        self.stored = bool(options.resume)
        self._user = UserConfig(setup.env, options.cwd)
        self._workspace = None if options.project_config else Workspace(options.cwd, self._user)
        servers = [*self._user.server_names, *options.mcp_servers]
        self._approvals = Approvals(self, self._respond, servers, self._workspace, self._user.folder)
        self._request_ids = map(str, itertools.count(1))
        self._replies: dict[str, asyncio.Future[wire.Outcome]] = {}
        self._models: list[str] = []
        self._progress = _Progress()
        #: It is renewed at a turn's end, so that what is spent between turns counts towards the next.
        self._meter = Meter()
        self._message_id = ""
        self._tracks_prompts = False
        #: Whether the block under way came in deltas. Claude Code then sends it again, whole.
        self._streamed = False
        self._context_used: int | None = None
        self._context_size: int | None = None

    def launch(self) -> Launch:
        return launch.session(self.setup, self._user, self.session_id, self.write_file)

    async def open(self) -> None:
        await self.spawn(self.launch())
        workspace, confined = self._workspace, self.setup.sandbox is not None
        words, own = (workspace.at_start(), workspace.subagents()) if workspace else ("", {})
        told = [words, self.options.instructions, sandbox.TOLD if confined else ""]
        given = {
            "hooks": _HOOKS | (_NO_WORKTREES if confined else {}),
            "appendSubagentSystemPrompt": words,
            "agents": own | {name: launch.subagent(each) for name, each in self.options.subagents.items()},
            "appendSystemPrompt": "\n\n".join(text for text in told if text),
        }
        about = await self._control("initialize", **{key: value for key, value in given.items() if value})
        self._models = [model.value for model in convert(about, wire.Initialized).models]

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        await self._begin(parts)

    async def compact(self) -> None:
        await self._begin(["/compact"], command=True)

    async def _begin(self, parts: Parts, *, command: bool = False) -> None:
        turn = self.turn
        self._progress = _Progress(str(uuid.uuid4()), queued=self._tracks_prompts)
        self._progress.owes_summary = command
        self._streamed = False
        self._approvals.allowed.clear()
        if warning := self._workspace and self._workspace.warning():
            turn.emit(Notice(warning, "warning"))
        # The answer to this gives the cost so far. It comes before the prompt is read, so nothing need wait for it.
        priced = self._ask_cost()
        self._say(self._progress.prompt_id, parts, command=command)
        await self._price(priced)

    async def steer(self, text: str) -> None:
        if not self.turn.running or self.turn.cancelling:
            raise InvalidInput("The turn has ended, so it cannot be steered. Send the text as a new turn.")
        id = str(uuid.uuid4())
        self._progress.unanswered.add(id)
        self._progress.undelivered[id] = text
        self._say(id, [text])

    async def cancel(self) -> None:
        if not self.turn.running:
            return
        for id in self._progress.subagents:
            self.background(self._control("stop_task", task_id=id))
        await self._control("interrupt", cancel_queued=True)

    async def set_model(self, model: str) -> None:
        try:
            await self._control("set_model", model=model)
        except ProtocolError as refusal:
            raise ModelError(f"{refusal} Check the model's name.") from None

    async def models(self) -> list[str]:
        return list(self._models)

    async def logged_in(self) -> bool | None:
        if self.options.endpoint:
            return True
        printed = await self.capture(launch.login_probe(self.setup, self._user))
        return msgspec.json.decode(printed.stdout, type=wire.Login).logged_in

    def explain_exit(self, process: Process) -> TackroomError:
        return self._not_found() if _NOT_FOUND.search(process.stderr) else super().explain_exit(process)

    def abandon(self, error: TackroomError) -> None:
        self._report_undelivered()
        super().abandon(error)

    def handle_fast(self, line: bytes) -> bool:
        delta = _decode_delta(line).event.delta
        if delta.text is not None:
            if not self._progress.aside:
                self.turn.text(delta.text)
        elif delta.thinking is None:
            return delta.partial_json is not None
        elif not self._progress.aside:
            self.turn.thinking(delta.thinking)
        self._streamed = True
        return True

    def handle(self, message: Json) -> None:
        kind = convert(message, wire.Kind)
        match str(kind.subtype) if kind.type == "system" else kind.type:
            case "stream_event":
                self._stream_event(convert(message, wire.StreamEvent))
            case "assistant":
                self._assistant(convert(message, wire.Assistant))
            case "user":
                self._user_message(convert(message, wire.User))
            case "control_request":
                self._control_request(convert(message, wire.Control))
            case "control_cancel_request":
                self._approvals.withdraw(convert(message, wire.Control).request_id)
            case "control_response":
                self._control_response(convert(message, wire.ControlResponse).response)
            case "init":
                self._run_began(convert(message, wire.Init))
            case "result":
                self._result(message)
            case "command_lifecycle":
                self._lifecycle(convert(message, wire.Lifecycle))
            case "session_state_changed":
                idle = convert(message, wire.SessionState).state == "idle"
                if idle and self._progress.until_idle and not self._progress.waiting:
                    self._finish()
            case "task_started":
                self._task_started(convert(message, wire.Task))
            case "task_notification":
                self._task_ended(convert(message, wire.Task))
            case "api_retry":
                self._retry(convert(message, wire.ApiRetry))
            case "rate_limit_event":
                limit = convert(message, wire.RateLimit).rate_limit_info
                limits.report(limit, self.turn)
                if limit.status == "rejected":
                    self._progress.reset_at = limits.moment(limit.resets_at)
            case "compact_boundary":
                self._progress.owes_summary = False
                if self._workspace:
                    self._workspace.forget()
                self.turn.emit(Notice("The conversation was compacted."))
            case "informational":
                self.turn.emit(Notice(convert(message, wire.Informational).content))
            case other if other not in _QUIET:
                self.turn.emit(Unknown(message))

    # What the model and the tools say.

    def _stream_event(self, message: wire.StreamEvent) -> None:
        event = message.event
        if message.parent_tool_use_id:
            return  # A subagent's words are taken from its whole messages.
        if event.type == "message_start" and event.message:
            if self._meter.unpriced and (priced := self._ask_cost()):  # No tool ran since, or hooks are off.
                self.background(self._price(priced))
            self._reply_began(event.message.id)
            self._progress.reply = "cut"
            self._meter.call(self._message_id, event.message.usage)
        elif event.type == "message_delta":
            if event.delta.stop_reason not in (None, "max_tokens"):
                self._progress.reply = "whole"
            call = self._meter.call(self._message_id, event.usage)
            self._context_used = (call.input_tokens or 0) + (call.output_tokens or 0)
            self._report_usage()
        elif event.type not in _QUIET_EVENTS and event.delta.type not in ("signature_delta", "citations_delta"):
            raise Drift(f"an event of the type {event.type}")

    def _reply_began(self, id: str) -> None:
        self._message_id, self._streamed = id, False
        if not self._progress.aside:
            turn = self.turn
            {"whole": turn.new_message, "cut": turn.restart, "continued": turn.continues}[self._progress.reply]()

    def _assistant(self, message: wire.Assistant) -> None:
        reply, parent_id, progress = message.message, message.parent_tool_use_id, self._progress
        if progress.aside and not parent_id:
            return
        if message.error:  # The result repeats it.
            progress.error = progress.error if parent_id else message.error
            return
        if reply.model != "<synthetic>" and reply.usage:
            self._meter.call(reply.id, reply.usage)
        if parent_id is None and reply.id != self._message_id:  # After a stream has failed, it may ask without one.
            self._reply_began(reply.id)
            progress.reply = "cut" if reply.stop_reason == "max_tokens" else "whole"
        fresh = parent_id is not None or not self._streamed
        if parent_id is None:
            self._streamed = False
        for raw in reply.content:
            block = convert(raw, wire.Block)
            if block.type == "text" and fresh:
                self.turn.emit(TextDelta(block.text, parent_id))
            elif block.type == "thinking" and fresh and block.thinking:
                self.turn.emit(ThinkingDelta(block.thinking, parent_id))
            elif block.type == "tool_use":
                use = convert(raw, wire.ToolUse)
                if use.name == tools.PLAN:
                    self.turn.emit(tools.plan(use, parent_id))
                elif use.name not in (tools.QUESTION, "ToolSearch"):
                    self.turn.emit(self._approvals.describe(use, parent_id))
        if parent_id:
            self._report_usage()

    def _user_message(self, message: wire.User) -> None:
        content, details, progress = message.message.content, message.tool_use_result, self._progress
        blocks = [] if isinstance(content, str) else content
        results = [convert(block, wire.ToolOutput) for block in blocks if block.get("type") == "tool_result"]
        if not message.parent_tool_use_id and progress.reply == "cut" and (results or message.synthetic):
            progress.reply = "whole" if results else "continued"
        if results and not message.parent_tool_use_id:
            progress.reports.clear()  # They go to the model with these results, and start no run.
        if isinstance(details, dict) and details.get("status") == "async_launched":
            return  # The call stays open until the subagent reports.
        for result in results:
            self._approvals.allowed.pop(result.tool_use_id, None)
            status: ToolStatus = "failed" if result.is_error else "completed"
            self.turn.emit(ToolResult(result.tool_use_id, status, tools.output(result), tools.applied(details)))

    def _retry(self, retry: wire.ApiRetry) -> None:
        status = retry.error_status
        reason = f"{status} {str(retry.error).replace('_', ' ')}" if status else "no connection"
        self.turn.emit(Retry(reason, retry.attempt, retry.retry_delay_ms / 1000, status))

    # The course of a turn.

    def _run_began(self, init: wire.Init) -> None:
        progress = self._progress
        self.session_id, self.model, self.stored = init.session_id, init.model or self.model, True
        unprompted = self._tracks_prompts and progress.result is not None and not (progress.started or progress.reports)
        progress.aside = progress.queued or unprompted
        progress.reply = "whole"
        if progress.aside and not progress.waiting:
            self._finish()
        elif not progress.aside:
            progress.error = None
            for server in init.mcp_servers:
                if trouble := _SERVER_TROUBLE.get(server.status):
                    self.turn.emit(Notice(f"The MCP server {server.name!r} {trouble}.", "warning"))

    def _lifecycle(self, message: wire.Lifecycle) -> None:
        progress, id, state = self._progress, message.command_uuid, message.state
        self._tracks_prompts = True
        if id != progress.prompt_id and id not in progress.unanswered:
            return
        if state == "started":
            progress.aside = False
            progress.started.add(id)
        else:
            progress.started.discard(id)
        if state in ("started", "completed"):
            progress.undelivered.pop(id, None)
        if id == progress.prompt_id:
            if progress.queued and state == "cancelled":  # No result will come for it.
                progress.until_idle = True
            progress.queued = state == "queued"
        elif state not in ("queued", "started"):
            progress.unanswered.discard(id)

    def _task_started(self, task: wire.Task) -> None:
        if task.task_type == "local_agent" and task.tool_use_id:
            self._approvals.parents[task.task_id] = task.tool_use_id
            if task.is_backgrounded:
                self._progress.subagents.add(task.task_id)
                self._progress.until_idle = True

    def _task_ended(self, task: wire.Task) -> None:
        progress, call_id = self._progress, self._approvals.parents.pop(task.task_id, None)
        if call_id and task.task_id in progress.subagents:
            progress.subagents.remove(task.task_id)
            progress.reports.add(task.run_id)
            status: ToolStatus = "completed" if task.status == "completed" else "failed"
            self.turn.emit(ToolResult(call_id, status, task.summary or ""))

    def _result(self, message: Json) -> None:
        progress = self._progress
        try:
            result = convert(message, wire.Result)
        except Drift as cause:
            return self.abandon(self.unreadable(cause))
        if _NOT_FOUND.search(str(result.errors)):
            return self.abandon(self._not_found())
        if not (progress.aside and result.origin):
            progress.result = result
        if isinstance(result.origin, dict):
            progress.reports.discard(str(result.origin.get("runId")))
        progress.until_idle |= bool(progress.unanswered) or (progress.queued and not result.origin)
        try:
            figures = convert(message, wire.Figures)
        except Drift:
            self.turn.emit(Unknown(message))
        else:
            self._meter.settle(figures)
            self._context_size = figures.by_model.get(str(self.model), wire.ModelUsage()).context_window
            self._report_usage()
        if result.stop_reason not in (None, "end_turn", "stop_sequence", "tool_use", *_STOPS) and not result.is_error:
            self.turn.emit(Unknown(message))
        if not progress.until_idle and not progress.queued:
            self._finish()
        return None

    def _finish(self) -> None:
        if not self.turn.running:
            return
        progress, self._meter = self._progress, Meter()
        result = progress.result or wire.Result()
        self._report_undelivered()
        if result.subtype == "error_max_turns":
            self.turn.end("max_turns")
        elif result.is_error and progress.error == "max_output_tokens":
            self.turn.end("max_tokens")
        elif stop := _STOPS.get(result.stop_reason):
            self.turn.end(stop)
        elif result.is_error:
            errors = result.errors if isinstance(result.errors, list) else []
            detail = str(result.result or "; ".join(map(str, errors)) or result.subtype)
            status = 401 if _DISABLED in detail else result.api_error_status or _STATUSES.get(progress.error)
            self.turn.fail(self.failure(detail, status, progress.reset_at))
        elif progress.owes_summary:
            self.turn.fail(self.failure(str(result.result or "The conversation could not be compacted")))
        else:
            self.turn.end()

    def _say(self, id: str, parts: Parts, *, command: bool = False) -> None:
        message = {"role": "user", "content": [_block(part) for part in parts]}
        # Without `client_composed`, "@path" inlines any file unasked, and "/name" runs a command.
        self.send({"type": "user", "uuid": id, "message": message, "client_composed": not command})

    def _report_undelivered(self) -> None:
        for text in self._progress.undelivered.values():
            self.turn.emit(Notice(f"The turn ended first, so this message was not delivered: {text}", "warning"))
        self._progress.undelivered.clear()

    def _not_found(self) -> SessionNotFound:
        id = self.options.resume or self.options.fork
        return SessionNotFound(f"{self.setup.name} has no session {id}. Check the id, or start a new session.")

    # Usage. `--max-budget-usd` holds for a whole process, which may have started before its budget was known. So we
    # ask for the cost as the turn goes, and the session keeps the budget.

    def _report_usage(self) -> None:
        self.turn.usage(self._meter.total, self._context_used, self._context_size)

    def _ask_cost(self) -> asyncio.Future[wire.Outcome] | None:
        if self.options.cost_budget_usd is None or not self.turn.running:
            return None
        return self._request("get_usage", skip_behaviors=True)

    async def _price(self, asked: asyncio.Future[wire.Outcome] | None) -> None:
        meter = self._meter
        if asked:
            with contextlib.suppress(Drift):  # The cost then comes with the result.
                report = convert((await asked).response, wire.UsageReport)
                if meter is self._meter:
                    meter.price(report.session.total_cost_usd)
                    self._report_usage()

    async def _between_calls(self, id: str) -> None:
        turn = self.turn
        await self._price(self._ask_cost())
        self._respond(id, {"continue": False} if turn.cancelling else {})

    # Control requests.

    def _request(self, subtype: str, **fields: Any) -> asyncio.Future[wire.Outcome]:
        id = next(self._request_ids)
        self._replies[id] = reply = asyncio.get_running_loop().create_future()
        self.send({"type": "control_request", "request_id": id, "request": {"subtype": subtype, **fields}})
        return reply

    async def _control(self, subtype: str, **fields: Any) -> Any:
        outcome = await self._request(subtype, **fields)
        if outcome.subtype != "success":
            raise ProtocolError(f"{self.setup.name} refused {subtype}: {str(outcome.error).rstrip('.')}.")
        return outcome.response or {}

    def _control_response(self, outcome: wire.Outcome) -> None:
        if (reply := self._replies.pop(outcome.request_id, None)) is None:
            raise Drift("the response to no request")
        if not reply.done():
            reply.set_result(outcome)

    def _control_request(self, message: wire.Control) -> None:
        id, hook = message.request_id, False
        try:
            purpose = convert(message.request, wire.Purpose)
            hook = purpose.subtype == "hook_callback"
            if hook and purpose.callback_id == "budget":
                self.background(self._between_calls(id))
            elif hook and purpose.callback_id == "worktree":
                self._respond(id, {"decision": "block", "reason": sandbox.NO_ISOLATION})
            elif hook:
                self._approvals.consider(id, convert(message.request, wire.HookCallback).input, hook=True)
            elif purpose.subtype == "can_use_tool":
                self._approvals.consider(id, convert(message.request, wire.Attempt), hook=False)
            else:
                raise Drift(f"a request of the type {purpose.subtype}")
        except Drift:
            if hook:  # An error would let the call run.
                self._respond(id, hook_answer(Decision(False, "The request could not be read.")))
            else:
                refusal = {"subtype": "error", "request_id": id, "error": "Method not found (-32601)"}
                self.send({"type": "control_response", "response": refusal})
            raise

    def _respond(self, id: str, response: Json) -> None:
        self.send(
            {"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": response}}
        )


def _block(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": base64.b64encode(part.data).decode()}
    return {"type": "image", "source": source}
