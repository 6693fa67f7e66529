"""What a board accepts. Everything that a caller supplies passes through here before it reaches a database."""

import re
from collections.abc import Iterable
from typing import TypeVar

from ._error import BoardError
from ._records import LineComment

MAX_TITLE = 200
MAX_TEXT = 100_000
MAX_NAME = 64
MAX_LABELS = 50
MAX_DEPENDENCIES = 500
MAX_LINE_COMMENTS = 500
MAX_ATTACHMENT = 10 * 1024 * 1024
MAX_RECORDED = 1_000_000  # a diff or a check's output, which is shortened rather than refused
MAX_INTEGER = 2**31 - 1

# PostgreSQL cannot store NUL, and neither database can store half of a surrogate pair.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NOT_IN_A_LINE = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029]")

_Choice = TypeVar("_Choice", bound=str)


def text(what: str, value: str, limit: int = MAX_TEXT, *, required: bool = False) -> str:
    if not isinstance(value, str):
        raise BoardError("invalid", f"The {what} must be text, not {type(value).__name__}")
    if len(value) > limit:
        raise BoardError("limit", f"The {what} has {len(value):,} characters, and the limit is {limit:,}")
    if found := _UNSTORABLE.search(value):
        raise BoardError("invalid", f"The {what} holds U+{ord(found[0]):04X}, which is not text")
    if required and not value.strip():
        raise BoardError("invalid", f"The {what} is empty")
    return value


def line(what: str, value: str, limit: int) -> str:
    value = text(what, value.strip() if isinstance(value, str) else value, limit, required=True)
    if _NOT_IN_A_LINE.search(value):
        raise BoardError("invalid", f"The {what} must be one line, with no control characters")
    return value


def title(value: str) -> str:
    return line("title", value, MAX_TITLE)


def name(value: str) -> str:
    return line("member's name", value, MAX_NAME)


def label(value: str) -> str:
    return line("label", value, MAX_NAME)


def labels(values: Iterable[str]) -> list[str]:
    if isinstance(values, str):
        raise BoardError("invalid", f"Labels must be a list, such as [{values!r}]")
    unique = sorted({label(value) for value in values})
    if len(unique) > MAX_LABELS:
        raise BoardError("limit", f"A task can have {MAX_LABELS} labels, not {len(unique)}")
    return unique


def line_comments(values: Iterable[LineComment]) -> tuple[LineComment, ...]:
    comments = tuple(values)
    if len(comments) > MAX_LINE_COMMENTS:
        raise BoardError("limit", f"A review can comment on {MAX_LINE_COMMENTS} lines, not {len(comments)}")
    for comment in comments:
        if not isinstance(comment, LineComment) or not isinstance(comment.line, int) or comment.line < 1:
            raise BoardError("invalid", "A comment on a line is a LineComment, whose lines count from 1")
        text("path of a comment's file", comment.path, 4096, required=True)
        text(f"comment on {comment.path}:{comment.line}", comment.text, required=True)
        text("quoted line", comment.code)
    return comments


def attachment(content: bytes) -> bytes:
    if len(content) > MAX_ATTACHMENT:
        raise BoardError("limit", f"An attachment can be {MAX_ATTACHMENT // 2**20} MiB, and this one is larger")
    return content


def choice(what: str, value: str, choices: tuple[_Choice, ...]) -> _Choice:
    for known in choices:
        if known == value:
            return known
    raise BoardError("invalid", f"{value!r} is not a {what}: use one of {', '.join(choices)}")


def identifier(what: str, value: int) -> int:
    """An id that the database could hold. Any other names nothing, and would be an error there."""
    if not isinstance(value, int) or not 0 < value <= MAX_INTEGER:
        raise BoardError("not_found", f"There is no {what} {value!r}")
    return value


def count(what: str, value: int) -> int:
    if value < 0:
        raise BoardError("invalid", f"`{what}` cannot be negative")
    return min(value, MAX_INTEGER)


def recorded(value: str, limit: int = MAX_RECORDED) -> str:
    """A program's output, made storable: refusing it would lose the record of what happened."""
    if len(value) > limit:
        kept = limit // 2 - 40
        value = f"{value[:kept]}\n[{len(value) - 2 * kept:,} characters left out]\n{value[-kept:]}"
    return _UNSTORABLE.sub("\ufffd", value)
