"""Gemini CLI over ACP."""

import asyncio
import hashlib
import re
import uuid
from collections.abc import Awaitable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from ..._acp import wire
from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._driver import failures, shell_switch
from ..._driver.driver import Json, Launch, Parts, Setup
from ..._driver.jsonrpc import RpcError
from ..._driver.sink import Sink, settled
from ..._errors import ProtocolError, TackroomError, Unsupported
from ..._events import Retry
from ..._options import McpServer, Options
from ..._permissions import Decision
from ..._process.process import Process
from . import policy, replies, trust
from .launch import Start, Workspace

_NO_SUBJECT = "****\n"
_RETRY = re.compile(r"\[Retry (\d+)/\d+\] (.*)\. Retrying in (\d+)s\.\.\.", re.DOTALL)
#: The title of a fetch, if its prompt was short enough to be shown whole.
_FETCH = re.compile(
    r'Fetching content from: (.*)|Processing URLs and instructions from prompt: "(.*)(?<!\.\.\.)"', re.DOTALL
)
_REFUSED = -32001


async def survey(setup: Setup, options: Options) -> Workspace:
    """Read the workspace, and see whether this Gemini can be trusted with it."""
    workspace = await asyncio.to_thread(Workspace, options, setup.env)
    if workspace.guarded and not workspace.obstacle and not await trust.comes_late(setup, _Probed):
        workspace.obstacle = "this version was not seen to leave the workspace's config off"
        for option, why in workspace.refuses().items():
            raise Unsupported(f"{setup.name} cannot honour `{option}` ({why}).", options=[option])
    return workspace


class _McpTool(Struct):
    server_name: str
    tool_name: str


class _Own(Struct):
    mcp: _McpTool | None = None


class _CallMeta(Struct):
    own: _Own | None = field(default=None, name="gemini-cli")


class Gemini(AcpDriver):
    asides = ("[Retry ", "[MODE_UPDATE] ", "_[Stream interrupted. ", _NO_SUBJECT)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._workspace: Workspace
        self._start: Start | None = None
        self._warned = False

    async def open(self) -> None:
        self._workspace = await self._survey()
        await super().open()

    async def _survey(self) -> Workspace:
        return await survey(self.setup, self.options)

    def launch(self) -> Launch:
        self.preface = list(filter(None, [self._workspace.instructions()]))
        self._start = Start(self, self._workspace, policy.asking)
        model = [f"--model={self.options.model}"] if self.options.model else []
        launch = self._start.launch
        return replace(launch, args=["--acp", "--approval-mode", "default", *launch.args, *model])

    async def spawn(self, launch: Launch) -> None:
        await super().spawn(launch)
        assert self.process
        self.process.on_note = self._noted

    def _noted(self, printed: bytes) -> None:
        """With a Google login that is missing or has expired, it waits for a code in place of our messages."""
        if b"following URL to authorize" in printed and not self.session_id:
            self.abandon(self.failure("its Google login is missing or has expired", 401))

    def servers(self) -> dict[str, McpServer]:
        return {name: server for name, server in self.options.mcp_servers.items() if not server.timeout}

    async def open_session(self, options: Options) -> None:
        """`session/new` would read the workspace's settings again, now that it is trusted. `session/load` does not."""
        if self._workspace.guarded and not self._workspace.obstacle and not options.resume:
            options = replace(options, resume=self._empty_conversation())
        await super().open_session(options)

    def _empty_conversation(self) -> str:
        """Store what Gemini itself begins a conversation with, and return its id."""
        if not (folder := self._start and self._start.project_folder()):
            raise ProtocolError(
                f"Cannot find where {self.setup.name} keeps conversations. Check it with `tackroom verify`."
            )
        id, now = str(uuid.uuid4()), datetime.now(UTC)
        project = hashlib.sha256(bytes(self.options.cwd)).hexdigest()
        header = {"sessionId": id, "projectHash": project, "startTime": now, "lastUpdated": now, "kind": "main"}
        (folder / "chats").mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / f"chats/session-{now:%Y-%m-%dT%H-%M}-{id[:8]}.jsonl").write_bytes(msgspec.json.encode(header) + b"\n")
        return id

    async def logged_in(self) -> bool | None:
        """Only `session/new` notices that a key is missing, and the probe has no need of trust."""
        self._workspace = await asyncio.to_thread(Workspace, self.options, self.setup.env)
        self._workspace.obstacle = "only its login is wanted"
        await super().open()
        return True

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if "Could not load the default credentials" in error.message:
            return self.failure("it has no API key, and no credentials for Google Cloud", 401)
        return super().explain(method, error)

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        if not self._warned and (notice := self._workspace.notice()):
            self.turn.emit(notice)
        self._warned = True
        replies.take_last(self._start.replies if self._start else None)
        await super().prompt(parts, schema)

    def finished(self, result: Json) -> None:
        assert self._start
        self._start.keep_tokens()
        reason = msgspec.convert(result, wire.TurnEnd).stop_reason
        if reason == "max_tokens":  # It says this of a request that it does not send, and never of a reply.
            self.trouble = self.failure("the prompt is too long for the model")
        elif reason == "end_turn" and (reply := replies.take_last(self._start.replies)):
            self.trouble = self.failure(reply.fault, 502) if reply.fault else None
            if reply.stop_reason != "done":
                result = result | {"stopReason": reply.stop_reason}
        super().finished(result)

    def exited(self, process: Process) -> None:
        super().exited(process)
        if self._start:
            self._start.keep_tokens()

    def describe(self, call: Call) -> bool:
        call.identify(call.id.rpartition("__")[0] or call.id.partition("-")[0], policy.TOOLS)
        if (own := msgspec.convert(call.meta, _CallMeta).own) and own.mcp:
            call.from_server(own.mcp.server_name, own.mcp.tool_name)
        elif call.kind == "shell" and call.title:
            call.input = {"command": call.title}
        elif call.name == "web_fetch" and (shown := _FETCH.fullmatch(call.title)):
            urls = [word for word in (shown[1] or shown[2] or "").split() if "://" in word]
            call.input = {"url": urls[0]} if len(urls) == 1 else {}
        return call.kind == "mcp" or not call.name.startswith("mcp_")

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        """It moves long results into files, and tells the model to read them there."""
        if call.kind == "read" and call.paths and self._start and all(map(self._start.is_saved_output, call.paths)):
            return settled(Decision(True))
        return self._unless_it_leaks(super().decide(call, turn), call.paths)

    async def _unless_it_leaks(self, pending: Awaitable[Decision], paths: list[str]) -> Decision:
        decision = await pending
        for path in paths if decision.allowed else ():
            for file in [] if "\0" in path else self._workspace.leaked_by(path):
                return Decision(False, f"{file} would be loaded with it, and leads out of the repository. Remove that.")
        return decision

    async def _reply(self, answer: Awaitable[Decision], options: dict[str, str]) -> Json:
        """Of an option that rejects, the model hears only that the user cancelled. An error it gets to read."""
        decision = await answer
        if not (decision.allowed or decision.cancelled) and decision.reason:
            raise RpcError(_REFUSED, decision.reason)
        return await super()._reply(settled(decision), options)

    def send(self, message: Json) -> None:
        error: Any = message.get("error")
        if error and error["code"] == _REFUSED:  # It would show an object as "[object Object]".
            message = message | {"error": f"This call was refused. {error['message']}"}
        super().send(message)

    def ran_confined(self, command: str, runs: Sequence[Sequence[str]]) -> bool:
        return super().ran_confined(shell_switch.unwrapped(command), runs)

    def aside(self, text: str, thought: bool) -> bool:
        if not thought:
            return bool(re.fullmatch(r"\[MODE_UPDATE\] \w+", text))
        if retry := _RETRY.fullmatch(text):
            # It retries for four minutes even where the server has said that the limit lasts for hours.
            delay = max(float(retry[3]), failures.wait_in(retry[2]) or 0)
            self.turn.emit(Retry(retry[2], int(retry[1]), delay, failures.status_in(retry[2])))
        elif text.startswith("_["):
            self.turn.restart()
        else:
            self.turn.thinking(text.removeprefix(_NO_SUBJECT))
        return True

    def count(self, usage: Json) -> None:
        super().count({"cachedReadTokens": 0, **usage})


class _Probed(Gemini):
    """The one that `trust` tries."""

    async def _survey(self) -> Workspace:
        return Workspace(self.options, self.setup.env)
