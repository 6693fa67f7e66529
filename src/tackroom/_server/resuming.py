"""Gives a stored conversation an agent again, even where the agent's own session is gone or never began."""

from collections.abc import Awaitable, Callable

import msgspec

from .._errors import SessionNotFound, Unsupported
from .._events import Notice, TextDelta, ToolCall, ToolResult, ToolStatus
from .._options import Image
from .._session.session import Session
from .._transcript import Briefing, Prompted
from .store import Conversation, Store
from .transcript import fold

BRIEFED = Notice("The agent could not resume its own session, so a new one is told the conversation so far.", "warning")
#: Some agents find out only when they are prompted.
LOST = "The agent no longer has its own copy of this conversation. Send your message again, and it starts a new one."


async def resume(
    conversation: Conversation, store: Store, open: Callable[[str | None], Awaitable[Session]]
) -> tuple[Session, list[str]]:
    """The session, and what it must be told before its first prompt. `open` takes the id to resume."""
    if conversation.session_id:
        try:
            return await open(conversation.session_id), []
        except SessionNotFound:
            pass
        except Unsupported as error:
            if "resume" not in error.options:
                raise
    briefing = _briefing(store, conversation.id)
    session = await open(None)
    conversation.session_id = None
    return session, briefing


def briefed(briefing: list[str], prompt: list[str | Image]) -> list[str | Image]:
    """An empty prompt stays empty, and so is refused."""
    return [*briefing, *prompt] if any(isinstance(part, Image) or part.strip() for part in prompt) else prompt


def _briefing(store: Store, id: str) -> list[str]:
    """A prompt that nothing came of is left out: the user has seen it fail."""
    history, prompt = Briefing(), list[Prompted]()
    for block in fold(map(msgspec.json.decode, store.events(id)), None):
        match block:
            case {"type": "prompt"}:
                prompt = [*(prompt if block.get("steer") else ()), Prompted(block["text"])]
            case {"type": "text_delta", "parent_id": None}:
                for item in prompt:
                    history.add(item)
                history.add(TextDelta("".join(block["parts"])))
                prompt = []
            case {"type": "tool_call", "parent_id": None}:
                call = ToolCall(block["id"], block["kind"], block["name"], block["title"], block["input"])
                status: ToolStatus = "cancelled" if block["status"] == "running" else block["status"]
                for item in prompt:
                    history.add(item)
                history.add(call)
                history.add(ToolResult(call.id, status, block["output"], block["diff"]))
                prompt = []
    return list(filter(None, [history.text()]))
