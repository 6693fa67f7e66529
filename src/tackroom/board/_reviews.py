"""A review in words, as its task's owner gets it."""

from collections.abc import Sequence

from ._records import LineComment

_LONGEST_QUOTE = 300


def in_full(text: str, comments: Sequence[LineComment]) -> str:
    """The review's own text, and then each comment under the line that it is about."""
    return "\n\n".join(filter(None, [text, *map(_with_its_line, comments)]))


def _with_its_line(comment: LineComment) -> str:
    where = f"{comment.path}, {'removed ' if comment.removed else ''}line {comment.line}:"
    quote = comment.code.strip()[:_LONGEST_QUOTE]
    return "\n".join([where, *([f"> {quote}", ""] if quote else []), comment.text])
