"""The limits of a ChatGPT plan, as quotas."""

from datetime import UTC, datetime

from ..._driver.sink import Sink
from ..._events import Quota
from . import wire

#: The limit that covers every model. Any other is one model's own.
_OF_THE_PLAN = (None, "codex")


class Quotas:
    """An update leaves out what it does not know, so the last word on the account's credits stands."""

    def __init__(self) -> None:
        #: When the limit of the last update ends, if that is spent.
        self.spent_until: datetime | None = None
        self._has_credits = False

    def update(self, limits: wire.RateLimits, turn: Sink) -> None:
        if limits.credits:
            self._has_credits = limits.credits.has_credits or limits.credits.unlimited
        of_the_plan = limits.limit_id in _OF_THE_PLAN
        whose = "" if of_the_plan else f" {limits.limit_name or limits.limit_id}"
        ends = []
        for rank, window in (("primary", limits.primary), ("secondary", limits.secondary)):
            if window:
                reset_at = datetime.fromtimestamp(window.resets_at, UTC) if window.resets_at else None
                quota = Quota(
                    (_length(window.window_duration_mins) or rank) + whose, window.used_percent / 100, reset_at
                )
                turn.quota(quota, binding=of_the_plan and not self._has_credits)
                ends += [reset_at] if reset_at and window.used_percent >= 100 else []
        self.spent_until = max(ends, default=None)


def _length(minutes: int | None) -> str | None:
    """A window can be a minute short of its name, as 299 is of five hours."""
    for unit, size in (("d", 1440), ("h", 60)):
        if minutes and (minutes + 1) % size <= 1:
            return f"{(minutes + 1) // size}{unit}"
    return f"{minutes}m" if minutes else None
