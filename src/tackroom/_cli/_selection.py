"""Merges flags, variables, the project's file and the user's into the agents and options of a session."""

import copy
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from .._agents import registry
from .._agents.registry import AUTO
from .._config import files, trust
from .._errors import InvalidInput, suggestion
from .._events import PermissionRequest
from .._options import OPTIONS, AcpAgent, AgentConfig, Endpoint, Options, Sandbox, check_options
from .._options.mcp import read_servers
from .._permissions import Approver, Decision, Preset, Rules
from .._policy.policy import Policy
from .._session.chain import capabilities
from ._failures import warn

_PERMISSION_KEYS = ("permissions", "allow", "deny")


def load(cwd: Path) -> list[files.Config]:
    """The files that apply, weakest first."""
    configs = [user] if (user := files.read(files.user_file())) else []
    if (path := files.project_file(cwd)) and (project := files.read(path)):
        if (ignored := trust.needing_trust(project)) and not trust.is_trusted(project):
            warn(f"Ignoring {', '.join(ignored)} in {path}. Read the file, then accept it with `tackroom trust`.")
            project = trust.harmless_part(project)
        configs.append(project)
    return [checked(config) for config in configs]


def checked(config: files.Config) -> files.Config:
    """Makes the checks that need to know the agents, which the reader of the file does not."""
    for id in list(config.agents):
        table = config.agents[id]
        if id.lower() in (AUTO, *registry.BUILT_IN):
            if "command" in table:
                problem = "This id is built in. Set `binary` to move its program, or give your agent another id."
                raise config.mistake(("agents", id, "command"), problem)
            config.agents[id.lower()] = config.agents.pop(id)
        elif "command" not in table and id not in (known := registry.ids()):
            raise config.mistake(("agents", id), f"An agent of your own needs a `command`. {suggestion(id, known)}")
    for at, table in [((), config.settings), *((("agents", id), table) for id, table in config.agents.items())]:
        for key in table.keys() & OPTIONS.keys():
            try:
                check_options({key: table[key]})
            except InvalidInput as error:
                raise config.mistake((*at, key), str(error)) from None
    return config


def _id(name: str) -> str:
    return registry.parse(name)[0]


class AgentSelection:
    """What the user chose. `tackroom.session(selection.agent(), **selection.options)` opens it."""

    def __init__(self, flags: dict[str, Any], *, permissions: bool) -> None:
        self._given = flags
        self._flags = {key: value for key, value in flags.items() if value is not None and value != ()}
        self.cwd = check_options({"cwd": self._flags.pop("cwd", None)}).cwd
        self.options: dict[str, Any] = {"cwd": self.cwd}
        self.options |= {key: self._flags.pop(key) for key in ("resume", "fork") if key in self._flags}
        self._with_permissions = permissions
        self._named = [name for names in self._flags.pop("agent", ()) for name in names.split(",")]
        self._configs = load(self.cwd)
        self.names_agents = bool(self._named)
        self.names_a_folder = flags.get("cwd") is not None
        #: The agent of the stored conversation that goes on, which beats those of the files.
        self.continued: str | None = None

    @property
    def names(self) -> list[str]:
        """The failover chain, as it was written."""
        if self._named:
            return self._named
        filed = next((c.settings["agent"] for c in reversed(self._configs) if "agent" in c.settings), [AUTO])
        owner, colon, _ = (self.options.get("resume") or self.options.get("fork") or "").partition(":")
        owner = owner if colon else self.continued or ""
        return [owner] if owner and owner not in map(_id, filed) else list(map(_id, filed))

    def agent(
        self,
        names: Sequence[str] = (),
        *,
        default: Preset = "deny",
        approve: Approver | None = None,
        on_question: Callable[..., Any] | Literal["ask"] | None = None,
        mcp_servers: dict[str, Any] | None = None,
        instead: Preset | None = None,
        allow_rules: bool = True,
    ) -> list[AgentConfig]:
        """The chain, each link with its own options. `names` replaces the agents that the user chose.

        `default` is the policy where none is set, and `approve` stands in for "ask". An agent that cannot ask gets
        "deny" in place of a default of "ask", and one that has no questions gets no `on_question`. `instead` replaces
        the policy that is set, and `allow_rules` keeps the allow rules with it. The deny rules always stay.
        """

        def options(id: str, model: str | None) -> dict[str, Any]:
            merged = self._merged(id, model)
            can = capabilities(self._program(id), transport=merged.get("transport"))
            policy, allow, deny = (merged.pop(key, None) for key in _PERMISSION_KEYS)
            merged.pop("command", None)
            merged.pop("history", None)  # That is the whole conversation's: see `keeps_history`.
            if self._with_permissions:
                allow = allow if allow_rules else []
                policy = instead or policy or ("deny" if default == "ask" and not can.ask else default)
                policy = approve if policy == "ask" and approve else policy
                merged["permissions"] = Rules(allow, deny, policy) if allow or deny else policy
            if on_question and can.questions:
                merged["on_question"] = on_question
            if mcp_servers:  # They join those of the files.
                merged["mcp_servers"] = read_servers(merged.get("mcp_servers", {})) | mcp_servers
            if "endpoint" in merged:
                merged["endpoint"] = Endpoint(merged["endpoint"], os.environ.get("TACKROOM_API_KEY") or None)
            return merged

        chain = []
        for name in names or self.names:
            id, model = registry.parse(name)
            if id != AUTO:
                chain.append(AgentConfig(self._program(id), **options(id, model)))
                continue
            if "binary" in self._flags:
                raise InvalidInput("--binary is one agent's program. Name that agent with -a.")
            transport = self._flags.get("transport")
            able = [spec.id for spec in registry.drivable() if transport in (None, *spec.transports)]
            candidates = [AgentConfig(each, **options(each, model)) for each in able]
            chain.append(AgentConfig(AUTO, candidates=candidates or None, transport=transport))
        return chain

    def asks(self, names: Sequence[str] = ()) -> bool:
        """Whether the user set the policy "ask"."""
        return any(self._merged(_id(name), "").get("permissions") == "ask" for name in names or self.names)

    def preset(self) -> Preset | None:
        """The policy that the user set for the first agent."""
        return self._merged(_id(self.names[0]), "").get("permissions")

    def keeps_history(self) -> bool:
        return all(self._merged(_id(name), "").get("history", True) for name in self.names)

    def deny_rules(self) -> list[str]:
        """Those that hold whichever agent runs."""
        return list(self._merged("", "")["deny"])

    def forbidding(self, request: PermissionRequest, id: str) -> str | None:
        """The setting that refuses this request whatever is allowed, if there is one."""
        merged = self._merged(id, "")
        if request.kind not in ("mcp", *merged.get("allowed_tools", [request.kind])):
            return "`allowed_tools`"
        for rule in merged["deny"]:
            policy = Policy(Options(cwd=self.cwd, permissions=Rules(deny=[rule], otherwise="allow")), ())
            if isinstance(verdict := policy.judge(request), Decision) and not verdict.allowed:
                return f"the deny rule {rule!r}"
        return None

    def name_of(self, id: str) -> str:
        return registry.lookup(self._program(id)).name

    def ids(self) -> list[str]:
        return list(dict.fromkeys([*registry.ids(), *(id for config in self._configs for id in config.agents)]))

    def elsewhere(self, cwd: Path) -> "AgentSelection":
        """The same flags for another folder, with that project's file."""
        return AgentSelection(self._given | {"cwd": cwd}, permissions=self._with_permissions)

    def without(self, *flags: str) -> "AgentSelection":
        """A copy without flags that no longer apply, such as the model once the agent has changed."""
        other = copy.copy(self)
        other._flags = {key: value for key, value in self._flags.items() if key not in flags}
        other.options = {key: value for key, value in self.options.items() if key not in flags}
        return other

    def _program(self, id: str) -> str | AcpAgent:
        commands = [config.agents[id]["command"] for config in self._configs if "command" in config.agents.get(id, ())]
        return AcpAgent(commands[-1], id=id) if commands else id

    def _merged(self, id: str, model: str | None) -> dict[str, Any]:
        layers = []
        for config in self._configs:
            top = dict(config.settings)
            named = dict(map(registry.parse, top.pop("agent", ())))
            if named and id not in named and AUTO not in named:  # They were meant for the file's own agent.
                top = {key: value for key, value in top.items() if key not in ("model", "effort")}
            layers += [top, config.agents.get(id, {}), {"model": named[id]} if named.get(id) else {}]
        layers += [self._flags, {"model": model} if model else {}]

        merged: dict[str, Any] = {}
        for layer in layers:
            # A stronger layer's policy drops the weaker ones' allow rules, but no deny rule is ever dropped.
            allow = [*([] if "permissions" in layer else merged.get("allow", [])), *layer.get("allow", [])]
            deny = [*merged.get("deny", []), *layer.get("deny", [])]
            env = {"env": merged.get("env", {}) | layer["env"]} if "env" in layer else {}
            if layer is self._flags and layer.get("sandbox") and merged.get("sandbox"):
                layer = layer | {"sandbox": merged["sandbox"]}  # The flag cannot say what a file's table does.
            merged |= layer | env | {"allow": allow, "deny": deny}
        if hosts := merged.pop("network", None):
            if self._flags.get("sandbox") is False:
                raise InvalidInput("--network lists the hosts of a sandbox. Leave it out, or --no-sandbox.")
            sandbox = merged["sandbox"] if isinstance(merged.get("sandbox"), Sandbox) else Sandbox()
            network = sandbox.network is True or [*(sandbox.network or ()), *hosts]
            merged["sandbox"] = replace(sandbox, network=network)
        return merged
