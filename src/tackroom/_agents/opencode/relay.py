"""Keeps what OpenCode's event stream says about a reply in step with that reply's text, which comes over ACP."""

from collections import deque
from collections.abc import Callable


class Relay:
    """Each delta of the event stream becomes one chunk of ACP, some time later."""

    def __init__(self) -> None:
        self.deltas = self._chunks = 0
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()

    def then(self, action: Callable[[], None]) -> None:
        """Do this once the text so far has been passed on, and before any more is."""
        self._waiting.append((self.deltas, action))
        self._catch_up()

    def chunk(self) -> None:
        self._chunks += 1
        if self._waiting:
            self._catch_up()

    def _catch_up(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._chunks:
            self._waiting.popleft()[1]()
