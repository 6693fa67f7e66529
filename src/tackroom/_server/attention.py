"""All that waits for the person, in chats and on the board, as every screen counts it."""

from msgspec import Struct

from .._events import PermissionRequest
from ..board._glances import needs
from .state import ServerState

#: How many things of each kind a screen knows by name, so that it can tell which are new.
MOST_NAMED = 20


class Attention(Struct):
    """`lines` has one about each thing, by a key that lasts as long as it waits."""

    count: int
    lines: dict[str, str]
    chats: set[str]


def attention(state: ServerState) -> Attention:
    """No line has an agent's words, which a notification would show outside the page."""
    chats, board = state.chats.all_waiting(), needs(state.board, state.member.name, MOST_NAMED)
    lines = {
        key: "A chat asks for permission" if isinstance(asked, PermissionRequest) else "A chat has a question"
        for waiting in chats.values()
        for key, asked in waiting.items()
    }
    count = len(lines) + sum(board.counts.values())
    lines |= {f"request-{each.id}": f"{each.member} asks you something" for each in board.requests}
    lines |= {f"review-{each.id}-{each.commit}": f"#{each.id} waits for your review" for each in board.reviews}
    lines |= {f"stuck-{each.id}-{each.attempt}": f"#{each.id} is stuck" for each in board.stuck}
    lines |= {f"message-{each.id}": f"{each.sender} wrote to you" for each in board.unread}
    return Attention(count, lines, set(chats))
