"""Who should take an issue, and how urgent it is."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import pydantic
from msgspec import Struct

from .._errors import InvalidInput
from .._events import Usage
from .._options import SessionOptions
from .._plans import Priority
from ._bot import Bots, Notify, checked_text, describe_members, quoted, roster
from ._engines import Engine

_INSTRUCTIONS = (
    "You triage issues. Choose the member who is best placed to resolve this one, and its priority: urgent if users "
    "are blocked or data or security is at risk now, high if it hurts many with no good workaround, low if it can "
    "wait indefinitely, and otherwise normal. Give your reasoning in a few sentences. The members are:\n"
)


class Triage(Struct, frozen=True):
    """`assignee` is always one of the members that were given."""

    assignee: str
    priority: Priority
    reasoning: str
    usage: Usage = Usage()


async def triage(
    issue: str,
    members: Mapping[str, str] | Sequence[str],
    *,
    engine: Engine = "auto",
    on_notice: Notify | None = None,
    **options: Unpack[SessionOptions],
) -> Triage:
    """Give an issue's text an assignee and a priority. `members` are names, or names with what each one does."""
    issue, team = checked_text(issue, "issue"), describe_members(members)
    if not team:
        raise InvalidInput("There is nobody to assign it to. Name at least one member.")
    names: Any = Literal[tuple(team)]
    shape: Any = pydantic.create_model("Triage", reasoning=str, assignee=names, priority=Priority)
    async with Bots(options, on_notice) as bots:
        bot = await bots.open(engine)
        answer, usage = await bot.ask(_INSTRUCTIONS + roster(team), quoted("issue", issue), shape)
    return Triage(answer.assignee, answer.priority, bot.with_real_paths(answer.reasoning), usage)
