"""The conformance suite: what an agent claims, tried on its real program with only the model scripted.

An agent takes up to five seconds to start, so each check proves as much as it can in one session.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from tackroom import Capabilities

from .._isolation import Isolation
from .._model_server import ModelServer
from . import (
    at_home,
    control,
    conversation,
    handing_over,
    mishaps,
    oracle,
    permissions,
    refusals,
    sandbox,
    skills,
    working,
)
from .trial import Finding, Trial

__all__ = ["CHECKS", "Check", "Finding"]

#: Seconds for one check, on a machine that may be busy.
TIME_LIMIT = 300


@dataclass(frozen=True)
class Check:
    """`proves` lists capabilities and other promises. The check applies to an agent that has any of `needs`."""

    steps: Callable[[Trial], Awaitable[None]]
    proves: Sequence[str]
    needs: Sequence[str] = ()

    @property
    def name(self) -> str:
        return self.steps.__name__

    def applies(self, can: Capabilities) -> bool:
        scriptable = can.endpoint or not self.proves
        return bool(scriptable and (not self.needs or any(can[feature] for feature in self.needs)))

    async def run(self, agent: str, transport: str | None, folders: Isolation) -> list[Finding]:
        """Call it inside a fresh `isolation`."""
        with ModelServer() as server:
            trial = Trial(agent, transport, server, folders.home.parent)
            ending = "the check ended without showing it"
            try:
                async with asyncio.timeout(TIME_LIMIT):
                    await self.steps(trial)
            except Exception as error:
                ending = f"the check {self.name!r} stopped early"
                trial.expect("no errors", False, f"in {self.name!r}, {type(error).__name__}: {error}")
        seen = {finding.claim for finding in trial.findings}
        for claim in self.proves:
            if claim not in seen and trial.can.get(claim, True):
                trial.expect(claim, False, ending)
        left = await asyncio.to_thread(folders.leftovers) or [path.name for path in folders.tmp.iterdir()]
        trial.expect("nothing left behind", not left, f"it left {left}")
        return list(dict.fromkeys(trial.findings))


CHECKS = [
    Check(
        conversation.conversation,
        [
            *("endpoint", "streaming", "thinking", "usage", "instructions", "effort", "tools", "images", "output"),
            *("text", "history", "reads in cwd", "files in a prompt", "literal prompts"),
        ],
    ),
    Check(conversation.continuing, ["resume", "fork"], needs=["resume", "fork"]),
    Check(conversation.models, ["model", "models", "set_model"], needs=["model", "models", "set_model"]),
    Check(conversation.recipe, ["recipe"], needs=["recipe"]),
    Check(working.working, ["allow", "mcp_servers", "subagents", "plan", "questions"]),
    Check(permissions.deny, ["deny"], needs=["deny"]),
    Check(permissions.read_only, ["read_only"], needs=["read_only"]),
    Check(permissions.edit, ["edit"], needs=["edit"]),
    Check(permissions.ask, ["ask"], needs=["ask"]),
    Check(permissions.rules, ["ask"], needs=["ask"]),
    Check(permissions.allowed_tools, ["allowed_tools"], needs=["allowed_tools"]),
    Check(permissions.project_config, ["project_config"], needs=["project_config"]),
    Check(sandbox.sandbox, ["sandbox"], needs=["sandbox"]),
    Check(sandbox.sandbox_over_allow, ["sandbox"], needs=["sandbox"]),
    Check(control.interrupting, ["cancel", "steer"]),
    Check(control.failing, ["a refused key", "token_budget", "cost_budget_usd"]),
    Check(control.rate_limit, ["a rate limit"]),
    Check(mishaps.mishaps, mishaps.CLAIMS),
    Check(at_home.at_home, at_home.CLAIMS),
    Check(oracle.as_by_hand, [oracle.CLAIM]),
    Check(skills.skills_and_limits, skills.CLAIMS),
    Check(handing_over.until_and_undo, handing_over.CLAIMS),
    Check(refusals.refusals, []),
]
