"""Swaps the agents that a program names for fakes."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from .._agents import registry
from .._driver.spec import AgentSpec
from .._errors import InvalidInput, NotInstalled
from .._options import StrPath
from ._fake.agent import FakeAgent
from ._fake.driver import TRANSPORT
from ._fake.replay import Replay


@contextlib.contextmanager
def override(agents: Mapping[str, FakeAgent | StrPath]) -> Iterator[None]:
    """In this block, on every thread, each id starts its `FakeAgent` or replays its `record=` file.

    An id keeps its own capabilities, so an option that the real agent refuses is still refused. Every other agent
    counts as not installed.
    """
    stand_ins: dict[str, FakeAgent | Replay] = {}
    for name, given in agents.items():
        id = name if name == "acp" else registry.lookup(name).id
        if not isinstance(given, FakeAgent | str | os.PathLike):
            raise InvalidInput(f"{name} can be overridden by a FakeAgent or a recording's path, not by {given!r}.")
        stand_ins[id] = given if isinstance(given, FakeAgent) else Replay(Path(given).absolute(), id)

    def substitute(spec: AgentSpec) -> AgentSpec:
        if stand_in := stand_ins.get(spec.id):
            return stand_in.describe(spec) if isinstance(stand_in, Replay) else stand_in._describe()
        if TRANSPORT in spec.transports:
            return spec
        message = f"{spec.name} is blocked, as is every real agent under `override`. Give {spec.id!r} a FakeAgent."
        raise NotInstalled(message, agent=spec.id)

    registry.substitutes.append(substitute)
    try:
        yield
    finally:
        registry.substitutes.remove(substitute)
