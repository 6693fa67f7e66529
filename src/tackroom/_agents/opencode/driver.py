"""OpenCode's ACP, completed from its event stream.

Over ACP alone, 1.19 reports only the last model call's tokens, retries in silence, calls a reply that was cut off
complete, and leaves a subagent's permission requests unanswered for ever.
"""

import asyncio
import contextlib
import os
import random
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import cached_property
from itertools import dropwhile, takewhile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver, detail_of
from ..._acp.wire import Cost, TurnEnd
from ..._driver.driver import Drift, Json, Launch, Parts, Setup
from ..._driver.instruction_files import repository_folders
from ..._driver.jsonrpc import RpcError
from ..._driver.sink import Sink
from ..._errors import AgentExited, AgentStalled, ProtocolError, RateLimited, SessionNotFound, TackroomError
from ..._events import Notice, Plan, PlanStep, Question, Retry, TextDelta, Unknown, Usage
from ..._options import Options
from ..._permissions import Decision
from ..._process.process import Process
from . import rules, wire
from .configs import Configs
from .http import OpenCodeHttp, Refused
from .launch import (
    OURS,
    TOOLS,
    approve,
    gated,
    launch,
    qualified,
    server_config,
    stand_in_shell,
    tool_prefix,
    withdraw_approvals,
)
from .masks import Masks, folders_for_files
from .relay import Relay
from .workspace import Workspace

#: Seconds that we wait for the event stream to catch up with ACP.
CATCH_UP = 3.0
#: Seconds that OpenCode gives an MCP server of the session to start, and that we give it on a second try.
FIRST_TRY, SECOND_TRY = 30, 120
#: Seconds for which it surely keeps the workspace's config after a turn. It drops that after an idle hour.
KEEPS_CONFIG = 1800
#: What it says as it exits when it has lost a race to start: with another that is setting up the same new database, or
#: for the port that we had found free.
_LOST_RACE = ("Failed query", "database is locked", "ServeError")
RESTARTS = 4
_STATUS = {"running": "in_progress", "error": "failed"}
_CHUNKS = ("agent_message_chunk", "agent_thought_chunk")


class OpenCodeDriver(AcpDriver):
    gives_reasons = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._http = OpenCodeHttp(self.options.cwd)
        #: Rules on an agent beat all others, and no config can add to one whose name it cannot know.
        self._agent = f"tackroom-{secrets.token_hex(4)}"
        #: Whether we have the event stream. A replay has none.
        self._following = False
        #: How often we would still start it again. Not at all, once it has answered.
        self._restarts = 0
        #: By agent, the rules that OpenCode would go by without ours.
        self._reported: dict[str, rules.Ruleset] = {}
        self._servers = list(self.options.mcp_servers)
        self._warnings: list[str] = []
        #: The call that started each subagent's session, and the agent that each such call named.
        self._parents: dict[str, str] = {}
        self._delegates: dict[str, str] = {}
        self._saved_output: set[str] = set()
        #: The id of the latest summary of the history.
        self._summary = b""
        self._shell: Path | None = None
        self._masks, self._loaded_until = Masks(self.options), 0.0
        #: Whether it may have failed to load the workspace's config, which it would not try again.
        self._spoiled = False
        self._begin_turn()

    def _begin_turn(self) -> None:
        self._busy, self._idle, self._relay = False, asyncio.Event(), Relay()
        #: Why the latest reply ended.
        self._finish: str | None = None
        self._approved: set[str] = set()
        # A call's requests come in the same order over ACP and as events. Each is known by its call and its number.
        self._asked: defaultdict[tuple[str, int], asyncio.Future[wire.PermissionAsked]] = defaultdict(asyncio.Future)
        self._heard: Counter[str] = Counter()
        self._judged: Counter[str] = Counter()
        self._unanswered: set[str] = set()

    # The session.

    @cached_property
    def _configs(self) -> Configs:
        return Configs(self.setup)

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self.options, self._configs)

    def launch(self) -> Launch:
        self._warnings = list(filter(None, [self._workspace.warning()]))
        return launch(self, self._agent, self._configs, self._workspace, self._http, self._masks, self._shell)

    async def open(self) -> None:
        self._masks, self._loaded_until, self._spoiled = Masks(self.options), 0.0, False
        self._restarts = RESTARTS
        with self._masks.put_on():
            self._shell = await stand_in_shell(self, self._configs, self._masks)
            await super().open()

    async def open_session(self, options: Options) -> None:
        self._restarts = 0
        await super().open_session(options)

    def _outdated(self) -> bool:
        return self._spoiled or not self._masks.suffice(loaded=time.monotonic() < self._loaded_until)

    def exited(self, process: Process) -> None:
        if self._restarts and any(words in process.stderr for words in _LOST_RACE):
            self._restarts -= 1
            self.background(self._start_again())
        else:
            super().exited(process)

    async def _start_again(self) -> None:
        await asyncio.sleep(random.uniform(0.2, 1))  # Those that lost together must not meet again.
        self._http = OpenCodeHttp(self.options.cwd)
        await self.spawn(self.launch())
        # `open` still waits for the response to this.
        self.send({**self.envelope, "id": self._requests, "method": "initialize", "params": self.hello})

    async def configure(self) -> None:
        try:
            await self._follow()
            await self.set_option("mode", self._agent)  # A continued session comes back with the agent that it had.
            if self.options.endpoint:
                await super().set_model(qualified(self.options.model or "default", self.options))
                self.model = self.options.model or "default"
            elif self._following and not self.options.model and str(self.model).startswith("opencode/"):
                await self._avoid_public_model()
        except (OSError, EOFError) as error:
            raise ProtocolError(f"OpenCode's own server failed ({error}). Check it with `tackroom verify`.") from error
        await super().configure()

    async def _follow(self) -> None:
        events = self._http.events()
        try:
            await anext(events, None)
        except ConnectionRefusedError:
            return
        self._following = True
        self.background(self._read(events))
        if self.begun:
            await self._move_to_cwd()
        for agent in await self._http.call("/agent", type=list[wire.Agent]):
            self._reported[agent.name] = list(takewhile(lambda rule: rule.permission != f"*{OURS}", agent.permission))
        servers = await self._http.call("/mcp", type=dict[str, wire.Server])
        self._servers = [*self.options.mcp_servers, *servers]
        for name, server in servers.items():
            if name in self.options.mcp_servers and "timed out" in (server.error or ""):
                server = await self._start_slow_server(name)
            if server.status not in ("connected", "disabled"):
                cause = self.setup.secrets.mask(server.error or server.status)
                self._warnings.append(f"The MCP server {name!r} did not start: {cause}")

    async def _start_slow_server(self, name: str) -> wire.Server:
        """ACP has no room for a longer limit. One that is fetched as it starts can take minutes."""
        server = self.options.mcp_servers[name]
        if (limit := min(server.timeout or SECOND_TRY, SECOND_TRY)) > FIRST_TRY:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(limit):
                    again = {"name": name, "config": server_config(server)}
                    servers: dict[str, wire.Server] = await self._http.call("/mcp", again, dict[str, wire.Server])
                if "timed out" not in (servers[name].error or ""):
                    return servers[name]
        limit = max(limit, FIRST_TRY)
        raise AgentStalled(f"The MCP server {name!r} did not start in {limit:g} s. Check it, or raise its `timeout`.")

    async def _move_to_cwd(self) -> None:
        """Whatever ACP says, a session goes on working in the folder where it began."""
        folder = (await self._http.call(f"/session/{self.session_id}", type=wire.Session)).directory
        cwd = os.path.realpath(self.options.cwd)
        if os.path.realpath(folder) == cwd:
            return
        try:
            move = {"sessionID": self.session_id, "destination": {"directory": cwd}}
            await self._http.call("/experimental/control-plane/move-session", move)
        except Refused as error:
            raise SessionNotFound(
                f"OpenCode cannot take the session from {folder} to {cwd}, which is another project. "
                "Pass its own folder as `cwd`."
            ) from error

    async def _avoid_public_model(self) -> None:
        """It prefers its vendor's free model, which needs no login, even to the providers that it has one for."""
        known = await self._http.call("/config/providers", type=wire.Providers)
        public = wire.Provider("opencode", "custom")
        if public not in known.providers or (await self._http.call("/config", type=wire.Config)).model == self.model:
            return
        if not (other := next((p.id for p in known.providers if p != public and p.id in known.default), None)):
            raise self.failure(f"it would send the prompt to the public model {self.model}", 401)
        await self.set_model(f"{other}/{known.default[other]}")

    def note_settings(self, state: Json) -> None:
        super().note_settings(state)
        self.model = self.model and self.model.removeprefix(qualified("", self.options))

    async def set_model(self, model: str) -> None:
        await (self.restart_with(model) if self.options.endpoint else super().set_model(model))

    async def models(self) -> list[str]:
        return [name.removeprefix(qualified("", self.options)) for name in await super().models()]

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if isinstance(error.data, dict) and error.data.get("errorName") == "ContextOverflowError":
            return self.failure(f"context overflow: {detail_of(error)}")
        if method == "session/prompt" and "service failure" in detail_of(error):
            self._spoiled = True
            if folders := folders_for_files(self.options):
                problem = f"OpenCode took the folder {folders[0]} for its config"
                return AgentExited(f"{problem}. A sandbox has one there while it works. Try again.")
        return super().explain(method, error)

    # The turn.

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._begin_turn()
        withdraw_approvals(self)
        while self._warnings:
            self.turn.emit(Notice(self._warnings.pop(0), "warning"))
        await super().prompt(parts, schema)

    async def compact(self) -> None:
        """Not by the prompt `/compact`, which would run a command or a skill of that name."""
        self._begin_turn()
        self.used, self.trouble = Usage(), None
        provider, _, model = qualified(self.model or "", self.options).partition("/")
        try:
            await self._http.call(f"/session/{self.session_id}/summarize", {"providerID": provider, "modelID": model})
            await self._withdraw_failed_compaction()
        except (OSError, EOFError) as error:
            return self.failed(ProtocolError(f"OpenCode could not compact the conversation ({error}). Try again."))
        return self.finished({"stopReason": "cancelled" if self.turn.cancelling else "end_turn"})

    async def _withdraw_failed_compaction(self) -> None:
        """Its request stays in the history, and the next prompt would get a summary for its answer."""
        path = f"/session/{self.session_id}/message"
        messages: list[wire.Message] = await self._http.call(path, type=list[wire.Message])
        # Its last two are the request and the summary, if it got that far.
        asked = dropwhile(lambda each: all(part.type != "compaction" for part in each.parts), messages[-2:])
        attempt = [each.info for each in asked]
        if not any(each.summary is True and each.finish and not each.error for each in attempt):
            for each in reversed(attempt):
                await self._http.delete(f"{path}/{each.id}")

    def finished(self, result: Json) -> None:
        complete = msgspec.convert(result, TurnEnd).stop_reason == "end_turn"
        if complete:
            self._loaded_until = time.monotonic() + KEEPS_CONFIG
        finished = super().finished
        self._once_idle(
            lambda: finished(result | {"stopReason": "max_tokens"} if complete and self._finish == "length" else result)
        )

    def failed(self, error: TackroomError) -> None:
        self._once_idle(lambda: self.turn.fail(self.trouble or error))

    def _once_idle(self, action: Callable[[], None]) -> None:
        async def later() -> None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), CATCH_UP)
            action()

        self.background(later()) if self._following and not self._idle.is_set() else action()

    def count(self, usage: Json) -> None:
        """This is the last model call alone."""

    def note_cost(self, cost: Cost | None) -> None:
        """This total leaves out the subagents."""

    def handle_fast(self, line: bytes) -> bool:
        if (self._summary and self._summary in line) or not super().handle_fast(line):
            return False
        self._relay.chunk()
        return True

    def update(self, update: Json) -> bool:
        if update.get("sessionUpdate") not in _CHUNKS:
            return super().update(update)
        # The summary with which it shortens a long history comes as though it were said to the caller.
        if not self._summary or update.get("messageId") != self._summary.decode():
            super().update(update)
        self._relay.chunk()
        return True

    def parent_of(self, update: Json) -> str | None:
        return parent if isinstance(parent := update.get("parent"), str) else None

    def describe(self, call: Call) -> bool:
        call.identify(call.first_title, TOOLS)
        for server in sorted(self._servers, key=len):
            if call.first_title.startswith(tool_prefix(server)) and call.first_title not in TOOLS:
                call.from_server(server, call.first_title.removeprefix(tool_prefix(server)))
        if call.kind == "shell" and call.status == "completed" and isinstance(call.raw_output, dict):
            call.exit_code = msgspec.convert(call.raw_output, wire.CommandOutput).metadata.exit
        return call.ready.is_set() or call.status not in ("", "pending")

    def ran_confined(self, command: str, runs: Sequence[Sequence[str]]) -> bool:
        stopped_at_the_gate = gated(self.options) and command not in self._approved
        return stopped_at_the_gate or super().ran_confined(command, runs)

    # Permission requests.

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        if not self._following:
            return super().decide(call, turn)
        self._judged[call.id] += 1
        return self._decide(call, turn, self._asked[call.id, self._judged[call.id]])

    async def _decide(self, call: Call, turn: Sink, event: Awaitable[wire.PermissionAsked]) -> Decision:
        asked, command = await event, call.command
        if refusal := self._objection(call, asked.permission, asked.patterns, call.paths):
            decision = Decision(False, refusal)
        elif asked.permission == "skill" or (
            call.kind in ("read", "search") and call.paths and self._saved_output.issuperset(call.paths)
        ):
            decision = Decision(True)
        elif (decision := await super().decide(call, turn)).allowed and asked.permission == "task":
            decision = await self._may_attach(call, turn)
        if decision.allowed and command:
            self._approved.add(command)
            approve(self, command)
        if decision.allowed:
            self.background(self._repeat(turn, asked.id, decision))
        else:
            await self._reply_by_http(asked.id, decision)  # ACP has no room for the reason.
        return decision

    async def _may_attach(self, call: Call, turn: Sink) -> Decision:
        """The files that a subagent's prompt mentions are read for it, so they are judged as a read."""
        if not (paths := self._workspace.mentioned(str(call.input.get("prompt")), self._configs.home)):
            return Decision(True)
        root = repository_folders(self.options.cwd)[0]
        names = [*paths, *(os.path.relpath(path, root) for path in paths)]
        refusal = self._objection(call, "read", names, paths) or self._objection(
            call, "external_directory", [f"{os.path.dirname(p)}/*" for p in paths if not Path(p).is_relative_to(root)]
        )
        if refusal:
            return Decision(False, refusal)
        title = f"Attach {', '.join(paths)} to a subagent's prompt"
        return await turn.ask(replace(call.request(f"{call.id}:attached"), kind="read", title=title, paths=paths))

    def _objection(self, call: Call, permission: str, patterns: Sequence[str], paths: Sequence[str] = ()) -> str | None:
        """Why a call may not run, whatever the caller's policy."""
        agent = self._delegates.get(call.parent_id or "", self._configs.agent)
        rulesets = [*self._configs.rulesets(agent), self._reported.get(agent, [])]
        if rule := rules.denial(rulesets, permission, patterns):
            return f"OpenCode's config denies {rule.permission!r} for {rule.pattern!r}."
        for path in paths if permission == "read" else ():
            if "\0" not in path and (stray := self._workspace.stray_beside(path)):
                refusal = f"Reading {path} would also load {stray}, which leads out of the repository."
                self.turn.emit(Notice(refusal, "warning"))
                return refusal
        return None

    async def _repeat(self, turn: Sink, id: str, decision: Decision) -> None:
        """OpenCode passes our answer to itself over HTTP. On a busy machine that can fail, and it waits for ever."""
        await asyncio.sleep(CATCH_UP)
        if turn.running and id in self._unanswered:
            await self._reply_by_http(id, decision)

    async def _reply_by_http(self, id: str, decision: Decision) -> None:
        reason = {"message": decision.reason} if decision.reason and not decision.cancelled else {}
        await self._post(
            f"/permission/{id}/reply", {"reply": "once"} if decision.allowed else {"reply": "reject", **reason}
        )

    async def _post(self, path: str, answer: Json) -> None:
        turn = self.turn
        try:
            await self._http.call(path, answer)
        except Refused as error:
            if error.status != 404:  # That is a request which has been withdrawn.
                turn.abort(ProtocolError(f"OpenCode refused our answer ({error}). Check it with `tackroom verify`."))
        except (OSError, EOFError):
            pass  # It has ended, and its exit is the news.

    def _permission_asked(self, asked: wire.PermissionAsked, *, own: bool) -> None:
        id = asked.tool.call_id if asked.tool else asked.id
        self._unanswered.add(asked.id)
        self._heard[id] += 1
        if not (event := self._asked[id, self._heard[id]]).done():
            event.set_result(asked)
        if not own:
            edits = msgspec.convert(asked.metadata if asked.permission == "edit" else {}, wire.Edits)
            paths = [path for each in edits.files for path in (each.file_path, each.move_path)]
            call = self.patched({"toolCallId": id, "locations": [{"path": path} for path in paths]})
            call.diff = edits.diff
            self.background(self._permit_subagent(call, asked.id))

    async def _permit_subagent(self, call: Call, id: str) -> None:
        if (decision := await self.permit(call)).allowed:
            await self._reply_by_http(id, decision)

    async def _answer_questions(self, asked: wire.QuestionAsked) -> None:
        turn, answers = self.turn, []
        for number, each in enumerate(asked.questions):
            options = [option.label for option in each.options]
            about = {option.label: option.description for option in each.options if option.description}
            question = Question(f"{asked.id}:{number}", each.question, options, bool(each.multiple), descriptions=about)
            answers.append(list(await turn.question(question) or ()))
        await self._post(f"/question/{asked.id}/reply", {"answers": answers})

    # The event stream.

    async def _read(self, events: AsyncIterator[Json]) -> None:
        process = self.process
        with contextlib.suppress(OSError):
            async for event in events:
                try:
                    self._event(msgspec.convert(event, wire.Event))
                except Drift:
                    self.turn.emit(Unknown(event))
        await asyncio.sleep(CATCH_UP)  # If the process is ending, that is the news.
        if process and process is self.process and process.exit_code is None:
            self.abandon(ProtocolError("OpenCode's event stream broke off, and its requests come there. Try again."))

    def _event(self, event: wire.Event) -> None:
        data, session = event.properties, str(event.properties.get("sessionID"))
        own, parent = session == self.session_id, self._parents.get(session)
        match event.type:
            case "message.part.delta" if own:
                self._relay.deltas += 1
            case "message.part.updated":
                self._part(msgspec.convert(data, wire.PartUpdated).part, own, parent)
            case "message.updated" if own:
                if (message := msgspec.convert(data, wire.MessageUpdated).info).summary is True:
                    self._summary = message.id.encode()
            case "session.status":
                self._status(msgspec.convert(data, wire.StatusChanged).status, own)
            case "session.error" if own:
                error = msgspec.convert(data, wire.Failed).error
                if error.name == "ContextOverflowError":
                    self._relay.then(self.turn.restart)  # It shortens the history, and asks again.
                elif error.data.status_code:
                    self.trouble = self.failure(error.data.message, error.data.status_code)
            case "todo.updated":
                todos = msgspec.convert(data, wire.Todos).todos
                steps = [PlanStep(each.content, each.status) for each in todos if each.status != "cancelled"]
                self.turn.emit(Plan(steps, parent))
            case "permission.asked":
                self._permission_asked(msgspec.convert(data, wire.PermissionAsked), own=own)
            case "permission.replied":
                self._unanswered.discard(msgspec.convert(data, wire.PermissionReplied).request_id)
            case "question.asked":
                self.background(self._answer_questions(msgspec.convert(data, wire.QuestionAsked)))

    def _status(self, status: wire.Status, own: bool) -> None:
        if status.type == "retry":
            delay = max(status.next / 1000 - time.time(), 0.0)
            limited = delay > 60 or isinstance(self.failure(status.message), RateLimited)
            if own:
                self._relay.then(self.turn.restart)
            self.turn.emit(Retry(status.message, status.attempt, delay, 429 if limited else None))
        elif own and status.type == "busy":
            self._busy = True
        elif own and self._busy:
            self._idle.set()

    def _part(self, part: wire.Part, own: bool, parent: str | None) -> None:
        if part.type == "step-start" and own and self._finish:
            # After a reply that ended for no known reason, the model is shown it and goes on.
            self._relay.then(self.turn.continues if self._finish in ("unknown", "length") else self.turn.new_message)
            self._finish = None
        elif part.type == "step-finish" and (tokens := part.tokens):
            if own:
                self._finish = part.reason
                self._relay.then(self.turn.continues)
            read, written = tokens.cache.read, tokens.cache.write
            cost = None if self.options.endpoint else part.cost  # It has no prices for an endpoint, and says 0.
            self.tally(tokens.input + read + written, read, written, tokens.output + tokens.reasoning, cost)
        elif part.type == "text" and parent and part.time and part.time.end:
            self.turn.emit(TextDelta(part.text, parent))
        elif part.type == "tool" and part.state:
            self._tool(part, part.state, parent)

    def _tool(self, part: wire.Part, state: wire.ToolState, parent: str | None) -> None:
        about = state.metadata or {}
        if part.tool == "task" and (child := about.get("sessionId")) and isinstance(state.input, dict):
            self._parents[str(child)] = part.call_id
            self._delegates[part.call_id] = str(state.input.get("subagent_type"))
        # An MCP server can put anything in its result's metadata.
        if isinstance(saved := about.get("outputPath"), str) and Path(saved).match("*/opencode/tool-output/tool_*"):
            self._saved_output.add(saved)
        if parent:
            call = {"sessionUpdate": "tool_call_update", "toolCallId": part.call_id, "title": part.tool}
            progress = {"status": _STATUS.get(state.status, state.status), "rawOutput": state.output or state.error}
            self.update(call | progress | {"rawInput": state.input, "parent": parent})
