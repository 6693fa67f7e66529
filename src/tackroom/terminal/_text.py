"""Makes text from an agent, a file or a stranger safe to print."""

import re

_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# Controls other than tab and newline, the overrides that reorder text, and halves of surrogate pairs.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text without its escape sequences and control characters."""
    return _CONTROL.sub("", _SEQUENCE.sub("", text))


def spelled_out(text: str) -> str:
    """The text with each control character written as an escape, for someone who must see all that they approve."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """The text, printable and on one line."""
    return " ".join(printable(text).split())
