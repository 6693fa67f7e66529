"""From the caller's `agent` and options to the agents that can honour them, before any process starts."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .._agents import registry
from .._capabilities import Capabilities
from .._driver.spec import AgentSpec, Transport
from .._errors import InvalidInput, NotAuthenticated, NotInstalled, TackroomError, Unsupported
from .._options import AcpAgent, AgentChoice, AgentConfig, Options
from .._permissions import split_rule, unwrap
from .checking import check_options

AUTO = "auto"
#: A private option that maps ids to options. The command gives "auto" the config file's `[agents.ID]` tables with it.
BY_AGENT = "_by_agent"
#: The options that need the feature of the same name whenever they are set.
_NEEDS_FEATURE = (
    *("model", "effort", "instructions", "endpoint", "tools", "mcp_servers", "subagents", "resume", "fork"),
    *("token_budget", "cost_budget_usd", "recipe"),
)


class Choice(Struct, frozen=True):
    spec: AgentSpec
    capabilities: Capabilities
    options: Options

    def require(self, feature: str) -> None:
        if not (capability := self.capabilities[feature]):
            raise _unsupported(self.spec, {feature: capability.note})


class Auto(Struct, frozen=True):
    """The agents that can honour the options. Which of them is ready takes a process to find out."""

    candidates: list[Choice]

    @property
    def options(self) -> Options:
        return self.candidates[0].options

    def require(self, feature: str) -> None:
        if not (able := [choice for choice in self.candidates if choice.capabilities[feature]]):
            self.candidates[0].require(feature)
        self.candidates[:] = able

    async def pick(self) -> Choice:
        from .._agents import status

        found = [choice for choice in self.candidates if status.installed(choice.spec, choice.options)]
        if len(found) == 1 or (found and found[0].options.endpoint):
            return found[0]  # There is no choice to make, or no login to need, so a probe would only cost time.
        installed: list[tuple[Choice, status.Login]] = []
        for choice in found:
            try:
                state = await status.login(choice.spec, choice.options)
            except NotInstalled:
                continue
            if state == "ready":
                return choice
            installed.append((choice, state))
        for choice, state in installed:
            if state == "unknown":
                return choice
        if installed:
            fixes = " or ".join(f"`{choice.spec.login}`" for choice, _ in installed)
            raise NotAuthenticated(f"No installed agent is logged in. Run {fixes}.")
        ids = ", ".join(choice.spec.id for choice in self.candidates)
        raise NotInstalled(f"None of these agents is installed: {ids}. `tackroom doctor` shows how to get each.")


def capabilities(agent: str | AgentConfig | AcpAgent, *, transport: str | None = None) -> Capabilities:
    """What the agent can do, on its default transport or the one named. It starts no process."""
    name, options = _split(agent)
    return _transport(registry.lookup(name), transport or options.get("transport")).capabilities


def choose(agent: AgentChoice, given: Mapping[str, Any]) -> list[Choice | Auto]:
    """The failover chain, which is usually one agent long."""
    links = [_split(each) for each in (agent if isinstance(agent, list | tuple) else [agent])]
    if not links:
        raise InvalidInput("The list of agents is empty. Name at least one.")
    shared = dict(given)
    continued = {key: shared.pop(key) for key in ("resume", "fork") if shared.get(key) is not None}
    if continued:
        links = _owner_first(links, continued)
    return [_choose(name, shared | own) for name, own in links]


def _split(agent: object) -> tuple[str | AcpAgent, dict[str, Any]]:
    if isinstance(agent, AgentConfig):
        name, options = _split(agent.id)
        return name, options | dict(agent.options)
    if isinstance(agent, AcpAgent):
        return agent, {}
    if not isinstance(agent, str):
        raise InvalidInput(f'An agent is an id such as "claude", an AgentConfig or an AcpAgent, not {agent!r}.')
    id, _, model = agent.strip().partition(":")
    return id.lower() if id.lower() in (AUTO, *registry.BUILT_IN) else id, {"model": model} if model else {}


def _owner_first(
    links: list[tuple[str | AcpAgent, dict[str, Any]]], continued: dict[str, Any]
) -> list[tuple[str | AcpAgent, dict[str, Any]]]:
    """Only the agent that made a session can continue it, so that one goes first."""
    owner, colon, _ = str(next(iter(continued.values()))).partition(":")
    ids = [name.id if isinstance(name, AcpAgent) else name for name, _ in links]
    first = ids.index(owner) if colon and owner in ids else 0
    name, own = links[first]
    if name == AUTO:
        if not colon:
            raise InvalidInput(f"The session id {owner!r} does not say which agent made it. Name the agent.")
        name = owner
    return [(name, continued | own), *links[:first], *links[first + 1 :]]


def _choose(name: str | AcpAgent, given: dict[str, Any]) -> Choice | Auto:
    by_agent = given.pop(BY_AGENT, {})
    options = check_options(given | by_agent.get(name, {}))
    if name != AUTO:
        return _fit(registry.lookup(name), options)
    if options.binary:
        raise InvalidInput('`binary` is one agent\'s program. Name that agent in place of "auto".')
    candidates, refused = [], set()
    for spec in registry.drivable():
        try:
            own = check_options(given | by_agent[spec.id]) if spec.id in by_agent else options
            candidates.append(_fit(spec, own))
        except Unsupported as error:
            refused.update(error.options)
    if not candidates:
        names = sorted(refused)
        raise Unsupported(f"No agent can honour all of: {', '.join(names)}. Leave some out.", options=names)
    return Auto(candidates)


def _transport(spec: AgentSpec, name: str | None) -> Transport:
    if name is not None and name not in spec.transports:
        raise _unsupported(spec, {"transport": f"it has {' and '.join(map(repr, spec.transports))}"})
    return spec.transports[name or next(iter(spec.transports))]


def _fit(spec: AgentSpec, options: Options) -> Choice:
    transport = _transport(spec, options.transport)
    options = replace(options, resume=_own_id(spec, options.resume), fork=_own_id(spec, options.fork))
    refused = _refusals(transport.capabilities, options)
    if transport.refuses:
        refused = {**transport.refuses(options), **refused}
    if refused:
        raise _unsupported(spec, refused)
    return Choice(spec, transport.capabilities, options)


def _own_id(spec: AgentSpec, session_id: str | None) -> str | None:
    if session_id is None:
        return None
    owner, colon, own = session_id.partition(":")
    if not colon or (owner != spec.id and owner not in registry.BUILT_IN):
        return session_id
    if owner != spec.id:
        raise InvalidInput(f"The session {session_id} belongs to {owner}, so {spec.name} cannot continue it.")
    if not own or own.startswith("-"):
        raise InvalidInput(f"{session_id!r} is not a session id. Pass a result's `session_id`.")
    return own


def _refusals(can: Capabilities, options: Options) -> dict[str, str]:
    needs = {name: name for name in _NEEDS_FEATURE if getattr(options, name)}
    layers, otherwise = unwrap(options.permissions)
    if options.allowed_tools is not None:
        needs["allowed_tools"] = "allowed_tools"
    if options.project_config is False:
        needs["project_config"] = "project_config"
    if options.on_question:
        needs["on_question"] = "questions"
    needs["permissions"] = "ask" if callable(otherwise) or (layers and not can.ask) else otherwise.replace("-", "_")
    refused = {option: can[feature].note for option, feature in needs.items() if not can[feature]}
    if refused.get("permissions") == "":  # The option's name alone would not say which of its values is the trouble.
        refused["permissions"] = f"it has no {needs['permissions'].replace('_', '-')!r} policy"

    for rule in (rule for layer in layers for rule in layer.deny):
        kind, _ = split_rule(rule)
        if unasked := can.unasked.get(kind) or (kind == "read" and can.unasked.get("search")):
            refused.setdefault("permissions", f"the deny rule {rule!r} would not hold; unasked: {unasked}")
    if not can.ask and any(server.disabled_tools for server in options.mcp_servers.values()):
        refused.setdefault("mcp_servers", "it cannot ask, so `disabledTools` would not hold")
    if can.subagents == "emulated" and any(s.allowed_tools is not None or s.model for s in options.subagents.values()):
        refused["subagents"] = can.subagents.note
    return refused


def _unsupported(spec: AgentSpec, refused: Mapping[str, str]) -> TackroomError:
    listed = ", ".join(f"`{option}` ({why})" if why else f"`{option}`" for option, why in refused.items())
    message = f"{spec.name} cannot honour {listed}. Change that, or choose another agent."
    return Unsupported(message, options=list(refused), agent=spec.id)
