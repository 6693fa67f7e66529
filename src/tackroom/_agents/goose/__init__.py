"""Goose."""

import re
import shlex
from collections.abc import Awaitable
from typing import ClassVar

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver, detail_of
from ..._capabilities import Capabilities, native
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json, Launch
from ..._driver.jsonrpc import RpcError
from ..._driver.sink import Sink, settled
from ..._driver.spec import AgentSpec, Transport
from ..._errors import TackroomError
from ..._events import Plan, PlanStep
from ..._permissions import Decision
from . import exec as goose_exec
from .kit import KIT
from .setup import TOOLS, environment, program, refuses

OWN = "_goose/unstable/session/"
#: Goose has no tool that reads a file, so a command that plainly only prints one counts as a read.
_READ = re.compile(
    r"""(?:cat(?: -n)?|sed -n '?\d+,\d+p'?|(?:head|tail)(?: -n? ?\d+)?) ([\w./][\w./+@-]*|'[\w./][^'\n]*')"""
)
_FAILURE = re.compile(
    r"(?:Ran into this error: )?(.*?)\.*\s+Please (?:retry if you think|resend your message)", re.DOTALL
)


class Goose(AcpDriver):
    client_capabilities: ClassVar[Json] = {"_meta": {"goose": {"customNotifications": True}}}
    asides = ("Ran into this error: ", "Network error: ", "The model returned an empty response. ")
    _run: str | None = None

    def launch(self) -> Launch:
        return Launch(["acp"], environment(self) | {"GOOSE_MODE": "approve"}, program(self))

    def offered(self, option: str) -> bool:
        return option == "fork" or super().offered(option)  # It forks, though it does not say so.

    async def configure(self) -> None:
        await self.set_option("mode", "approve")  # A resumed session comes back in the mode that it had.
        await super().configure()
        if text := self.options.instructions:
            params = {"sessionId": self.session_id, "mode": "append", "key": "tackroom", "text": text}
            await self.request(f"{OWN}system-prompt/set", params)

    async def steer(self, text: str) -> None:
        params = {"sessionId": self.session_id, "prompt": self.blocks([text]), "expectedRunId": self._run}
        await self.request(f"{OWN}steer", params)

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if re.search("Failed to (resolve|get) provider", detail := detail_of(error)):
            return self.failure(detail, 401)
        if "add more credits" in error.message:
            return self.failure(error.message, 402)
        return super().explain(method, error)

    def update(self, update: Json) -> bool:
        self._run = (update.get("_meta") or {}).get("goose", {}).get("activeRunId", self._run)
        return super().update(update)

    def on_notification(self, method: str, params: Json) -> None:
        if method != f"{OWN}update":
            super().on_notification(method, params)
        elif (usage := params["update"].get("usage")) and self.turn.running:
            self.tally(*(usage.get(f"{name}Tokens") for name in ("input", "cacheRead", "cacheWrite", "output")))

    def count(self, usage: Json) -> None:
        """This is the last model call alone."""

    def aside(self, text: str, thought: bool) -> bool:
        if failed := _FAILURE.match(text):
            status = re.search(r"\(([45]\d\d)\b", failed[1][:100])
            self.trouble = self.failure(failed[1], int(status[1]) if status else None)
        return bool(failed)

    def describe(self, call: Call) -> bool:
        tool = call.meta.get("goose", {}).get("toolCall", {})
        call.tool = tool.get("toolName", call.tool)
        call.identify(call.tool, TOOLS)
        server, _, name = call.tool.partition("__")
        given = call.input
        if name and server in self.options.mcp_servers:
            call.from_server(server, name)
        elif read := _READ.fullmatch(call.command or ""):
            call.kind, call.title, call.places = "read", read[0], shlex.split(read[1])
        elif call.tool == "read_image" and "://" not in given["source"]:
            call.kind, call.places = "read", [given["source"]]
        elif call.kind == "edit" and call.paths and not call.diff:
            new = given.get("after") or given.get("content") or ""
            call.diff = unified_diff(call.paths[0], given.get("before"), new)
        return True

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        if call.name == "todo__todo_write" and self.options.allowed_tools is None:
            items = re.findall(r"^\s*[-*] \[([ xX])\] (.+)", call.input.get("content", ""), re.MULTILINE)
            turn.emit(Plan([PlanStep(text, "pending" if mark == " " else "completed") for mark, text in items]))
            return settled(Decision(True))
        if call.kind == "subagent" and (self.options.permissions != "allow" or self.options.allowed_tools is not None):
            return settled(Decision(False))  # A subagent of Goose's asks for nothing.
        return super().decide(call, turn)


CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    models=native(),
    instructions=native(),
    endpoint=native(),
    images=native(),
    deny=native(),
    read_only=native(),
    edit=native(),
    allow=native(),
    ask=native(),
    allowed_tools=native(),
    mcp_servers=native(),
    tools=native(),
    resume=native(),
    fork=native(),
    steer=native(),
    token_budget=native(),
    effort=native("only for a model that it knows to reason"),
    project_config=native("it does not start where there is a `.agents/plugins`, unless `project_config=True`"),
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="goose",
    name="Goose",
    transports={
        "acp": Transport(Goose, CAPABILITIES, refuses),
        "exec": goose_exec.TRANSPORT,
    },
    programs=["goose"],
    install="npm install -g @aaif/goose-acp",
    login="goose configure",
    variables=["GOOSE_*", "OPENAI_*", "ANTHROPIC_*", "GOOGLE_API_KEY", "OPENROUTER_*", "OLLAMA_HOST", "DATABRICKS_*"],
    project_files=[".goose", ".agents"],
    kit=KIT,
    tested="1.50.0",
)
