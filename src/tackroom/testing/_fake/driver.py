"""Our side of the fake agent's wire."""

import base64
from typing import Any

import msgspec

from ..._capabilities import FEATURES, Capabilities
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json, Parts
from ..._driver.jsonrpc import JsonRpcDriver, RpcError
from ..._errors import SessionNotFound, TackroomError
from ..._events import Event, PermissionRequest, Question, UsageUpdate
from ..._options import McpServer

TRANSPORT = "fake"
CAPABILITIES = Capabilities(
    " ".join(FEATURES.keys() - {"output", "plan", "recipe", "skills", "commands", "compact", "max_tool_calls"})
)
MODELS = ["fake", "fake-large"]


class FakeDriver(JsonRpcDriver):
    async def open(self) -> None:
        await super().open()
        await self.request("initialize", {"native": True})
        options = self.options
        self.model = options.model or MODELS[0]
        params = {
            "sessionId": options.resume or options.fork,
            "cwd": str(options.cwd),
            "shell": self.setup.sandbox and str(self.setup.sandbox.shell()),
            "mcpServers": [_server(name, server) for name, server in options.mcp_servers.items()],
            "settings": {"model": self.model, "instructions": options.instructions, "effort": options.effort},
        }
        method = "session/load" if options.resume else "session/fork" if options.fork else "session/new"
        self.session_id = (await self.request(method, params))["sessionId"]

    async def logged_in(self) -> bool:
        return True

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        blocks = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "data": base64.b64encode(part.data).decode()}
            for part in parts
        ]
        turn = self.turn

        def finished(result: Json) -> None:
            turn.end("max_tokens" if result["stopReason"] == "max_tokens" else "done")

        self.call("session/prompt", {"prompt": blocks}, finished, turn.fail)

    async def cancel(self) -> None:
        self.notify("session/cancel", {})

    async def steer(self, text: str) -> None:
        await self.request("session/steer", {"text": text})

    async def set_model(self, model: str) -> None:
        await self.request("session/set_model", {"modelId": model})

    async def models(self) -> list[str]:
        return list(MODELS)

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if error.code == -32002:
            wanted = self.options.resume or self.options.fork
            return SessionNotFound(f"{self.setup.name} has no session {wanted}. Check the id.")
        return self.failure(error.message, error.code) if error.code > 0 else super().explain(method, error)

    def on_notification(self, method: str, params: Json) -> None:
        if params["type"] == "new_message":
            return self.turn.new_message()
        if params["type"] == "restart":
            return self.turn.restart()
        event: Event = msgspec.convert(_with_diff(params), Event)
        if isinstance(event, UsageUpdate):
            return self.turn.usage(event.usage, event.context_used, event.context_size)
        return self.turn.emit(event)

    def on_request(self, method: str, params: Json) -> Any:
        if method == "permission":
            command = params["input"]["command"] if params["kind"] == "shell" else None
            return self.turn.ask(msgspec.convert({**_with_diff(params), "command": command}, PermissionRequest))
        answer = self.turn.question(msgspec.convert(params, Question))

        async def reply() -> Json:
            return {"answer": await answer}

        return reply()


def _with_diff(params: Json) -> Json:
    return {**params, "diff": unified_diff(**change)} if (change := params.get("change")) else params


def _server(name: str, server: McpServer) -> Json:
    def pairs(values: dict[str, str]) -> list[Json]:
        return [{"name": key, "value": value} for key, value in values.items()]

    if server.url:
        return {"name": name, "url": server.url, "headers": pairs(server.headers)}
    return {"name": name, "command": server.command, "args": server.args, "env": pairs(server.env)}
