"""Adds tools and instructions to a session that exists already, for a framework that brings its own."""

from collections.abc import Sequence

from msgspec.structs import replace

from .._tools.tool import Tool
from .choice import Auto, Choice
from .conversation import Conversation


async def lend(
    conversation: Conversation, tools: Sequence[Tool], *, instead_of: Sequence[Tool] = (), instructions: str = ""
) -> None:
    """Agents fix their tools at start, so one that is running is ended, and resumed at the next turn.

    `instructions` only reach an agent that has not been started.
    """

    def extended(choice: Choice) -> Choice:
        own = [each for each in choice.options.tools if not any(each is lent for lent in instead_of)]
        joined = "\n\n".join(filter(None, [choice.options.instructions, instructions]))
        return replace(choice, options=replace(choice.options, tools=(*own, *tools), instructions=joined or None))

    async with conversation.lock:
        for link in conversation.chain:
            for feature, wanted in (("tools", tools), ("instructions", instructions)):
                if wanted:
                    link.require(feature)
        chain: list[Choice | Auto] = [
            Auto([extended(each) for each in link.candidates]) if isinstance(link, Auto) else extended(link)
            for link in conversation.chain
        ]
        if connection := conversation.connection:
            await connection.retool(extended(connection.choice))
        conversation.chain[:] = chain
