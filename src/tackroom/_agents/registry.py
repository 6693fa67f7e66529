"""From an id to its agent: a built-in one, a plug-in's, or an ACP program named in the user's config."""

import contextlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .._driver.spec import AgentSpec
from .._errors import InvalidInput, suggestion
from .._options import AcpAgent, AgentConfig

#: In the order that "auto" tries them. Each has a folder here that defines `AGENT`.
BUILT_IN = ("claude", "codex", "cursor", "copilot", "gemini", "opencode", "droid", "pi", "goose", "qwen", "kimi")
AUTO = "auto"
ENTRY_POINTS = "tackroom.agents"

#: `tackroom.testing.override` adds a function here. The last one picks the agent that is started in place of each.
substitutes: list[Callable[[AgentSpec], AgentSpec]] = []


def parse(name: str) -> tuple[str, str | None]:
    """The id and the model of `id` or `id:model`."""
    id, _, model = name.strip().partition(":")
    return id.lower() if id.lower() in (AUTO, *BUILT_IN) else id, model or None


def unpack(agent: object) -> tuple[str | AcpAgent, dict[str, Any]]:
    """One agent as a caller names it: its id or program, and the options that come with that."""
    if isinstance(agent, AgentConfig):
        name, options = unpack(agent.id)
        return name, options | dict(agent.options)
    if isinstance(agent, AcpAgent):
        return agent, {}
    if not isinstance(agent, str):
        raise InvalidInput(f'An agent is an id such as "claude", an AgentConfig or an AcpAgent, not {agent!r}.')
    id, model = parse(agent)
    return id, {"model": model} if model else {}


def ids() -> list[str]:
    """Every id that `lookup` knows."""
    from importlib.metadata import entry_points

    from .._config import user_agents

    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names), *user_agents()]))


def drivable() -> list[AgentSpec]:
    """The built-in agents, and then those of the plug-ins that load."""
    from importlib.metadata import entry_points

    specs = []
    for id in dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names)]):
        with contextlib.suppress(InvalidInput):  # `tackroom doctor` says what is wrong with it.
            specs.append(lookup(id))
    return specs


def lookup(agent: str | AcpAgent) -> AgentSpec:
    if isinstance(agent, AcpAgent):
        from .._acp.generic import describe

        own: Callable[[], AgentSpec] | None = getattr(agent, "_describe", None)  # The test kit's fake has one.
        return own() if own else describe(agent)
    if agent.lower() in BUILT_IN:
        spec: AgentSpec = import_module(f"{__package__}.{agent.lower()}").AGENT
        return spec

    from importlib.metadata import entry_points

    from .._config import user_agents

    for entry in entry_points(group=ENTRY_POINTS, name=agent):
        try:
            loaded = entry.load()
        except Exception as error:
            raise InvalidInput(f"The plug-in for {agent!r} does not load: {error!r}. Update or remove it.") from error
        if not isinstance(loaded, AgentSpec):
            raise InvalidInput(f"The plug-in for {agent!r} must point at an AgentSpec, but {entry.value} is none.")
        return loaded
    if command := user_agents().get(agent):
        return lookup(AcpAgent(command, id=agent))
    raise InvalidInput(f"There is no agent called {agent!r}. {suggestion(agent, ids())}")


def to_start(spec: AgentSpec) -> AgentSpec:
    """The agent whose program really runs for `spec`: itself, except in a test that overrides it."""
    return substitutes[-1](spec) if substitutes else spec
