"""The Agent Client Protocol up to the first prompt: the handshake, the session and its settings."""

from typing import Any, ClassVar

from msgspec.structs import replace

from .._driver.driver import Json, Setup
from .._driver.jsonrpc import METHOD_NOT_FOUND, JsonRpcDriver, RpcError
from .._errors import ModelError, ProtocolError, SessionNotFound, TackroomError, Unsupported
from .._options import McpServer
from .._process.process import Process

VERSION = 1
AUTH_REQUIRED = -32000
#: The categories of config option that hold the model and the effort.
MODEL, EFFORT = "model", "thought_level"

_CONTINUING = ("session/load", "session/resume", "session/fork")


class AcpSession(JsonRpcDriver):
    #: We offer no files and no terminal, or some agents would have us do their writing.
    client_capabilities: ClassVar[Json] = {}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.hello: Json = {"protocolVersion": VERSION, "clientCapabilities": self.client_capabilities}
        #: The agent's capabilities, and its config options by category.
        self.offers: Json = {}
        self.settings: dict[str, Json] = {}
        self._listed_models: list[str] | None = None
        #: Whether the conversation has a prompt in it. Some agents store nothing of one that has none.
        self.begun = bool(self.options.resume or self.options.fork)
        self._restarting = False
        self.model = None  # Until the agent says which it uses, or accepts ours.

    async def open(self) -> None:
        await super().open()
        hello = await self.request("initialize", self.hello)
        if hello["protocolVersion"] != VERSION:
            raise ProtocolError(
                f"{self.setup.name} speaks ACP version {hello['protocolVersion']}, and we speak {VERSION}."
            )
        self.offers = hello.get("agentCapabilities") or {}
        method, params = self._opening()
        session = await self.request(method, params) or {}
        self.session_id = self.options.resume or str(session["sessionId"])
        self.note_settings(session)
        await self.configure()

    async def restart_with(self, model: str) -> None:
        """Carry on in a new process, for an agent that learns of a model only when it starts."""
        assert self.process
        self.options = replace(self.options, model=model, resume=self.session_id if self.begun else None, fork=None)
        self._restarting = True
        await self.process.stop()
        self._restarting = False
        try:
            await self.open()
        except TackroomError as error:
            self.abandon(error)
            raise

    def exited(self, process: Process) -> None:
        if not self._restarting:
            super().exited(process)

    async def logged_in(self) -> bool | None:
        await self.open()
        return True

    def servers(self) -> dict[str, McpServer]:
        """The MCP servers that go with the session. An agent may take them better some other way."""
        return self.options.mcp_servers

    def offered(self, option: str) -> bool:
        return (self.offers.get("sessionCapabilities") or {}).get(option) is not None

    async def configure(self) -> None:
        """Apply the options that `launch` could not."""
        if self.options.model and self.options.model != self.model:
            await self.set_model(self.options.model)
        if effort := self.options.effort:
            if effort not in (levels := self.choices(EFFORT)):
                known = f"Choose from: {', '.join(levels)}." if levels else "Leave it out."
                raise Unsupported(
                    f"{self.setup.name} has no `effort` {effort!r} for this model. {known}", options=["effort"]
                )
            await self.set_option(self.settings[EFFORT]["id"], effort)

    async def set_model(self, model: str) -> None:
        if MODEL in self.settings:
            await self.set_option(self.settings[MODEL]["id"], model)
        else:
            await self.request("session/set_model", {"sessionId": self.session_id, "modelId": model})
        self.model = model

    async def models(self) -> list[str]:
        if MODEL in self.settings:
            return self.choices(MODEL)
        return await super().models() if self._listed_models is None else self._listed_models

    async def set_option(self, id: str, value: str) -> None:
        params = {"sessionId": self.session_id, "configId": id, "value": value}
        self.note_settings(await self.request("session/set_config_option", params) or {})

    def choices(self, category: str) -> list[str]:
        listed = self.settings.get(category, {}).get("options", [])
        return [str(each["value"]) for entry in listed for each in entry.get("options", [entry])]

    def note_settings(self, state: Json) -> None:
        if models := state.get("models"):
            self._listed_models = [str(each["modelId"]) for each in models["availableModels"]]
            self.model = str(models["currentModelId"])
        if options := state.get("configOptions"):
            self.settings = {each.get("category") or each["id"]: each for each in options}
            if MODEL in self.settings:
                self.model = str(self.settings[MODEL]["currentValue"])

    def explain(self, method: str, error: RpcError) -> TackroomError:
        name, detail = self.setup.name, self.setup.secrets.mask(detail_of(error))
        if error.code == AUTH_REQUIRED:
            return self.failure(detail, 401)
        if method in _CONTINUING:
            wanted = self.options.resume or self.options.fork
            return SessionNotFound(f"{name} cannot find the session {wanted} ({detail}). Check the id and `cwd`.")
        if method == "session/prompt":
            return self.failure(detail, error.code if 400 <= error.code < 600 else None)
        if method == "session/set_model" and error.code == METHOD_NOT_FOUND:
            return Unsupported(f"{name} offers no choice of `model`. Leave it out.", options=["model"])
        if method in ("session/set_model", "session/set_config_option"):
            return ModelError(f"{name} refused that model or setting: {detail}. `Session.models` lists its models.")
        return ProtocolError(f"{name} refused {method}: {detail} ({error.code}).")

    def _opening(self) -> tuple[str, Json]:
        servers = self.servers()
        if any(each.url for each in servers.values()) and not (self.offers.get("mcpCapabilities") or {}).get("http"):
            needing = ["tools"] if self.options.tools else ["mcp_servers"]
            raise Unsupported(
                f"{self.setup.name} takes no MCP server over HTTP, which `{needing[0]}` needs.", options=needing
            )
        params = {"cwd": str(self.options.cwd), "mcpServers": [_server(*each) for each in servers.items()]}
        if not (earlier := self.options.resume or self.options.fork):
            return "session/new", params
        params["sessionId"] = earlier
        option = "fork" if self.options.fork else "resume"
        # Unlike `session/load`, `session/resume` does not send the whole history again.
        if self.offered(option):
            return f"session/{option}", params
        if option == "resume" and self.offers.get("loadSession"):
            return "session/load", params
        raise Unsupported(f"{self.setup.name} cannot {option} a session. Start a new one.", options=[option])


def detail_of(error: RpcError) -> str:
    """The message is often just "Internal error", with the cause somewhere in the data."""
    data: Any = error.data
    if isinstance(data, dict):
        data = data.get("details") or data.get("message")
    message = error.message.removeprefix("Internal error").lstrip(": ")
    return ": ".join(dict.fromkeys(str(part) for part in (message, data) if part)).rstrip(".") or error.message


def _server(name: str, server: McpServer) -> Json:
    def pairs(values: dict[str, str]) -> list[Json]:
        return [{"name": key, "value": value} for key, value in values.items()]

    if server.url:
        return {"type": "http", "name": name, "url": server.url, "headers": pairs(server.headers)}
    return {"name": name, "command": server.command, "args": server.args, "env": pairs(server.env)}
