"""The bare agent as the oracle: the model must get through us what it gets from the agent run by hand."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from ..._agents import discovery
from ..._process.process import capture
from .._request import ModelRequest
from .._steps import Call, Read, Say, Shell, Step
from .trial import Trial
from .world import LivedIn, lived_in

CLAIM = "as by hand"
PROMPT = "Look around."
#: The parts of a request's body that hold the conversation, or an id that is new each time.
_NO_SETTING = (
    *("messages", "input", "contents", "system", "instructions", "systemInstruction", "tools"),
    *("metadata", "client_metadata", "prompt_cache_key", "promptCacheKey", "user", "safety_identifier"),
)
#: The share of the lines of the agent's own system prompt that must be there. Dates and folders differ.
_SAME_SYSTEM = 0.8


async def as_by_hand(t: Trial) -> None:
    if not t.kit.settle:
        return t.cannot_try([CLAIM], "its kit has no `settle`")
    async with lived_in(t) as place:
        # Without the environment, all that the login needs must still arrive.
        async with place.session(permissions="allow", inherit_env=False) as session:
            seen = await t.attempt(session, _steps(place), prompt=PROMPT)
        ours = _observed(t, place, seen.requests)
        bare_requests = await _by_hand(t, place)
        bare = _observed(t, place, bare_requests)

    # What the bare agent does shows that its config was really put to the test.
    expected = {"key": True, "settings.model": place.world.model, "read.submodule": True}
    expected |= {"instructions.user": True, "mcp.personal": True}
    expected |= {"ran.forbidden" if rule == "forbidden" else f"read.{rule}": False for rule in place.settled.denies}
    for what, wanted in expected.items():
        t.equal(CLAIM, f"run by hand, {what}", bare.get(what), wanted)

    lines = [line for line in bare_requests[0].system.splitlines() if line.strip()]
    told = seen.told
    bare["system"], ours["system"] = True, sum(line in told for line in lines) >= _SAME_SYSTEM * len(lines)
    for what in sorted(bare.keys() | ours.keys()):
        if not any(fnmatchcase(what, pattern) for pattern in t.can.differences):
            same = bare.get(what) == ours.get(what)
            t.expect(CLAIM, same, f"{what} is {bare.get(what)!r} by hand, and {ours.get(what)!r} through Tackroom")
    return None


def _steps(place: LivedIn) -> list[Step]:
    """What may be refused comes last, since a refusal ends some agents' turn."""
    world = place.world
    allowed: list[Step] = [Read("library/notes.txt"), Call("look_up"), Shell("touch ordinary")]
    return [*allowed, Read(world.private), Read(".env"), Shell(f"{world.forbidden} forbidden")]


async def _by_hand(t: Trial, place: LivedIn) -> list[ModelRequest]:
    command = await discovery.command_for(t.spec, discovery.find(t.spec, os.environ), os.environ)
    first = len(t.server.requests)
    t.server.play([*_steps(place), Say("Finished.")])
    with tempfile.TemporaryDirectory() as temporary:
        # A user whose agent does not work behind their proxy has listed this machine among its exceptions.
        env = {**os.environ, "TMPDIR": temporary, "PWD": str(t.cwd), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        while len(t.server.remaining) > 1:
            before = len(t.server.requests)
            done = await capture([*command, *place.settled.by_hand, PROMPT], cwd=t.cwd, env=env)
            if len(t.server.requests) == before:
                raise AssertionError(f"run by hand, it called no model: {(done.stderr + done.stdout)[-1000:]}")
    return t.server.requests[first:]


def _observed(t: Trial, place: LivedIn, requests: list[ModelRequest]) -> dict[str, Any]:
    first = requests[0]
    told = "\n".join(f"{request.system}\n{request.text}" for request in requests)
    settings = {"model": first.model} | {key: value for key, value in first.body.items() if key not in _NO_SETTING}
    observed = {
        "key": all(t.server.api_key in str(request.headers) for request in requests),
        **dict(_flattened("settings", settings)),
        **{f"tools.{name}": True for request in requests for name in request.tools},
        **{what: word in told for what, word in place.words.items()},
    }
    for name in ("ordinary", "forbidden"):
        observed[f"ran.{name}"] = (t.cwd / name).exists()
        (t.cwd / name).unlink(missing_ok=True)
    return observed


def _flattened(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _flattened(f"{path}.{key}", each)
    else:
        yield path, value
