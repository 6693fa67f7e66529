"""The check that whatever an agent lacks is refused, and not dropped in silence."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tackroom import Image, Subagent, Turn, Unsupported

from .._steps import Hold, Say
from .trial import Trial, eventually


async def refusals(t: Trial) -> None:
    recipe = t.outside / "recipe.json"
    recipe.write_text("{}")
    options: dict[str, dict[str, Any]] = {
        **{name: {name: "high"} for name in ("model", "effort", "instructions", "resume", "fork")},
        **{name: {name: 1} for name in ("token_budget", "cost_budget_usd")},
        **{name: {"permissions": name.replace("_", "-")} for name in ("deny", "read_only", "edit", "allow", "ask")},
        "endpoint": {},
        "allowed_tools": {"allowed_tools": []},
        "project_config": {"project_config": False},
        "mcp_servers": {"mcp_servers": {"any": {"command": "true"}}},
        "tools": {"tools": [len]},
        "subagents": {"subagents": {"any": Subagent("Any", "Any")}},
        "questions": {"on_question": print},
        "recipe": {"recipe": recipe},
    }
    # None of these calls is awaited, so a refusal here came before any process.
    attempts: dict[str, Callable[[], object]] = {
        **{feature: partial(t.session, **given) for feature, given in options.items()},
        "images": lambda: t.session().stream([Image(b"image")]),
        "output": lambda: t.session().stream("Count.", output=int),
    }
    for feature, attempt in attempts.items():
        if not t.can[feature]:
            try:
                attempt()
            except Unsupported:
                t.expect(feature, True, "")
            else:
                t.expect(feature, False, "it was accepted")
    if not t.can.set_model:
        await t.raises("set_model", Unsupported, t.session().set_model("other"))
    if not t.can.models:
        await t.raises("models", Unsupported, t.session().models())
    if not t.can.steer and t.can.endpoint:

        async def steer(turn: Turn[Any]) -> None:
            await eventually(t.server.holding.is_set)
            await t.raises("steer", Unsupported, turn.steer("Turn left."))
            t.server.release()

        async with t.session() as session:
            await t.turn(session, Hold(), Say("Straight on."), meanwhile=steer)
