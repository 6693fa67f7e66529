"""Stream an answer from an agent or from an API: python any_engine.py anthropic:claude-sonnet-4-6"""

import asyncio
import sys

from pydantic_ai import Agent

from tackroom.llm import model


async def main(engine: str = "claude") -> None:
    async with Agent(model(engine)).run_stream("What does a tack room hold?") as answer:
        async for text in answer.stream_text(delta=True):
            print(text, end="", flush=True)
    print()


asyncio.run(main(*sys.argv[1:]))
