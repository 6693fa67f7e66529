"""Gives a stored conversation an agent again, even where the agent's own session is gone or never began."""

from collections.abc import Awaitable, Callable

from .._errors import SessionNotFound, Unsupported
from .._events import Notice
from .._options import Image
from .._session.session import Session
from .._transcript import briefing
from .store import Conversation, Store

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
    told = _briefing(store, conversation.id)
    session = await open(None)
    conversation.session_id = None
    return session, told


def briefed(briefing: list[str], prompt: list[str | Image]) -> list[str | Image]:
    """An empty prompt stays empty, and so is refused."""
    return [*briefing, *prompt] if any(isinstance(part, Image) or part.strip() for part in prompt) else prompt


def _briefing(store: Store, id: str) -> list[str]:
    """A prompt that nothing came of is left out: the user has seen it fail."""
    return list(filter(None, [briefing(store.entries(id)).text()]))
