"""Adds up what one of our turns has used, which may span several of Claude Code's results."""

from msgspec.structs import astuple, replace

from ..._events import Usage
from . import wire


class Meter:
    """Model calls are counted as they stream. Each result then replaces that count with exact figures and a cost."""

    def __init__(self) -> None:
        #: Whether a model call has been made since the cost was last known.
        self.unpriced = False
        self._settled = Usage.ZERO
        self._calls: dict[str, wire.Tokens] = {}
        self._counted: set[str] = set()
        #: What the session had cost before this turn, and what the turn is known to have cost.
        self._cost_before: float | None = None
        self._cost: float | None = None

    def call(self, id: str, tokens: wire.Tokens | None) -> Usage:
        """Take in more of one model call's figures, and give all that is known of it."""
        pairs = zip(astuple(self._calls.get(id, wire.Tokens())), astuple(tokens or wire.Tokens()), strict=True)
        self._calls[id] = wire.Tokens(*(max(old or 0, new or 0) for old, new in pairs))
        self.unpriced = True
        return _from_api(self._calls[id])

    def price(self, session_cost: float) -> None:
        """Take in what the whole session has cost. The first time is before the turn's prompt."""
        if self._cost_before is None:
            self._cost_before = session_cost - (self._settled.cost_usd or 0)
        self._cost = session_cost - self._cost_before
        self.unpriced = False

    def settle(self, figures: wire.Figures) -> None:
        if (by_model := figures.model_usage_since_last_result) is not None:
            used = sum(map(_from_model, by_model.values()), Usage.ZERO)
        else:
            used = _from_api(figures.usage) if figures.usage else Usage()
        self._settled += replace(used, model_calls=len(self._calls.keys() - self._counted))
        self._counted.update(self._calls)
        self._cost = None

    @property
    def total(self) -> Usage:
        used = sum((_from_api(each) for id, each in self._calls.items() if id not in self._counted), self._settled)
        return used if self._cost is None else replace(used, cost_usd=self._cost)


def _from_api(tokens: wire.Tokens) -> Usage:
    fresh, read, written, output = (each or 0 for each in astuple(tokens))
    return Usage(fresh + read + written, read, written, output, 1)


def _from_model(usage: wire.ModelUsage) -> Usage:
    read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    return Usage(usage.input_tokens + read + written, read, written, usage.output_tokens, 0, usage.cost_usd)
