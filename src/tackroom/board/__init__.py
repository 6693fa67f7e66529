"""A task board on SQLite or PostgreSQL, which enforces its own rules and knows no agent."""

try:
    import sqlalchemy  # noqa: F401
except ImportError as error:
    from .._extras import install_command

    said = f"tackroom.board needs the `board` extra: {install_command('board')}"
    raise ImportError(said, name=error.name) from error

from ._board import Board
from ._error import BoardError, Rule
from ._member import Member
from ._records import (
    COLUMNS,
    PRIORITIES,
    Attachment,
    Attempt,
    Check,
    Column,
    Comment,
    Event,
    Lane,
    LineComment,
    Message,
    Priority,
    Profile,
    Request,
    Review,
    Run,
    Spend,
    Task,
    TranscriptEntry,
    Worker,
)

__all__ = [
    "COLUMNS",
    "PRIORITIES",
    "Attachment",
    "Attempt",
    "Board",
    "BoardError",
    "Check",
    "Column",
    "Comment",
    "Event",
    "Lane",
    "LineComment",
    "Member",
    "Message",
    "Priority",
    "Profile",
    "Request",
    "Review",
    "Rule",
    "Run",
    "Spend",
    "Task",
    "TranscriptEntry",
    "Worker",
]
