"""Tackroom's plug-in for Mule, a made-up agent with a protocol of its own. docs/adding-an-agent.md explains it."""

from collections.abc import Awaitable
from typing import Literal

import msgspec

from tackroom import Notice, PermissionRequest, ToolResult, Usage
from tackroom.plugin import (
    AgentSpec,
    Capabilities,
    Decision,
    Driver,
    Json,
    Kit,
    Launch,
    Layout,
    Parts,
    Settled,
    Transport,
    World,
    leading_out,
    unsupported,
)


class Message(msgspec.Struct, tag_field="event", tag=str.lower):
    pass


class Word(Message):
    text: str


class Wants(Message):
    id: str
    tool: str
    args: Json


class Used(Message):
    id: str
    ok: bool
    output: str


class Spent(Message):
    read: int
    written: int


class Over(Message):
    how: Literal["finished", "cut", "stopped"]


class Failed(Message):
    why: str
    status: int | None


KINDS = {"peek": "read", "put": "edit", "swap": "edit", "run": "shell"}
ENDINGS = {"finished": "done", "cut": "max_tokens", "stopped": "cancelled"}


class Mule(Driver):
    def launch(self) -> Launch:
        options, env = self.options, {}
        if options.endpoint:
            env |= {"MULE_URL": f"{options.endpoint.url}/v1", "MULE_KEY": options.endpoint.api_key or "none"}
        if options.model:
            env["MULE_MODEL"] = options.model
        if self.setup.sandbox:
            env["MULE_SHELL"] = str(self.setup.sandbox.shell("bash"))
        self.unsafe = [] if options.project_config else leading_out(options.cwd, ["MULE.md"])
        return Launch(["--serve", "--no-notes"] if self.unsafe else ["--serve"], env)

    async def logged_in(self) -> bool:
        return (await self.capture(Launch(["--whoami"]))).exit_code == 0

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        while self.unsafe:
            self.turn.emit(Notice(f"{self.unsafe.pop()} leads out of the repository, and is left out.", "warning"))
        self.spent = None
        self.send({"do": "go", "text": "\n\n".join(parts)})

    async def cancel(self) -> None:
        self.send({"do": "whoa"})

    def handle(self, message: Json) -> None:
        match msgspec.convert(message, Word | Wants | Used | Spent | Over | Failed):
            case Word(text):
                self.turn.text(text)
            case Wants() as wants:
                self.background(self.answer(wants.id, self.turn.ask(self.describe(wants))))
            case Used(id, ok, output):
                self.turn.emit(ToolResult(id, "completed" if ok else "failed", output))
            case Spent(read, written):
                call = Usage(input_tokens=read, output_tokens=written, model_calls=1)
                self.spent = self.spent + call if self.spent else call
                self.turn.usage(self.spent)
            case Over(how):
                self.turn.end(ENDINGS[how])
            case Failed(why, status):
                self.turn.fail(self.failure(why, status))

    def describe(self, wants: Wants) -> PermissionRequest:
        kind, name = KINDS.get(wants.tool, "mcp"), wants.tool.replace("__", "/", 1)
        command = str(wants.args.get("line")) if kind == "shell" else None
        paths = [str(self.options.cwd / str(wants.args.get("file")))] if kind in ("read", "edit") else []
        title = command or " ".join([name, *paths])
        return PermissionRequest(wants.id, wants.id, kind, title, command, paths, input=wants.args, name=name)

    async def answer(self, id: str, pending: Awaitable[Decision]) -> None:
        decision = await pending
        if not decision.cancelled:
            self.send({"do": "verdict", "id": id, "yes": decision.allowed, "why": decision.reason})


def settle(world: World) -> Settled:
    server = {"command": world.server.command, "args": world.server.args, "env": world.server.env}
    config = {"url": f"{world.url}/v1", "key": world.api_key, "model": world.model, "private": [world.private]}
    config |= {"instructions": world.instructions, "servers": {"personal": server}}
    return Settled(
        home={".mule/config.json": config},
        project={".env": f"MULE_KEY={world.stray_key}\n"},
        by_hand=[],
        denies=["private"],
    )


KIT = Kit(
    tools={
        "read": ("peek", "file"),
        "write": ("put", "file", "text"),
        "edit": ("swap", "file", "old", "new"),
        "shell": ("run", "line"),
    },
    instruction_files=["MULE.md"],
    settle=settle,
)

CAPABILITIES = Capabilities(
    "streaming usage token_budget endpoint model deny read_only edit allow ask sandbox",
    resume=unsupported("it stores no conversation"),
)

AGENT = AgentSpec(
    id="mule",
    name="Mule",
    programs=["mule"],
    transports={"lines": Transport(Mule, CAPABILITIES)},
    install="pip install tackroom-mule",
    variables=["MULE_*"],
    project_files=[".mule"],
    layout=Layout(skills=[".mule/skills", "~/.mule/skills"]),
    kit=KIT,
)
