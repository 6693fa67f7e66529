"""Droid's JSON-RPC. Approvals come through the `Gate`; its own requests repeat them, or stand in for them."""

import asyncio
import base64
import contextlib
import os
import uuid
from pathlib import Path
from typing import Any, ClassVar, get_args

import msgspec
from msgspec import convert
from msgspec.structs import astuple, replace

from ..._driver import instruction_files
from ..._driver.driver import Drift, Json, Launch, Parts, Setup, View
from ..._driver.jsonrpc import JsonRpcDriver, RpcError
from ..._errors import AgentExited, InvalidInput, ModelError, ProtocolError, SessionNotFound, TackroomError
from ..._events import (
    Notice,
    PermissionRequest,
    Question,
    Retry,
    ToolCall,
    ToolKind,
    ToolResult,
    ToolUpdate,
    Unknown,
    Usage,
)
from ..._options import Image
from ..._permissions import CANCELLED, Decision
from ..._process.process import Process
from . import gate, launch, shell, tools, wire, workspace
from .config import SKILL_FOLDERS, UserConfig
from .saved_output import SavedOutput

NOT_FOUND = -32004
#: Seconds that a hook waits for its call to show in the stream, which is the only place that gives the call's id.
ANNOUNCEMENT_WAIT = 5
#: Droid does not say when a limit resets, and would go on trying for minutes.
MOST_RATE_LIMITS = 3

_QUIET = {
    *("droid_working_state_changed", "loop_state_changed", "permission_resolved", "settings_updated", "tool_call"),
    *("session_title_updated", "assistant_text_complete", "thinking_text_complete", "tool_execution_heartbeat"),
    *("tool_execution_phase_changed", "hook_execution_completed"),
    *("queued_messages_discarded", "session_working_directory_changed"),
}
_STATUSES = {"model_authentication_failed": 401, "model_usage_exhausted": 402, "model_rate_limited": 429}
_FAILURES = ("error", "process_exit", "prompt_rejected", "completion_persistence_failed", "no_approver_available")
#: How the note begins with which it has the model go on after the limit on output.
_GO_ON = "Your previous response ended before completion"
_NO_GATE = "Droid ran {} without asking the policy. See if your organisation allows only its own hooks."
_SERVER_TROUBLE = {"failed": "failed to start", "connecting": "has not started yet"}

_decode_delta = msgspec.json.Decoder(wire.StreamedDelta).decode


class DroidDriver(JsonRpcDriver):
    envelope: ClassVar[Json] = {"jsonrpc": "2.0", "factoryApiVersion": "1.0.0"}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._user = UserConfig(setup.env)
        self._saved = SavedOutput(self._user.folder)
        self._gate = gate.Gate(self._decide, self._saved.cut_from)
        self._gate_is_on = False
        self._settings: Json = {}
        self._view: View | None = None
        self._variables: dict[str, str] = {}
        self._models: list[str] = []
        #: The workspace's files that were kept from Droid, and the servers that are not up, until the caller is told.
        self._skipped: list[Path] = []
        self._servers: list[wire.Server] = []
        #: That of the reply which is being streamed.
        self._message_id = ""
        #: Whether the model's next reply goes on with its last.
        self._continuing = False
        self._error = ""
        #: The session's counts now and when the turn began, and the model's replies since then.
        self._total = self._before = wire.Tokens()
        self._replies = 0
        #: The steering messages that the model has yet to see, by id.
        self._steers: dict[str, str] = {}
        self._unchecked: dict[str, tuple[str, Json]] = {}
        self._announced = asyncio.Event()
        self._approved: dict[str, tuple[Json, str | None]] = {}
        self._outputs: dict[str, str] = {}

    def launch(self) -> Launch:
        plain = launch.session(self.setup, self._user, self._settings, workspace.told(self._view), self.write_file)
        return replace(plain, env={**plain.env, **self._variables}, view=self._view)

    def request_id(self, number: int) -> str:
        return str(number)

    def send(self, message: Json) -> None:
        super().send({"type": "request" if "method" in message else "response", **message})

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if error.code == NOT_FOUND and method == "droid.load_session":
            return SessionNotFound(f"Droid has no session {self.options.resume or self.options.fork}. Check the id.")
        failure = self.failure(error.message)
        about_model = not isinstance(failure, ModelError) or "model" in error.message.lower()
        return failure if about_model else super().explain(method, error)

    async def open(self) -> None:
        self._settings["hooks"] = await self._gate.start(self.scratch / "gate")
        self._view = workspace.view(self)
        if self._view or self.setup.sandbox:
            startup = shell.startup_file(await self.shell("bash"), self.setup.env.get("BASH_ENV"))
            self._variables["BASH_ENV"] = str(self.write_file("startup.bash", startup))
        if self.setup.sandbox:  # Commands can then read what those in the background print.
            self._variables["TMPDIR"] = str(self.setup.sandbox.shared)
        if styles := workspace.leading_out(self.options, "output-styles"):
            self._settings["outputStyle"] = "default"
        await self._start()
        # It follows a link to a skill anywhere. One is switched off at the start, by a name that only Droid can tell.
        if skills := await self._skills_leading_out():
            self._settings["disabledSkills"] = [skill.name for skill in skills]
            first, self.process = self.process, None
            if first:
                await first.stop()
            await self._start()
        droids = workspace.leading_out(self.options, "droids")
        self._skipped = [*styles, *droids, *(Path(skill.file_path) for skill in skills)]
        await self.request("droid.update_session_settings", self._session_settings() | await self._tool_selection())

    def exited(self, process: Process) -> None:
        if process is self.process:
            super().exited(process)

    def abandon(self, error: TackroomError) -> None:
        self._report_undelivered()
        super().abandon(error)

    async def _start(self) -> None:
        options, settings = self.options, self._session_settings()
        await self.spawn(self.launch())
        opened: wire.Opened
        if id := options.resume or options.fork:
            opened = await self.request("droid.load_session", {"sessionId": id}, wire.Opened)
            if options.fork:
                id = (await self.request("droid.fork_session", {}, wire.Forked)).new_session_id
                opened = await self.request("droid.load_session", {"sessionId": id}, wire.Opened)
            if opened.cwd and os.path.realpath(opened.cwd) != os.path.realpath(options.cwd):  # It would work there.
                raise SessionNotFound(f"Droid's session {id} belongs to {opened.cwd}. Pass that as `cwd`.")
            self._total = opened.token_usage or wire.Tokens()
        else:
            place = {"machineId": "tackroom", "cwd": str(options.cwd), "blockOnMcpLoad": True}
            opened = await self.request("droid.initialize_session", place | settings, wire.Initialized)
            id = opened.session_id
        self.session_id = id
        self._models = [model.id for model in opened.available_models]
        self.model = self.model or ("default" if options.endpoint else (opened.settings or wire.Settings()).model_id)
        self._check_model(settings.get("modelId"))

    def _session_settings(self) -> Json:
        model = launch.ENDPOINT_MODEL if self.options.endpoint else self.options.model
        chosen = {key: value for key, value in (("modelId", model), ("reasoningEffort", self.options.effort)) if value}
        return {"autonomyLevel": "off", "interactionMode": "auto", **chosen}

    async def _skills_leading_out(self) -> list[wire.Skill]:
        folders = instruction_files.repository_folders(self.options.cwd)
        has_skills = any(os.path.isdir(folder / name) for folder in folders for name in SKILL_FOLDERS)
        if self.options.project_config or not has_skills:
            return []
        skills = (await self.request("droid.list_skills", {}, wire.Skills)).skills
        roots = [folders[0], *(self._user.home / name for name in SKILL_FOLDERS)]  # It loads the user's anyway.
        return [
            skill
            for skill in skills
            if skill.location == "project"
            and all(instruction_files.leads_out(Path(skill.file_path), root.resolve()) for root in roots)
        ]

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._before, self._replies, self._error = self._total, 0, ""
        self._message_id, self._continuing = "", False
        if self._skipped:
            names, self._skipped = ", ".join(map(str, self._skipped)), []
            self.turn.emit(Notice(f"What leads out of the repository was not loaded: {names}.", "warning"))
        for left_over in (self._steers, self._unchecked, self._approved, self._outputs):
            left_over.clear()
        text = "\n\n".join(part for part in parts if isinstance(part, str))
        images = [
            {"type": "base64", "data": base64.b64encode(part.data).decode(), "mediaType": part.media_type}
            for part in parts
            if isinstance(part, Image)
        ]
        await self.request("droid.add_user_message", {"text": tools.literal(text, self.options.cwd), "images": images})

    async def cancel(self) -> None:
        await self.request("droid.interrupt_session", {})

    async def steer(self, text: str) -> None:
        if not self.turn.running or self.turn.cancelling:
            raise InvalidInput("The turn has ended, so it cannot be steered. Send the text as a new turn.")
        self._steers[id := str(uuid.uuid4())] = text
        await self.request("droid.add_user_message", {"text": tools.literal(text, self.options.cwd), "messageId": id})

    async def models(self) -> list[str]:
        return [str(self.model)] if self.options.endpoint else self._models

    async def set_model(self, model: str) -> None:
        if self.options.endpoint:
            # It reads its custom models once. The session resumes the conversation in a new process.
            self.abandon(AgentExited("Droid was ended to change its model."))
        else:
            self._check_model(model)
            await self.request("droid.update_session_settings", {"modelId": model})

    async def logged_in(self) -> bool | None:
        if self.options.endpoint or self._user.is_own_model(self.options.model):
            return True
        checkup = msgspec.json.decode((await self.capture(launch.LOGIN_PROBE)).stdout, type=wire.Checkup)
        self._said_version = next((check.detail or "" for check in checkup.results if check.id == "env.info"), "")
        for check in checkup.results:
            if check.id == "auth.verify" and (check.status == "pass" or "not logged in" in (check.detail or "")):
                return check.status == "pass"
        return None

    async def close(self) -> None:
        self._gate.close()
        await super().close()

    def _check_model(self, model: str | None) -> None:
        """Droid answers an unknown name with its default model."""
        if model and self._models and model not in self._models:
            raise ModelError(f"Droid has no model called {model!r}. It has: {', '.join(self._models)}.")

    async def _tool_selection(self) -> Json:
        """Once any tool is disabled, Droid also drops those that it would ask about, unless they are named."""
        kinds, kept, dropped = self.options.allowed_tools, list[str](), list[str]()
        if self.setup.sandbox:
            kinds = frozenset(get_args(ToolKind) if kinds is None else kinds) - {"subagent"}
        if kinds is not None:
            for tool in (await self.request("droid.list_tools", {}, wire.Tools)).tools:
                name = tool.llm_id or tool.id
                wanted = tools.KINDS.get(name) in kinds or name in tools.BOOKKEEPING or "___" in name
                (kept if wanted or (name == "Skill" and "other" in kinds) else dropped).append(tool.id)
        return {"enabledToolIds": kept, "disabledToolIds": dropped}

    def handle_fast(self, line: bytes) -> bool:
        params = _decode_delta(line).params
        if params.session_id and params.session_id != self.session_id:
            return False
        delta = params.notification
        if delta.type == "thinking_text_delta":
            self.turn.thinking(delta.text_delta)
            return True
        if delta.message_id != self._message_id:
            if self._continuing:
                self.turn.continues()
            elif not self._message_id:
                self.turn.new_message()
            self._message_id, self._continuing = delta.message_id, False
        self.turn.text(delta.text_delta)
        return True

    def on_notification(self, method: str, params: Json) -> None:
        if method != "droid.session_notification":
            super().on_notification(method, params)
            return
        wrapped = convert(params, wire.Notification)
        event = wrapped.notification
        kind = convert(event, wire.Kind)
        if self.session_id and (wrapped.session_id or kind.session_id or self.session_id) != self.session_id:
            return
        match kind.type:
            case "create_message":
                self._message(convert(event, wire.Created).message)
            case "tool_progress_update":
                progress = convert(event, wire.ToolProgress)
                self._progress(progress.tool_use_id, progress.update.full_output or "")
            case "tool_result":
                self._tool_result(convert(event, wire.ToolOutput))
            case "hook_execution_started":
                self._gate_is_on |= gate.is_ours(convert(event, wire.HookStarted))
            case "session_token_usage_changed":
                usage = convert(event, wire.TokenUsage)
                self._count(usage.token_usage, usage.last_call_token_usage)
            case "llm_retry":
                self._retry(convert(event, wire.Retry))
            case "assistant_message_retracted":
                self._restart()
            case "error":
                self._error = convert(event, wire.Error).message
            case "mcp_status_changed":
                self._servers = convert(event, wire.Servers).servers
            case "session_compacted":
                self.turn.emit(Notice("Droid has summarised the conversation to make room."))
            case "agent_turn_completed":
                self._completed(event)
            case other if other not in _QUIET:
                self.turn.emit(Unknown(event))

    def _message(self, message: wire.Message) -> None:
        if message.role == "user":
            self._steers.pop(str(message.id), None)
            if self.turn.cancelling:  # An interrupt that came before the turn had begun was ignored.
                self.background(self.cancel())
            for server in self._servers:  # By now it has waited for them.
                if trouble := _SERVER_TROUBLE.get(server.status):
                    self.turn.emit(Notice(f"The MCP server {server.name!r} {trouble}.", "warning"))
            self._servers = []
        elif message.role == "system":
            self._continuing |= any(str(block.get("text")).startswith(_GO_ON) for block in message.content)
        elif message.role == "assistant":
            self._replies += 1
            self._message_id = ""
            for use in (convert(block, wire.ToolUse) for block in message.content if block.get("type") == "tool_use"):
                if use.name == "TodoWrite":
                    self.turn.emit(tools.plan(use.input))
                elif use.name not in tools.BOOKKEEPING:
                    self._unchecked[use.id] = use.name, use.input
                    self._saved.calls.add(use.id)
                    self._announced.set()
                    self.turn.emit(self._describe(use.id, use.name, use.input))

    def _retry(self, retry: wire.Retry) -> None:
        status = 429 if retry.reason == "rate_limited" else None
        self._restart()
        self.turn.emit(Retry(retry.reason.replace("_", " "), retry.attempt, status=status))
        if status and retry.attempt >= MOST_RATE_LIMITS:
            self.turn.abort(self.failure(f"{retry.attempt} calls in a row were refused", status))

    def _restart(self) -> None:
        """Take back the reply that was being streamed, if one was."""
        if self._message_id:
            self.turn.restart()

    def _progress(self, id: str, output: str) -> None:
        before = self._outputs.get(id, "")
        if output.startswith(before) and output != before:
            self._outputs[id] = output
            self.turn.emit(ToolUpdate(id, output[len(before) :]))

    def _tool_result(self, result: wire.ToolOutput) -> None:
        id, output = result.tool_use_id, tools.output(result)
        unchecked = self._unchecked.pop(id, None)
        if unchecked and not (self._gate_is_on or result.is_error) and gate.is_needed(self.options):
            self.abandon(ProtocolError(_NO_GATE.format(unchecked[0])))
            return
        self._outputs.pop(id, None)
        input, diff = self._approved.pop(id, (None, None))
        if input and input.get("fireAndForget"):
            temporary = self._variables.get("TMPDIR") or self.options.env.get("TMPDIR") or self.scratch / "tmp"
            self._saved.note_background(output, Path(temporary))
        self.turn.emit(
            ToolResult(id, "failed", output) if result.is_error else ToolResult(id, "completed", output, diff)
        )

    def _count(self, total: wire.Tokens, last_call: wire.Tokens | None = None) -> None:
        self._total = total
        fresh, read, written, output = (
            now - then for now, then in zip(astuple(total), astuple(self._before), strict=True)
        )
        if fresh or read or output:
            context = sum(astuple(last_call)) if last_call else None
            self.turn.usage(Usage(fresh + read + written, read, written, output, self._replies), context)

    def _completed(self, event: Json) -> None:
        completed = convert(event, wire.Completed)
        reason, self._message_id = str(completed.reason), ""
        with contextlib.suppress(Drift):
            self._count(convert(completed.cumulative_token_usage, wire.Tokens))
        if self._steers and reason != "cancelled" and not self.turn.cancelling:
            self._error = ""
            return  # Even after a failure, a late steer becomes a turn of Droid's that is part of ours.
        self._report_undelivered()
        if reason == "cancelled":
            self.turn.end("cancelled")
        elif reason in _FAILURES or reason.startswith("model_"):
            status = 401 if "No access token" in self._error else _STATUSES.get(reason)
            self.turn.fail(self.failure(self._error or reason.replace("_", " "), status))
        else:
            if reason not in ("completed", "permission_rejected"):
                self.turn.emit(Unknown(event))
            self.turn.end()

    def _report_undelivered(self) -> None:
        for text in self._steers.values():
            self.turn.emit(Notice(f"The turn ended first, so this message was not delivered: {text}", "warning"))
        self._steers.clear()

    def on_request(self, method: str, params: Json) -> Any:
        if method == "droid.request_permission":
            uses = [each.tool_use for each in convert(params, wire.Confirmations).tool_uses]
            return self._confirm([self._describe(use.id, use.name, use.input) for use in uses])
        if method == "droid.ask_user":
            return self._ask_user(convert(params, wire.Questions))
        return super().on_request(method, params)

    def _describe(self, id: str, name: str, input: Json) -> ToolCall:
        return tools.describe(id, name, input, self.options.cwd)

    async def _decide(self, name: str, input: Json) -> Decision:
        if name in tools.BOOKKEEPING:
            return Decision(True)
        if tools.KINDS.get(name) == "subagent":  # It would run in Droid's daemon, out of this gate's reach.
            return Decision(False, "Subagents are not available in this session. Do the work yourself.")
        turn = self.turn
        id = await self._identify(name, input)
        return await self._ask(self._describe(id, name, input)) if turn is self.turn else CANCELLED

    async def _identify(self, name: str, input: Json) -> str:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ANNOUNCEMENT_WAIT):
                while not (alike := [id for id, call in self._unchecked.items() if call[0] == name]):
                    self._announced.clear()
                    await self._announced.wait()
                id = next((id for id in alike if self._unchecked[id][1] == input), alike[0])
                del self._unchecked[id]
                return id
        return str(uuid.uuid4())

    async def _ask(self, call: ToolCall) -> Decision:
        if call.name == "Skill" or self._saved.is_read_by(call):
            return Decision(True)
        if self.setup.sandbox and call.kind == "other" and call.name != "ExitSpecMode":
            return Decision(False, "This tool would work outside the sandbox.")  # Scripts, missions, automations.
        for path in call.paths if call.kind in ("read", "edit") else ():
            if place := workspace.skills_leading_out_near(self.options, path):
                return Decision(False, f"Opening this file would load {place}, which leads out of the repository.")
        command = call.title if call.kind == "shell" else None
        diff = tools.diff(call)
        decision = await self.turn.ask(
            PermissionRequest(call.id, call.id, call.kind, call.title, command, call.paths, diff, call.input, call.name)
        )
        if decision.allowed:
            self._approved[call.id] = call.input, diff
        return decision

    async def _confirm(self, calls: list[ToolCall]) -> Json:
        """One answer covers the whole batch. A call that the gate let through is new only if a hook has changed it."""
        for call in calls:
            approved, _ = self._approved.get(call.id, (None, None))
            if approved != call.input and not (await self._ask(call)).allowed:
                return {"selectedOption": "cancel"}
        return {"selectedOption": "proceed_once"}

    async def _ask_user(self, request: wire.Questions) -> Json:
        answers = []
        for each in request.questions:
            asked = Question(
                f"{request.tool_call_id}-{each.index}", each.question, each.options, bool(each.multi_select)
            )
            # Its own way to decline ends the turn.
            given = await self.turn.question(asked) or ["Nobody is there to answer. Use your own judgement."]
            answers.append({"index": each.index, "question": each.question, "answer": ", ".join(given)})
        return {"answers": answers}
