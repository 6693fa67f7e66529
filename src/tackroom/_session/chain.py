"""From the caller's `agent` and options to the agents that can honour them, before any process starts."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .._agents import quota, registry
from .._capabilities import Capabilities, Capability
from .._driver.spec import AgentSpec, Transport
from .._errors import InvalidInput, NotAuthenticated, NotInstalled, TackroomError, Unsupported
from .._events import PermissionRequest
from .._options import OPTIONS, AcpAgent, AgentChoice, AgentConfig, Options, check_options
from .._permissions import split_rule, unwrap


class Link(Struct, frozen=True):
    """One agent of a chain, with options that it can honour."""

    spec: AgentSpec
    capabilities: Capabilities
    options: Options

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def links(self) -> "list[Link]":
        return [self]

    def spent_until(self) -> datetime | None:
        """When its quota is reset, if that is known to be spent."""
        return quota.spent_until(self.spec, self.options)

    def requiring(self, option: str, needs: Callable[[Capabilities], Capability]) -> "Link":
        """Itself, if it has the capability."""
        if not (capability := needs(self.capabilities)):
            raise _unsupported(self.spec, {option: capability.note})
        return self


class Auto(Struct, frozen=True):
    """The agents that can honour the options. Which of them is ready takes a process to find out."""

    links: list[Link]

    @property
    def id(self) -> str:
        return registry.AUTO

    @property
    def options(self) -> Options:
        return self.links[0].options

    def requiring(self, option: str, needs: Callable[[Capabilities], Capability]) -> "Auto":
        """Those of them that have the capability, which must be some."""
        return Auto(
            [link for link in self.links if needs(link.capabilities)] or [self.links[0].requiring(option, needs)]
        )

    def spent_until(self) -> datetime | None:
        """The first reset, if all that are installed are known to be spent."""
        from .._agents import status

        resets = [link.spent_until() for link in self.links if status.installed(link.spec, link.options)]
        return min(filter(None, resets)) if resets and all(resets) else None

    async def pick(self) -> Link:
        from .._agents import status

        found = [link for link in self.links if status.installed(link.spec, link.options)]
        spent = [link for link in found if link.spent_until()]
        found.sort(key=lambda link: link in spent)
        if len(found) == 1 or (found and found[0].options.endpoint):
            return found[0]  # There is no choice to make, or no login to need, so a probe would only cost time.
        installed: list[tuple[Link, status.Login]] = []
        for link in found:
            try:
                state = await status.login(link.spec, link.options)
            except NotInstalled:
                continue
            if state == "ready" and link not in spent:
                return link
            installed.append((link, state))
        for link, state in installed:
            if state != "missing":
                return link
        if installed:
            fixes = " or ".join(f"`{link.spec.login}`" for link, _ in installed)
            raise NotAuthenticated(f"No installed agent is logged in. Run {fixes}.")
        ids = ", ".join(link.spec.id for link in self.links)
        raise NotInstalled(f"None of these agents is installed: {ids}. `tackroom doctor` shows how to get each.")


def capabilities(agent: str | AgentConfig | AcpAgent, *, transport: str | None = None) -> Capabilities:
    """What the agent can do, on its default transport or the one named. It starts no process."""
    name, options = registry.unpack(agent)
    return _transport(registry.lookup(name), transport or options.get("transport")).capabilities


def configs(agent: AgentChoice, given: Mapping[str, Any]) -> list[AgentConfig]:
    """The failover chain, which is usually one agent long, with all of each agent's options."""
    links = [registry.unpack(each) for each in (agent if isinstance(agent, list | tuple) else [agent])]
    if not links:
        raise InvalidInput("The list of agents is empty. Name at least one.")
    shared = dict(given)
    continued = {key: shared.pop(key) for key in ("resume", "fork") if shared.get(key) is not None}
    if continued:
        links = _owner_first(links, continued)
    return [AgentConfig(name, **shared | own) for name, own in links]


def fit(config: AgentConfig) -> Link | Auto:
    name, given = registry.unpack(config)
    options = check_options(given)
    if name != registry.AUTO:
        if options.candidates:
            raise InvalidInput('`candidates` are for "auto" to choose from. Name that as the agent.')
        return _fit(registry.lookup(name), options)
    if options.binary:
        raise InvalidInput('`binary` is one agent\'s program. Name that agent in place of "auto".')
    offered = [
        (registry.lookup(id), check_options(given | own | {"candidates": None}))
        for id, own in map(registry.unpack, options.candidates)
    ]
    links, refused = [], set()
    for spec, own_options in offered or [(spec, options) for spec in registry.drivable()]:
        try:
            links.append(_fit(spec, own_options))
        except Unsupported as error:
            refused.update(error.options)
    if not links:
        names = sorted(refused)
        raise Unsupported(f"No agent can honour all of: {', '.join(names)}. Leave some out.", options=names)
    return Auto(links)


def _owner_first(
    links: list[tuple[str | AcpAgent, dict[str, Any]]], continued: dict[str, Any]
) -> list[tuple[str | AcpAgent, dict[str, Any]]]:
    """Only the agent that made a session can continue it, so that one goes first."""
    owner, colon, _ = str(next(iter(continued.values()))).partition(":")
    ids = [name.id if isinstance(name, AcpAgent) else name for name, _ in links]
    first = ids.index(owner) if colon and owner in ids else 0
    name, own = links[first]
    if name == registry.AUTO:
        if not colon:
            raise InvalidInput(f"The session id {owner!r} does not say which agent made it. Name the agent.")
        offered = dict(map(registry.unpack, own.pop("candidates", None) or ()))
        name, own = owner, own | offered.get(owner, {}) | {"candidates": None}
    return [(name, continued | own), *links[:first], *links[first + 1 :]]


def _transport(spec: AgentSpec, name: str | None) -> Transport:
    if name is not None and name not in spec.transports:
        raise _unsupported(spec, {"transport": f"it has {' and '.join(map(repr, spec.transports))}"})
    return spec.transports[name or next(iter(spec.transports))]


def _fit(spec: AgentSpec, options: Options) -> Link:
    transport = _transport(spec, options.transport)
    options = replace(options, resume=_own_id(spec, options.resume), fork=_own_id(spec, options.fork))
    refused = _refusals(transport.capabilities, options)
    if transport.refuses:
        refused = {**transport.refuses(options), **refused}
    if not refused and (denied := _denied_instructions(spec, options)):
        refused["permissions"] = denied
    if refused:
        raise _unsupported(spec, refused)
    return Link(spec, transport.capabilities, options)


def _denied_instructions(spec: AgentSpec, options: Options) -> str | None:
    """An agent loads its instructions unasked, so an import in them would get past a deny rule."""
    if not any(split_rule(rule)[0] == "read" for layer in unwrap(options.permissions)[0] for rule in layer.deny):
        return None
    from .._driver.instruction_files import brought_in
    from .._policy.policy import Policy

    policy = Policy(options, ())
    for first, path in brought_in(options.cwd, spec.kit.instruction_files or ["AGENTS.md"]):
        if (
            path != first.parent.resolve() / first.name
            and policy.forbids(PermissionRequest("", "", "read", "", paths=[str(path)])) is not None
        ):
            return f"{first} would bring in {path}, which a deny rule covers; remove that link or `@` import"
    return None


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
    plain = Options(cwd=options.cwd)
    needed = {
        name: option.needs(can)
        for name, option in OPTIONS.items()
        if option.needs and (value := getattr(options, name)) is not False and value != getattr(plain, name)
    }
    if options.project_config is False:
        needed["project_config"] = can.project_config
    layers, otherwise = unwrap(options.permissions)
    policy = "ask" if callable(otherwise) or (layers and not can.ask) else otherwise
    presets = {"deny": can.deny, "read-only": can.read_only, "edit": can.edit, "allow": can.allow, "ask": can.ask}
    refused = {name: capability.note for name, capability in needed.items() if not capability}
    if not presets[policy]:  # The option's name alone would not say which of its values is the trouble.
        refused["permissions"] = presets[policy].note or f"it has no {policy!r} policy"

    for rule in (rule for layer in layers for rule in layer.deny):
        kind, _ = split_rule(rule)
        if unasked := can.unasked.get(kind) or (kind == "read" and can.unasked.get("search")):
            refused.setdefault("permissions", f"the deny rule {rule!r} would not hold; unasked: {unasked}")
    if options.sandbox and layers:
        from .._sandbox.limits import unbindable

        if why := unbindable(options.permissions):
            refused.setdefault("permissions", why)
    if not can.ask and any(server.disabled_tools for server in options.mcp_servers.values()):
        refused.setdefault("mcp_servers", "it cannot ask, so `disabledTools` would not hold")
    if can.subagents == "emulated" and any(s.allowed_tools is not None or s.model for s in options.subagents.values()):
        refused["subagents"] = can.subagents.note
    return refused


def _unsupported(spec: AgentSpec, refused: Mapping[str, str]) -> TackroomError:
    listed = ", ".join(f"`{option}` ({why})" if why else f"`{option}`" for option, why in refused.items())
    message = f"{spec.name} cannot honour {listed}. Change that, or choose another agent."
    return Unsupported(message, options=list(refused), agent=spec.id)
