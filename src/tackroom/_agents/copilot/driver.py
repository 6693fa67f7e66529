"""Copilot's ACP, completed from its own events, each of which comes just before the ACP update that it explains."""

import logging
import os
from collections.abc import Awaitable, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import msgspec

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._acp.wire import Chunk, TurnEnd
from ..._driver.driver import Json, Launch, Parts, Setup
from ..._driver.sink import Sink, settled
from ..._errors import InvalidInput, ProtocolError, Unsupported
from ..._events import Notice, Retry, Usage
from ..._options import McpServer
from ..._permissions import Decision
from ..._process.process import Process
from . import hook, wire
from .home import TOOLS, Home
from .launch import launch
from .workspace import Workspace, refuses

log = logging.getLogger("tackroom")


class CopilotDriver(AcpDriver):
    client_capabilities: ClassVar[Json] = {"_meta": {wire.VENDOR: {"events": wire.EVENTS}}}
    asides = ("Info: ", "Warning: ", "Error: ")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._home: Home | None = None
        self._prompted = False
        #: The start event of each tool call whose update is still to come.
        self._started: dict[str, wire.ToolStart] = {}
        #: The latest remark, which is about to come again as the model's text.
        self._announced = ""
        #: The call that started each subagent, and the event that says whose the next chunk is.
        self._subagents: dict[str, str] = {}
        self._delta: wire.Event | None = None
        #: Why the main agent's latest reply ended, until its next message begins.
        self._finish: str | None = None
        #: By call, the command that our hook has put in the sandbox.
        self._confined: dict[str, str] = {}
        #: The titles of the calls that only read, list or stop a command.
        self._about_shells: set[str] = set()
        #: What it has said during a compaction.
        self._compaction: str | None = None
        self._missing_servers: set[str] = set()
        self._last_request: tuple[object, Awaitable[Decision]] | None = None

    # The session.

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self.options)

    def launch(self) -> Launch:
        if reasons := refuses(self.options):  # A command may have changed the workspace since the session began.
            raise Unsupported(f"Copilot CLI cannot start, since {reasons['project_config']}.", options=list(reasons))
        self._home = Home(self)
        return launch(self, self._home, self._workspace)

    def servers(self) -> dict[str, McpServer]:
        return {}  # 1.0.102 drops the stdio ones, and takes no time limit for the others.

    async def configure(self) -> None:
        if self.options.model:
            await self.set_model(self.options.model)  # A resumed session comes back with the model that it had.

    async def set_model(self, model: str) -> None:
        await self.set_option("model", model)  # On a custom provider this option works without being listed.
        self.model = model

    def exited(self, process: Process) -> None:
        try:
            if self._home:
                self._home.keep_login()
        except (OSError, InvalidInput) as error:
            log.warning("cannot keep Copilot's login: %s", error)
        super().exited(process)

    # The turn.

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        if not self._prompted and (warning := self._workspace.warning()):
            self.turn.emit(Notice(warning, "warning"))
        self._prompted, self._finish, self._compaction = True, None, None
        self._confined.clear()
        await super().prompt(parts, schema)

    async def compact(self) -> None:
        self.used, self.trouble, self._compaction = Usage(), None, ""
        params = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": "/compact"}]}
        self.call("session/prompt", params, self._compacted, self.failed)

    def _compacted(self, result: Json) -> None:
        """It tells of a failure only in words."""
        said = self._compaction or ""
        if not (self.turn.cancelling or said.startswith("Compacted") or "Nothing to compact" in said):
            self.trouble = self.trouble or self.failure(said or "it made no summary")
        super().finished(result)

    def update(self, update: Json) -> bool:
        if self._compaction is None or update.get("sessionUpdate") != "agent_message_chunk":
            return super().update(update)
        self._compaction = msgspec.convert(update, Chunk).content.text
        return True

    def finished(self, result: Json) -> None:
        cut_off = self._finish == "length" and msgspec.convert(result, TurnEnd).stop_reason == "end_turn"
        super().finished(result | {"stopReason": "max_tokens"} if cut_off else result)

    def count(self, usage: Json) -> None:
        """These are totals for the process. The events gave this turn's."""

    def handle_fast(self, line: bytes) -> bool:
        # A subagent in the background may speak in any later turn.
        return not self._subagents and self._compaction is None and super().handle_fast(line)

    def on_notification(self, method: str, params: Json) -> None:
        if method != wire.NOTIFICATION:
            return super().on_notification(method, params)
        event = msgspec.convert(params, wire.Event)
        match event.type:
            case "assistant.message_delta" | "assistant.reasoning_delta":
                self._delta = event
            case "assistant.message_start" if not event.agent_id:
                if self._finish not in (None, "length"):
                    self.turn.new_message()
                self._finish = None
            case "assistant.turn_retry" if not event.agent_id:
                self.turn.restart()
            case "assistant.usage":
                self._model_call(msgspec.convert(event.data, wire.ModelCall), main=not event.agent_id)
            case "model.call_failure":
                failure = msgspec.convert(event.data, wire.CallFailure)
                detail = (failure.error_message or "The model call failed").strip('"')
                self.turn.emit(Retry(detail, (failure.retry_attempt or 0) + 1, None, failure.status_code))
            case "subagent.started" if event.agent_id:
                self._subagents[event.agent_id] = msgspec.convert(event.data, wire.SubagentStart).tool_call_id
            case "tool.execution_start":
                start = msgspec.convert(event.data, wire.ToolStart)
                self._started[start.tool_call_id] = start
            case "session.mcp_servers_loaded":
                self._note_servers(msgspec.convert(event.data, wire.Servers))
            case "session.error" | "session.warning" | "session.info":
                remark = msgspec.convert(event.data, wire.Remark)
                self._announced = remark.message
                if event.type == "session.error" and not event.agent_id:
                    self.trouble = self.failure(remark.message, remark.status_code)
                elif event.type != "session.info":
                    self.turn.emit(Notice(remark.message, "warning"))
            case kind if kind not in wire.EVENTS:
                super().on_notification(method, params)
        return None

    def _model_call(self, call: wire.ModelCall, *, main: bool) -> None:
        self.model = self.model or call.model
        self.tally(call.input_tokens or 0, call.cache_read_tokens, call.cache_write_tokens, call.output_tokens or 0)
        if main:
            self._finish = call.finish_reason
            self.turn.continues()

    def _note_servers(self, loaded: wire.Servers) -> None:
        for server in loaded.servers:
            if server.status == "failed" and server.name not in self._missing_servers and self.turn.running:
                self._missing_servers.add(server.name)
                cause = self.setup.secrets.mask(server.error or server.status)
                self.turn.emit(Notice(f"The MCP server {server.name!r} did not start: {cause}", "warning"))

    def aside(self, text: str, thought: bool) -> bool:
        # It drops events while we are behind in reading, so its commonest error is also known by its words.
        if text.startswith("Error: Failed to get response from the AI model") and not self.trouble:
            self.trouble = self.failure(text.removeprefix("Error: "))
            return True
        return text.partition(": ")[2] == self._announced

    def parent_of(self, update: Json) -> str | None:
        if update.get("sessionUpdate") not in ("agent_message_chunk", "agent_thought_chunk"):
            return None
        delta, self._delta = self._delta, None
        if delta:
            return delta.agent_id and self._subagents.get(delta.agent_id, delta.agent_id)
        # The event was dropped. The main agent is silent while it waits for a subagent.
        return next((call.id for call in self.calls.values() if call.kind == "subagent" and not call.ended), None)

    def describe(self, call: Call) -> bool:
        if start := self._started.pop(call.id, None):
            call.tool, call.parent_id = start.tool_name, start.parent_tool_call_id
            if start.mcp_server_name:
                call.from_server(start.mcp_server_name, start.mcp_tool_name or start.tool_name)
        if call.kind != "mcp" and call.tool:
            call.title = call.first_title  # A request's title does not name the file.
            call.identify(call.tool, TOOLS)
        if call.kind == "search" and (paths := call.input.get("paths")):
            call.places = list(dict.fromkeys([*call.places, *map(str, paths if isinstance(paths, list) else [paths])]))
        if call.kind == "shell" and call.status == "completed" and isinstance(call.raw_output, dict):
            for ending in msgspec.convert(call.raw_output, wire.CommandOutput).contents:
                call.exit_code = call.exit_code or ending.exit_code
        if call.tool in ("read_bash", "stop_bash", "list_bash"):
            self._about_shells.add(call.first_title)
        if self.setup.sandbox and (inner := hook.within(call.command or "")) is not None:
            self._confined[call.id] = inner
            call.input = {key: value for key, value in call.input.items() if key != "commands"} | {"command": inner}
        return True

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        if call.kind in ("read", "search") and call.paths and all(map(self._is_saved_output, call.paths)):
            return settled(Decision(True))
        if self.setup.sandbox and call.command and self._confined.get(call.id) != call.command:
            error = ProtocolError("Copilot skipped the hook that confines a command. See if a policy forbids hooks.")
            turn.abort(error)
            return settled(Decision(False, str(error)))
        # For a file outside `cwd` it asks twice, about the path and then about the edit.
        about = (call, call.command, call.paths)
        if not self._last_request or self._last_request[0] != about:
            self._last_request = about, super().decide(call, turn)
        return self._last_request[1]

    def ran_confined(self, command: str, runs: Sequence[Sequence[str]]) -> bool:
        return command in self._about_shells or super().ran_confined(command, runs)

    def _is_saved_output(self, path: str) -> bool:
        """Copilot puts a long result in a file, and tells the model to read that."""
        if "-copilot-tool-output-" not in path or "\0" in path:
            return False
        return Path(os.path.realpath(path)).parent == (self.scratch / "tmp").resolve()
