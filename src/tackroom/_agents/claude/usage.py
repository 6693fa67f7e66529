"""Adds up what one of our turns has used, which may span several of Claude Code's results."""

from msgspec.structs import replace

from ..._driver.driver import Json
from ..._events import Usage

_NOTHING = Usage(0, 0, 0, 0, 0, 0.0)


class Meter:
    """Model calls are counted as they stream. Each result then replaces that count with exact figures and a cost."""

    def __init__(self) -> None:
        self._settled = _NOTHING
        self._calls: dict[str, Json] = {}
        self._counted: set[str] = set()

    def call(self, id: str, usage: Json) -> Usage:
        """Take in more of one model call's figures, and give all that is known of it."""
        known = self._calls.setdefault(id, {})
        known.update({key: max(value, known.get(key, 0)) for key, value in usage.items() if type(value) is int})
        return _from_api(known)

    def settle(self, result: Json) -> None:
        # `usage` leaves out subagents, and `total_cost_usd` covers the whole session, also across a resume.
        if (by_model := result.get("model_usage_since_last_result")) is not None:
            used = sum(map(_from_model, by_model.values()), _NOTHING)
        else:
            used = _from_api(result["usage"]) if "usage" in result else Usage()
        self._settled += replace(used, model_calls=len(self._calls.keys() - self._counted))
        self._counted.update(self._calls)

    @property
    def total(self) -> Usage:
        return sum((_from_api(usage) for id, usage in self._calls.items() if id not in self._counted), self._settled)


def _from_api(usage: Json) -> Usage:
    read, written = usage.get("cache_read_input_tokens", 0), usage.get("cache_creation_input_tokens", 0)
    return Usage(usage.get("input_tokens", 0) + read + written, read, written, usage.get("output_tokens", 0), 1)


def _from_model(usage: Json) -> Usage:
    read, written = usage["cacheReadInputTokens"], usage["cacheCreationInputTokens"]
    return Usage(usage["inputTokens"] + read + written, read, written, usage["outputTokens"], 0, usage.get("costUSD"))
