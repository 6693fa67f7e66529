"""The limits of a Claude plan, as quotas."""

from datetime import UTC, datetime

from ..._driver.sink import Sink
from ..._events import Quota
from . import wire

#: These two cover every model. The others are one model's own, or paid for apart.
_OF_THE_PLAN = {"five_hour": "5h", "seven_day": "7d"}


def report(limit: wire.Limit, turn: Sink) -> None:
    """A full window refuses nothing while the account has extra usage to go on with."""
    windows = dict(limit.unified_windows or {})
    if limit.rate_limit_type and limit.rate_limit_type not in windows:
        windows[limit.rate_limit_type] = wire.Window(limit.utilization, limit.resets_at)
    spare = limit.is_using_overage or limit.overage_status in ("allowed", "allowed_warning")
    for name, window in windows.items():
        used = 1.0 if limit.status == "rejected" and name == limit.rate_limit_type else window.utilization
        if used is not None:
            label = _OF_THE_PLAN.get(name) or name.replace("seven_day", "7d").replace("_", " ")
            turn.quota(Quota(label, used, moment(window.resets_at)), binding=name in _OF_THE_PLAN and not spare)


def moment(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
