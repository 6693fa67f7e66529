"""How urgent an issue is, which labels fit it, and who should take it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Unpack

import pydantic
from msgspec import Struct

from .._events import Usage
from .._options import SessionOptions
from .._plans import Priority
from ._bot import Bots, Notify, checked_text, describe_members, quoted, roster
from ._engines import Engine

#: The most labels of one issue, and the most characters that GitHub allows in one.
MOST_LABELS = 5
LONGEST_LABEL = 50

_INSTRUCTIONS = (
    "You triage issues. Choose this one's priority: urgent if users are blocked or data or security is at risk now, "
    "high if it hurts many with no good workaround, low if it can wait indefinitely, and otherwise normal. Give your "
    f"reasoning in a few sentences. Suggest up to {MOST_LABELS} labels, the most fitting first."
)
_ANY_LABELS = "A label is a word or two for the issue's kind or area, such as bug, enhancement or documentation."


class Triage(Struct, frozen=True):
    """`assignee` is one of the members, or `None` if none were given. `labels` are among those given, if any were."""

    assignee: str | None
    priority: Priority
    reasoning: str
    usage: Usage = Usage()
    labels: list[str] = []


async def triage(
    issue: str,
    members: Mapping[str, str] | Sequence[str] = (),
    *,
    labels: Mapping[str, str] | Sequence[str] = (),
    engine: Engine = "auto",
    on_notice: Notify | None = None,
    **options: Unpack[SessionOptions],
) -> Triage:
    """Give an issue's text a priority, labels and an assignee. `members` and `labels` are names, or names explained."""
    issue, team, offered = checked_text(issue, "issue"), describe_members(members), describe_members(labels, "labels")
    label: Any = Literal[tuple(offered)] if offered else Annotated[str, pydantic.AfterValidator(_plain)]
    fields: dict[str, Any] = {"reasoning": str, "priority": Priority, "labels": (list[label], [])}
    told = [_INSTRUCTIONS, f"The labels are:\n{roster(offered)}" if offered else _ANY_LABELS]
    if team:
        fields["assignee"] = Literal[tuple(team)]
        told.append(f"Choose the member who is best placed to resolve it. The members are:\n{roster(team)}")
    shape: Any = pydantic.create_model("Triage", **fields)
    async with Bots(options, on_notice) as bots:
        bot = await bots.open(engine)
        answer, usage = await bot.ask("\n\n".join(told), quoted("issue", issue), shape)
    chosen = list(dict.fromkeys(answer.labels))[:MOST_LABELS]
    assignee = answer.assignee if team else None
    return Triage(assignee, answer.priority, bot.with_real_paths(answer.reasoning), usage, chosen)


def _plain(label: str) -> str:
    """A comma would make two of it in `gh issue edit --add-label`."""
    label = " ".join(label.lower().split())
    if not (0 < len(label) <= LONGEST_LABEL and label.isprintable() and label[0].isalnum()) or "," in label:
        raise ValueError(f"a label starts with a letter, and has up to {LONGEST_LABEL} characters and no comma")
    return label
