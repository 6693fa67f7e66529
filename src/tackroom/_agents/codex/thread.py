"""Opens a thread on Codex's app-server, and makes the requests that belong to no turn."""

import re

from ..._driver.driver import Json
from ..._driver.jsonrpc import RpcError
from ..._errors import InvalidInput, SessionNotFound, TackroomError
from .approvals import CodexApprovals


class CodexThread(CodexApprovals):
    @property
    def api_key(self) -> str | None:
        """`codex exec` reads this variable by itself, but the app-server has to be handed it."""
        return None if self.options.endpoint else self.setup.env.get("CODEX_API_KEY")

    async def thread_settings(self) -> Json:
        """What starting, resuming or forking the thread carries."""
        return {}

    async def open(self) -> None:
        if not await self._start():
            raise self.failure("it has no account", 401)  # It would call the server anyway, and retry.
        method, params = "thread/start", await self.thread_settings()
        if earlier := self.options.resume or self.options.fork:
            method = "thread/resume" if self.options.resume else "thread/fork"
            params |= {"threadId": earlier, "excludeTurns": True}
        opened = await self.request(method, params)
        self.session_id, self.model = opened["thread"]["id"], opened.get("model", self.model)
        if earlier and (text := self.options.instructions):
            # A thread keeps the instructions that it began with, whatever is passed now.
            message = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text}]}
            await self.request("thread/inject_items", {"threadId": self.session_id, "items": [message]})

    async def logged_in(self) -> bool | None:
        return bool(self.options.endpoint or self.api_key) or await self._start()

    async def set_model(self, model: str) -> None:
        """Each turn names its model."""

    async def models(self) -> list[str]:
        page = await self.request("model/list", {"limit": 1000})
        return [model["id"] for model in page["data"]]

    def explain(self, method: str, error: RpcError) -> TackroomError:
        name, earlier = self.setup.name, self.options.resume or self.options.fork
        if method in ("thread/resume", "thread/fork"):
            if re.search(r"no rollout|not found|invalid (?:thread|session) id", error.message):
                return SessionNotFound(f"{name} has no session {earlier}. Check the id, or start a new session.")
            if "active writer" in error.message:
                return InvalidInput(f"{name}'s session {earlier} is open elsewhere. Close it there, or use `fork`.")
        if "input_too_large" in str(error.data):
            return InvalidInput(f"{name} refused the prompt: {error.message.rstrip('.')}. Shorten it.")
        return super().explain(method, RpcError(error.code, self.setup.secrets.mask(error.message)))

    async def _start(self) -> bool:
        """Start the app-server, and tell whether it can call a model."""
        await self.spawn(self.launch())
        client = {"name": "tackroom", "version": "1"}
        await self.request("initialize", {"clientInfo": client, "capabilities": {"experimentalApi": True}})
        self.notify("initialized", {})
        if self.options.endpoint:
            return True
        if self.api_key:
            await self.request("account/login/start", {"type": "apiKey", "apiKey": self.api_key})
        state = await self.request("account/read", {})
        return bool(state.get("account") or not state.get("requiresOpenaiAuth"))
