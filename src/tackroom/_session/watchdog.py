"""A turn's two time limits, on one timer that events never touch."""

import asyncio
from collections.abc import Callable


class Watchdog:
    """Calls `on_idle` after `idle` seconds without a `touch`, or `on_late` after `total` seconds.

    Neither clock runs while we owe the agent an answer. The idle one also stops while we are not reading.
    """

    def __init__(
        self, idle: float | None, total: float | None, on_idle: Callable[[], None], on_late: Callable[[], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle, self._total = idle, total
        self._on_idle, self._on_late = on_idle, on_late
        self._heard = self._since = self._loop.time()
        self._spent = 0.0
        self._owed = 0
        self._timer: asyncio.TimerHandle | None = None
        self.listening = True
        self._arm()

    @property
    def spent(self) -> float:
        """The seconds that count towards `total`."""
        return self._spent + (0 if self._owed else self._loop.time() - self._since)

    def touch(self) -> None:
        self._heard = self._loop.time()

    def hold(self) -> None:
        self._spent = self.spent
        self._owed += 1
        self._arm()

    def release(self) -> None:
        self._owed -= 1
        self._heard = self._since = self._loop.time()
        self._arm()

    def stop(self) -> None:
        self._idle = self._total = None
        self._on_idle = self._on_late = lambda: None  # Or a cycle would keep the turn's text until it is collected.
        self._arm()

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        waits = [] if self._idle is None else [self._heard + self._idle - self._loop.time()]
        if self._total is not None:
            waits.append(self._total - self.spent)
        self._timer = self._loop.call_later(min(waits), self._check) if waits and not self._owed else None

    def _check(self) -> None:
        if not self.listening:
            self.touch()
        if self._total is not None and self.spent >= self._total:
            self._on_late()
        elif self._idle is not None and self._loop.time() - self._heard >= self._idle:
            self._on_idle()
        else:
            self._arm()
