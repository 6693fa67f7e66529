"""`goose acp`."""

import asyncio
import contextlib
import math
import os
import re
import shlex
from collections.abc import Awaitable
from pathlib import Path
from typing import ClassVar

from msgspec import convert

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver, detail_of
from ..._acp.opening import server_entry
from ..._acp.wire import Chunk
from ..._driver.diffs import unified_diff, written_diff
from ..._driver.driver import Json, Launch, Parts, Setup
from ..._driver.jsonrpc import RpcError
from ..._driver.mcp_launcher import ANSWER_DISCOVERY
from ..._driver.mcp_servers import through_launcher
from ..._driver.sink import Sink, settled
from ..._errors import ProtocolError, TackroomError
from ..._events import Notice, Plan, PlanStep, StopReason, Usage
from ..._options import TOOL_SERVER, McpServer
from ..._permissions import Decision
from ..._policy.words import note
from ..._process.process import Process
from . import remarks, wire
from .launch import Launcher
from .own import server_key

OWN = "_goose/unstable/session/"
#: Goose has no tool that reads a file, so a command that plainly only prints one counts as a read.
_READ = re.compile(
    r"""(?:cat(?: -n)?|sed -n '?\d+,\d+p'?|(?:head|tail)(?: -n? ?\d+)?) ([\w./][\w./+@-]*|'[\w./][^'\n]*')"""
)
#: Its own extensions that ask about all that they do. The others start subagents, run code or read files by themselves.
_CONFINABLE = ("developer", "todo", "skills", "tom")


class Goose(AcpDriver):
    client_capabilities: ClassVar[Json] = {"_meta": {"goose": {"customNotifications": True}}}
    asides = remarks.STARTS
    gives_reasons = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._launcher: Launcher
        #: The MCP servers, the user's and the caller's, by Goose's keys for them.
        self._server_names: dict[str, str] = {}
        #: What the caller is to be told at the first turn.
        self._notices: list[Notice] = []
        #: The keys of the extensions that the session has.
        self._extensions = ["skills"]
        self._run: str | None = None
        #: Steering that Goose has taken, and not yet shown to the model.
        self._unheard: list[str] = []
        #: How this turn ends, where Goose has said so only in words.
        self._reason: StopReason | None = None
        #: What it says, where this turn is a compaction.
        self._compaction: list[str] | None = None

    async def open(self) -> None:
        self._launcher = launcher = await Launcher.prepare(self, relays_hints=True)
        self._server_names = {server_key(name): name for name in (*launcher.own.servers(), *self.options.mcp_servers)}
        self._notices += filter(None, [launcher.workspace.notice])
        await super().open()

    def launch(self) -> Launch:
        return self._launcher.launch("acp", mode="approve")

    def exited(self, process: Process) -> None:
        self._launcher.keep_new_files()
        super().exited(process)

    def offered(self, option: str) -> bool:
        return option == "fork" or super().offered(option)  # It forks, though it does not say so.

    def servers(self) -> dict[str, McpServer]:
        """ACP has no field for a time limit, so `configure` adds the servers that have one."""
        return {name: self._server(name) for name, each in self.options.mcp_servers.items() if not each.timeout}

    def _server(self, name: str) -> McpServer:
        server = self.options.mcp_servers[name]
        return server if server.url else through_launcher(self, name, server, ANSWER_DISCOVERY)

    def note_settings(self, state: Json) -> None:
        super().note_settings(state)
        results = _meta(state).extension_results
        if results:
            self._extensions = [server_key(started.name) for started in results if started.success]
        for started in results:
            name = self._server_names.get(server_key(started.name), started.name)
            if not started.success and name in self.servers():
                raise self._not_started(name, started.error or "")
            if not started.success and name not in (TOOL_SERVER, *self.options.mcp_servers):
                self._notices.append(Notice(f"The MCP server {name!r} failed to start.", "warning"))

    def _not_started(self, name: str, why: str) -> ProtocolError:
        why = " ".join(self.setup.secrets.mask(why).split())[-500:].removesuffix(": stderr =").rstrip(".")
        return ProtocolError(f"Goose could not start the MCP server {name!r}: {why}. Check it, or leave it out.")

    async def configure(self) -> None:
        await self.set_option("mode", "approve")  # A resumed session comes back in the mode that it had.
        await asyncio.gather(*map(self._remove_extension, self._unwanted_extensions()))
        for name, server in self.options.mcp_servers.items():
            if server.timeout:
                entry = server_entry(name, self._server(name))
                extension = {"type": "mcp", "server": entry, "timeout": math.ceil(server.timeout)}
                try:
                    await self._own("extensions/add", extension=extension)
                except ProtocolError as error:
                    raise self._not_started(name, str(error)) from None
        await super().configure()
        if text := self.options.instructions:
            await self._own("system-prompt/set", mode="append", key="tackroom", text=text)

    def _unwanted_extensions(self) -> list[str]:
        """A resumed session comes back with those that it had, whatever the config says."""
        unsafe = ["skills"] if self.begun and self._launcher.workspace.unsafe_skills else []
        kept = (*_CONFINABLE, *self._server_names)
        return [key for key in self._extensions if key in unsafe or (self.options.sandbox and key not in kept)]

    async def _remove_extension(self, key: str) -> None:
        try:
            await self._own("extensions/remove", extensionKey=key)
        except ProtocolError as error:
            if "not found" not in str(error):  # It reports one as started that it has passed over, as `scheduler`.
                raise

    async def _own(self, method: str, **params: object) -> None:
        await self.request(OWN + method, {"sessionId": self.session_id, **params})

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if re.search("Failed to (resolve|get) provider", detail := detail_of(error)):
            return self.failure(detail, 401)
        if re.search("add (more )?credits", error.message):
            return self.failure(error.message, 402)
        return super().explain(method, error)

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._reason = self._compaction = None
        self._unheard.clear()
        while self._notices:
            self.turn.emit(self._notices.pop(0))
        await super().prompt(parts, schema)

    async def steer(self, text: str) -> None:
        self._unheard.append(text)
        await self._own("steer", prompt=self.blocks([text]), expectedRunId=self._run)

    async def compact(self) -> None:
        self.used, self.trouble, self._reason, self._compaction = Usage(), None, None, []
        self._unheard.clear()
        params = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": "/compact"}]}
        self.call("session/prompt", params, self._compacted, self.failed)

    def _compacted(self, result: Json) -> None:
        """Only its words tell whether it has failed."""
        said = "".join(self._compaction or ())
        if "Compaction complete" not in said and not self.turn.cancelling:
            self.trouble = self.trouble or self.failure(said or "it made no summary")
        self.finished(result)

    def handle_fast(self, line: bytes) -> bool:
        return self._compaction is None and super().handle_fast(line)

    def finished(self, result: Json) -> None:
        self._report_unheard()
        if self._reason and not self.trouble:
            self.turn.end(self._reason)
        else:
            super().finished(result)

    def failed(self, error: TackroomError) -> None:
        self._report_unheard()
        super().failed(error)

    def _report_unheard(self) -> None:
        for text in self._unheard:
            self.turn.emit(Notice(f"The turn ended before this message was delivered: {text}", "warning"))

    def count(self, usage: Json) -> None:
        """This is the last model call alone."""

    def update(self, update: Json) -> bool:
        if self._compaction is not None and update.get("sessionUpdate") == "agent_message_chunk":
            self._compaction.append(convert(update, Chunk).content.text or "")
            return True
        marks = _meta(update).goose
        self._run = marks.active_run_id or self._run
        if marks.steer and self._unheard:
            del self._unheard[0]
            self.turn.new_message()
        return super().update(update)

    def on_notification(self, method: str, params: Json) -> None:
        if method != f"{OWN}update":
            return super().on_notification(method, params)
        update = convert(params, wire.OwnNotification).update
        if (used := update.usage) and self.turn.running:
            self.tally(used.input_tokens or 0, used.cache_read_tokens, used.cache_write_tokens, used.output_tokens or 0)
        if update.status and update.status.type == "notice" and not self.aside(update.status.message, False):
            self.turn.emit(Notice(self.setup.secrets.mask(update.status.message)))
        return None

    def aside(self, text: str, thought: bool) -> bool:
        meant = None if thought or remarks.may_be_the_models(text) else remarks.meaning(self, text)
        if isinstance(meant, TackroomError):
            self.trouble = meant
        elif meant:
            self._reason = meant
            self.turn.emit(Notice(self.setup.secrets.mask(text), "warning"))
        return meant is not None

    def describe(self, call: Call) -> bool:
        call.tool = (convert(call.meta, wire.Meta).goose.tool_call or wire.Tool()).tool_name or call.tool
        call.identify(call.tool, wire.TOOLS)
        keys = (key for key in self._server_names if call.tool.startswith(f"{key}__"))
        source = wire.argument(call.input, "source")
        if key := max(keys, key=len, default=None):
            call.from_server(self._server_names[key], call.tool.removeprefix(f"{key}__"))
        elif read := _READ.fullmatch(call.command or ""):
            call.kind, call.title, call.places = "read", read[0], shlex.split(read[1])
        elif call.tool == "read_image" and source and "://" not in source:
            call.kind, call.places = "read", [source]
        elif call.tool == "read_image" and source and source.startswith(("http://", "https://")):
            call.kind, call.input = "fetch", call.input | {"url": source}
        elif call.tool == "load_skill" and (inside := (wire.argument(call.input, "name") or "").partition("/")[2]):
            # Goose knows a skill by the name in its file, so this may be any skill's.
            if files := [str(folder / inside) for folder in self.setup.skills if os.path.lexists(folder / inside)]:
                call.kind, call.places = "read", files
        elif call.kind == "edit" and call.paths and not call.diff:
            before, after, content = (wire.argument(call.input, name) for name in ("before", "after", "content"))
            path = call.paths[0]
            call.diff = written_diff(path, content or "") if before is None else unified_diff(path, before, after or "")
        return True

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        decision = self._decide(call, turn)
        named = [word.strip("\"'") for word in (call.command or "").split() if "/" in word]
        if hints := "\n\n".join(self._launcher.workspace.hints_near([*call.paths, *named])):
            return self._after_hints(hints, decision)
        return decision

    async def _after_hints(self, hints: str, decision: Awaitable[Decision]) -> Decision:
        """A change to the system prompt would not count until the next turn."""
        with contextlib.suppress(TackroomError):  # The turn may have been cancelled.
            await self.steer(note(hints))
        return await decision

    def _decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        kinds, servers = self.options.allowed_tools, self.options.mcp_servers
        if call.name == "todo__todo_write" and kinds is None:
            items = re.findall(r"^\s*[-*] \[([ xX])\] (.+)", wire.argument(call.input, "content") or "", re.MULTILINE)
            turn.emit(Plan([PlanStep(text, "pending" if mark == " " else "completed") for mark, text in items]))
            return settled(Decision(True))
        if call.kind == "read" and call.paths and all(map(self._is_saved_output, call.paths)):
            return settled(Decision(True))
        if call.tool == "load_skill" and "/" not in (wire.argument(call.input, "name") or ""):
            return settled(Decision(True))
        if self.options.sandbox and call.kind in ("subagent", "other") and call.tool != "todo__todo_write":
            return settled(Decision(False))  # We cannot tell what it would touch.
        narrowed = self.options.permissions != "allow" or kinds is not None
        if call.kind == "subagent" and (narrowed or any(server.disabled_tools for server in servers.values())):
            return settled(Decision(False))  # A subagent of Goose's asks for nothing.
        if (
            call.kind == "mcp"
            and kinds is not None
            and "mcp" not in kinds
            and call.name.partition("/")[0] not in servers
        ):
            return settled(Decision(False))  # The policy takes every server for one of the caller's.
        return super().decide(call, turn)

    def _is_saved_output(self, path: str) -> bool:
        """Goose shows the model the end of a long output, and the name of a temporary file that has all of it."""
        named = re.fullmatch(r"(?:stdout|stderr|output)-\d+|goose_mcp_response_.*", os.path.basename(path))
        temporary = (self.setup.sandbox.shared if self.setup.sandbox else self.scratch / "tmp").resolve()
        return bool(named) and "\0" not in path and Path(os.path.realpath(path)).is_relative_to(temporary)


def _meta(message: Json) -> wire.Meta:
    return convert(message.get("_meta") or {}, wire.Meta)
