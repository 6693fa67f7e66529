"""Copilot's ACP, completed from its own events, each of which comes just before the ACP update that it explains."""

from collections.abc import Awaitable
from typing import ClassVar

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._driver.driver import Json, Setup
from ..._driver.sink import Sink
from ..._events import Notice, Retry
from ..._permissions import Decision

VENDOR = "github.com/copilot"
EVENTS = (
    *("assistant.usage", "assistant.message_delta", "assistant.reasoning_delta", "model.call_failure"),
    *("session.error", "session.info", "session.warning", "subagent.started", "tool.execution_start"),
)


class CopilotDriver(AcpDriver):
    client_capabilities: ClassVar[Json] = {"_meta": {VENDOR: {"events": EVENTS}}}
    asides = ("Info: ", "Warning: ", "Error: ")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        #: The start event of each tool call whose update is still to come.
        self.started: dict[str, Json] = {}
        self._announced = ""
        self._subagents: dict[str | None, str] = {}
        self._speaker: str | None = None
        self._last_request: tuple[object, Awaitable[Decision]] | None = None

    def on_notification(self, method: str, params: Json) -> None:
        if method != f"{VENDOR}/sessionEvent":
            return super().on_notification(method, params)
        data, subagent = params["data"], params.get("agentId")
        match params["type"]:
            case "assistant.message_delta" | "assistant.reasoning_delta":
                self._speaker = self._subagents.get(subagent, subagent)
            case "assistant.usage":
                self.model = self.model or data.get("model")
                self.tally(*(data.get(f"{name}Tokens") for name in ("input", "cacheRead", "cacheWrite", "output")))
            case "subagent.started":
                self._subagents[params["agentId"]] = data["toolCallId"]
            case "tool.execution_start":
                self.started[data["toolCallId"]] = data
            case "model.call_failure":
                detail = (data.get("errorMessage") or "The model call failed").strip('"')
                self.turn.emit(Retry(detail, data.get("retryAttempt", 0) + 1, None, data.get("statusCode")))
            case kind:
                self._announced = data["message"]
                if kind == "session.error" and not subagent:
                    self.trouble = self.failure(data["message"], data.get("statusCode"))
                elif kind != "session.info":
                    self.turn.emit(Notice(data["message"], "warning"))
        return None

    def aside(self, text: str, thought: bool) -> bool:
        # It drops events while we are behind in reading, so its commonest error is also known by its words.
        if text.startswith("Error: Failed to get response from the AI model") and not self.trouble:
            self.trouble = self.failure(text.removeprefix("Error: "))
            return True
        return text.partition(": ")[2] == self._announced

    def parent_of(self, update: Json) -> str | None:
        return self._speaker if update.get("sessionUpdate", "").endswith("_chunk") else None

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        """For a file outside `cwd` it asks twice, about the path and then about the edit."""
        about = (call, call.command, call.paths)
        if not self._last_request or self._last_request[0] != about:
            self._last_request = about, super().decide(call, turn)
        return self._last_request[1]

    def count(self, usage: Json) -> None:
        """These are totals for the process. The events gave this turn's."""
