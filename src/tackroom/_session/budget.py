"""What a session has spent, against its `token_budget` and `cost_budget_usd`."""

from .._errors import BudgetExceeded
from .._events import Usage
from .._options import Options


class Budget:
    def __init__(self) -> None:
        self._tokens = 0
        self._cost = 0.0

    def spend(self, usage: Usage) -> None:
        self._tokens, self._cost = self._with(usage)

    def check(self, options: Options, running: Usage | None = None) -> BudgetExceeded | None:
        """A running turn may use the budget up exactly. A new one needs some of it left."""
        tokens, cost = self._with(running or Usage())
        for option, spent, limit, shown in (
            ("token_budget", tokens, options.token_budget, "{:,} tokens"),
            ("cost_budget_usd", cost, options.cost_budget_usd, "${:.4f}"),
        ):
            if limit is not None and (spent > limit or (running is None and spent == limit)):
                return BudgetExceeded(
                    f"The session has used {shown.format(spent)} of {shown.format(limit)}. "
                    f"Resume it with a higher `{option}` to go on."
                )
        return None

    def _with(self, usage: Usage) -> tuple[int, float]:
        return self._tokens + (usage.input_tokens or 0) + (usage.output_tokens or 0), self._cost + (usage.cost_usd or 0)
