"""The agents that a pool is still ending. One may write the last of its conversation as it goes."""

import asyncio

#: The most seconds to wait for one. Its loop may be blocked by the very caller who waits.
PATIENCE = 3.0

#: Their session ids. Any thread may ask.
_leaving: set[str] = set()


def note(session_id: str, closing: asyncio.Task[None]) -> None:
    _leaving.add(session_id)
    closing.add_done_callback(lambda _: _leaving.discard(session_id))


async def gone(session_id: str) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + PATIENCE
    while session_id in _leaving and loop.time() < deadline:
        await asyncio.sleep(0.01)
