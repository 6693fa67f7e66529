"""From bytes to lines, and from a damaged line to JSON. No I/O."""

import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import msgspec

from .._errors import ProtocolError

MAX_LINE = 128 * 2**20
#: A limit of our own, since how deep a decoder gets depends on the version of Python and on its stack.
MAX_DEPTH = 500

_TOO_DEEP = f"The agent sent JSON nested past the limit of {MAX_DEPTH} levels."
# Few lines need these patterns, so they are compiled on first use.
_STRINGS = rb'(?s)"(?:[^"\\]++|\\.)*+"?'
_STEPS = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _STEPS)
_ESCAPE = rb"\x1b\][^\x07\x1b]*+(?:\x07|\x1b\\)|\x1b\[[0-?]*+[ -/]*+[@-~]"
_LEADING_ESCAPES = rb"(?:%s|\xef\xbb\xbf|\s)*+" % _ESCAPE
_TRAILING_ESCAPES = rb"(?:%s|\s)*+" % _ESCAPE
# An escaped backslash and a whole pair are matched only so that they are passed over.
_SURROGATES = r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)"


class Lines:
    """Splits a stream at LF alone, since U+2028 may stand in a JSON string. It takes linear time."""

    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit = limit
        self._start = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        lines = data.split(b"\n")
        start = self._start
        if len(start) + len(lines[0]) > self._limit:
            start.clear()
            raise ProtocolError(f"The agent sent a line over the limit of {self._limit // 2**20} MiB.")
        rest = lines.pop()
        if lines and start:
            start += lines[0]
            lines[0] = bytes(start)
            start.clear()
        start += rest
        return lines

    def unfinished(self) -> bytes:
        """What came after the last newline."""
        return bytes(self._start)


def within_depth(lines: list[bytes]) -> Iterable[bytes]:
    """The same lines, with a `ProtocolError` in the place of one that is nested too deeply."""
    return map(_check_depth, lines) if max(map(len, lines), default=0) > MAX_DEPTH else lines


def _check_depth(line: bytes) -> bytes:
    if len(line) > MAX_DEPTH and line.count(b"[") + line.count(b"{") > MAX_DEPTH:
        brackets = re.sub(_STRINGS, b"", line).translate(None, _NOT_BRACKETS)
        if any(map(MAX_DEPTH.__lt__, accumulate(map(_STEPS.__getitem__, brackets)))):
            raise ProtocolError(_TOO_DEEP)
    return line


def decode(line: bytes) -> Any:
    """The JSON on a line, or `None`. Terminal escapes around it are dropped, and broken characters replaced."""
    try:
        try:
            return msgspec.json.decode(line)
        except ValueError:
            return msgspec.json.decode(_repair(line))
    except ValueError:
        return None
    except RecursionError:
        raise ProtocolError(_TOO_DEEP) from None


def _repair(line: bytes) -> str:
    start = re.match(_LEADING_ESCAPES, line).end()  # type: ignore[union-attr]
    end = line.find(b"\x1b", start)  # JSON never holds a bare ESC.
    if end < 0 or not re.compile(_TRAILING_ESCAPES).fullmatch(line, end):
        end = len(line)
    text = line[start:end].decode(errors="replace")
    return re.sub(_SURROGATES, lambda match: "\ufffd" if match[1] else match[0], text)
