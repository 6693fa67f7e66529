"""How a test steers a script while other threads play it. The model server and the fake agent share this."""

import threading
from collections.abc import Iterable

from ._request import ModelRequest
from ._script import Choose, Script
from ._steps import Step


class Scripted:
    """What a `ModelServer` and a `FakeAgent` share: a script to play, and the requests that it answered."""

    #: The requests that the script answered, oldest first.
    requests: list[ModelRequest]
    #: Set while a reply waits at a `Hold` or a `Stall`.
    holding: threading.Event

    def _load(self, script: Iterable[Step | Choose] | Choose) -> None:
        self.requests = []
        self.holding = threading.Event()
        self._lock = threading.RLock()
        self._held = 0
        self.play(script)

    @property
    def remaining(self) -> list[Step | Choose]:
        """The steps that have not been played."""
        with self._lock:
            return self._script.remaining

    def add(self, *steps: Step | Choose) -> None:
        """Append steps to the script."""
        with self._lock:
            self._script.add(steps)

    def play(self, script: Iterable[Step | Choose] | Choose) -> None:
        """Drop whatever is left of the script, and play this one."""
        with self._lock:
            self._script = Script(script)
            self._releases = threading.Semaphore(0)

    def release(self) -> None:
        """Let one reply past its `Hold`, now or when it gets there."""
        self._releases.release()
