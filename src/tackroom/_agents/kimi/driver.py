"""Kimi Code over ACP, with a hook for the policy and its journal for what ACP leaves out."""

import asyncio
import re
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..._acp import wire
from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._acp.settings import MODEL
from ..._driver.driver import Json, Launch, Parts, Setup
from ..._driver.hook_relay import HookRelay
from ..._driver.sink import Sink
from ..._errors import ProtocolError, TackroomError
from ..._events import Notice, Retry, Usage
from ..._options import McpServer, Options
from ..._permissions import CANCELLED, Decision
from . import tools
from .gate import ALLOWED, Gate, HookCall
from .journal import MAIN, Entry, Journal, Outcome, Tokens, has_standing_approvals
from .launch import Start, own_folder

#: What the hook and the journal tell is recorded as these notifications, which a replay then sends.
_HOOK, _JOURNAL = "_tackroom/hook", "_tackroom/journal"
#: Seconds between looks at the journal; and the same once Kimi has answered the prompt.
POLL, HURRIED_POLL = 0.2, 0.005
#: Seconds in which the journal must show the end of a turn; and those for what can be done without.
END_PATIENCE, SHORT_PATIENCE = 20.0, 1.0
_COMPACTING = re.compile(
    r"Compacting conversation context…|Compaction completed\.\n- Messages .*|Compaction cancelled\.", re.DOTALL
)
_BLOCKED = "Compaction is blocked by the current turn; retry when the turn is idle."
_SERVER = re.compile(r"^- (\S+) \(\w+\): ([\w-]+), \d+ tools(?: — (.*))?", re.MULTILINE)


class _Form(Struct, rename="camel"):
    tool_call_id: str


class Kimi(AcpDriver):
    asides = ("Compacting ", "Compaction ", "MCP servers (")
    gives_reasons = True
    client_capabilities: ClassVar[Json] = {"elicitation": {"form": {}}}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._relay, self._hook = HookRelay(self._hooked), ""
        self._runs_hooks = self._asks_again = False
        self._start: Start
        self._folder: Path | None = None
        self._journal = Journal(None)
        self._gate = Gate(self, self._journal, asks_again=False)
        #: Kimi's answer to the prompt, while the journal has yet to show the end.
        self._said: Json | TackroomError | None = None
        self._said_at = 0.0
        self._notices: list[Notice] = []
        self._listed_servers = ""

    # The session.

    def launch(self) -> Launch:
        self._start = Start(self)
        self._notices = self._start.notices()
        return self._start.launch(self._hook)

    async def open(self) -> None:
        self._hook, self._runs_hooks = await self._relay.start(self.write_file("hook", "")), False
        await super().open()

    async def logged_in(self) -> bool:
        """Its `authenticate` only checks, and unlike a new session leaves nothing in the user's list."""
        await self.spawn(replace(self.launch(), view=None))
        await self.request("initialize", self.hello)
        await self.request("authenticate", {"methodId": "login"})
        return True

    def servers(self) -> dict[str, McpServer]:
        return {}  # Given this way, they would have no time limit of their own, and a fork would lose them.

    async def open_session(self, options: Options) -> None:
        await super().open_session(options)
        if options.fork:  # It runs no hook as it forks.
            await self.request("session/close", {"sessionId": self.session_id})
            await super().open_session(replace(options, resume=self.session_id, fork=None))
        if not self._runs_hooks:
            raise ProtocolError(
                "Kimi Code does not run our hook, so it cannot be held to a policy. It drops all hooks if one in "
                f"{own_folder(self.setup.env) / 'config.toml'} is malformed. Check that with `kimi doctor`."
            )
        self._folder = folder = next((self._start.home / "sessions").glob(f"*/{self.session_id}"), None)
        self._asks_again = not (folder and self.begun and await asyncio.to_thread(has_standing_approvals, folder))

    async def configure(self) -> None:
        if self.begun:  # It goes on in the mode that it was left in, and with a model that may be gone.
            await self.request("session/set_mode", {"sessionId": self.session_id, "modeId": "default"})
            default = self._start.alias(None)
            if default and not self.options.model and self.model not in await self.models():
                await self.set_option(MODEL, default)
        await super().configure()
        await self._check_servers()

    async def _check_servers(self) -> None:
        """Kimi would run without a server that has failed, and say so only to this command."""
        while self.options.mcp_servers:
            command = [{"type": "text", "text": "/mcp"}]
            await self.request("session/prompt", {"sessionId": self.session_id, "prompt": command})
            states = [each for each in _SERVER.findall(self._listed_servers) if each[0] in self.options.mcp_servers]
            if all(state != "pending" for _, state, _ in states):
                failed = (f"{name}: {why or state}" for name, state, why in states if state != "connected")
                self._notices += [Notice(f"Kimi Code runs without the MCP server {each}", "warning") for each in failed]
                return
            await asyncio.sleep(POLL)

    def note_settings(self, state: Json) -> None:
        super().note_settings(state)
        self.model = self.model and self._start.name(self.model)

    async def models(self) -> list[str]:
        return [self._start.name(each) for each in await super().models()]

    async def set_model(self, model: str) -> None:
        if alias := self._start.alias(model):
            await self.set_option(MODEL, alias)
        else:
            await self.restart_with(model)

    async def close(self) -> None:
        self._relay.close()
        await super().close()

    # The turn.

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        while self._notices:
            self.turn.emit(self._notices.pop(0))
        self._journal, self._said = Journal(self._folder), None
        self._gate = Gate(self, self._journal, asks_again=self._asks_again)
        await super().prompt(parts, schema)
        self.background(self._follow(self.turn, POLL))

    def finished(self, result: Json) -> None:
        self._await_ending(result)

    def failed(self, error: TackroomError) -> None:
        self._await_ending(error)

    def _await_ending(self, said: Json | TackroomError) -> None:
        """The journal is written a moment after the answer is sent."""
        self._said, self._said_at = said, time.monotonic()
        self._catch_up()
        self.background(self._follow(self.turn, HURRIED_POLL))

    async def _follow(self, turn: Sink, seconds: float) -> None:
        while turn.running:
            self._catch_up()
            await asyncio.sleep(seconds)

    def _catch_up(self) -> None:
        for entry in self._journal.news() if self.turn.running else ():
            self._record(_JOURNAL, entry)
            self._take(entry)
        self._end_if_due()

    def _take(self, entry: Entry) -> None:
        match news := self._journal.take(entry):
            case Tokens():
                one = Usage(news.input, news.input_cache_read, news.input_cache_creation, news.output, 1)
                self.used = self.used + one if self.used.model_calls else one
                context = news.input + news.output, self._start.context_size(self.model)
                self.turn.usage(self.used, *(context if entry.agent == MAIN else ()))
            case Retry():
                self.turn.emit(news)
            case Outcome():
                self._gate.ended(news)
        self.turn.flush(0)

    def _end_if_due(self) -> None:
        journal, turn, said, waited = self._journal, self.turn, self._said, time.monotonic() - self._said_at
        is_whole = journal.ending and not journal.has_subagents_at_work
        hurried = journal.ending or turn.cancelling or isinstance(said, TackroomError)
        if said is None or not (is_whole or waited > (SHORT_PATIENCE if hurried else END_PATIENCE)):
            return
        self._said = None
        if (reply := journal.mended_reply()) and not turn.cancelling:
            turn.restart()
            turn.text(reply)
        failure = journal.ending.error if journal.ending else None
        if isinstance(said, TackroomError) and not (failure and failure.details.status_code):
            turn.fail(said)
        elif reason := journal.stop_reason():
            turn.end(reason)
        elif failure:
            turn.fail(self.failure(failure.message, failure.details.status_code))
        else:
            turn.fail(ProtocolError("Kimi Code has not recorded how its turn ended. Check it with `tackroom verify`."))

    def _record(self, method: str, params: Struct) -> None:
        if recording := self.setup.recording:
            recording.write({"from_agent": {"method": method, "params": params}})

    def on_notification(self, method: str, params: Json) -> None:
        if method == _JOURNAL:
            self._take(msgspec.convert(params, Entry))
            self._end_if_due()
        elif method == _HOOK:
            self.background(self._judge(msgspec.convert(params, HookCall)))
        else:
            super().on_notification(method, params)

    def aside(self, text: str, thought: bool) -> bool:
        if not self.turn.running:
            self._listed_servers = text
        elif _COMPACTING.fullmatch(text):
            self.turn.emit(Notice(text.partition("\n")[0]))
        else:
            return text == _BLOCKED  # It says this also where the turn only waits for the compaction.
        return True

    # Tool calls.

    async def _hooked(self, message: object) -> Decision:
        hooked = msgspec.convert(message, HookCall)
        self._catch_up()
        self._record(_HOOK, hooked)
        return await self._judge(hooked)

    def _judge(self, hooked: HookCall) -> Coroutine[Any, Any, Decision]:
        self._runs_hooks = True
        self.turn.flush(0)
        if hooked.hook_event_name == "SessionStart":
            return asyncio.sleep(0, ALLOWED)
        return self._gate.judge(hooked) if self.turn.running else asyncio.sleep(0, CANCELLED)

    def patched(self, update: Json) -> Call:
        """Until a call has ended, its content is only its arguments over again."""
        patch = msgspec.convert(update, wire.CallPatch)
        update = update | {"toolCallId": _own_id(patch.tool_call_id)}
        if patch.status not in ("completed", "failed"):
            return super().patched(update | {"content": None, "locations": None})
        self._catch_up()  # A subagent's results come before that of the call that started it.
        call = super().patched(update | {"locations": None})
        if patch.status == "completed" and not call.ended and not self._gate.has_seen(call):
            raise ProtocolError(f"Kimi Code used {call.name} without running our hook, so the session was ended.")
        return call

    def describe(self, call: Call) -> bool:
        call.tool = call.tool or call.first_title
        tools.identify(call, self.options.mcp_servers)
        return False  # The gate announces it, if it gets that far.

    def on_request(self, method: str, params: Json) -> Any:
        if method == "elicitation/create":
            return self._gate.form(_own_id(msgspec.convert(params, _Form).tool_call_id))
        if method == "session/request_permission":
            asked = msgspec.convert(params, wire.PermissionAsked)
            call = msgspec.convert(asked.tool_call, wire.CallPatch)
            decision = self._gate.confirm(_own_id(call.tool_call_id), call.title or "")
            return self._reply(decision, {option.kind: option.option_id for option in asked.options})
        return super().on_request(method, params)


def _own_id(id: str) -> str:
    """Over ACP, a call's id starts with the number of its turn."""
    return id.partition(":")[2]
