"""`team.toml`, which is read and checked as `tackroom.toml` is."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from .._agents import registry
from .._config import files
from .._config.settings import FOR_ALL, FOR_AN_AGENT, Check, listed
from .._errors import InvalidInput, suggestion
from .._options import AcpAgent, AgentConfig, Endpoint
from .._options.forms import Form

Role = Literal["plan", "build", "review"]
#: Who approves a task whose checks passed, on a team with no reviewer.
CHECKS = "checks"


class MemberConfig(Struct, frozen=True):
    """A member that does one thing at a time. `count = 3` gives `builder`, `builder-2` and `builder-3`."""

    name: str
    role: Role
    agents: list[str | AgentConfig | AcpAgent]
    permissions: str
    allow: list[str]
    deny: list[str]
    options: dict[str, Any]

    @property
    def agent_names(self) -> str:
        return ", ".join(agent if isinstance(agent, str) else str(agent.id) for agent in self.agents)


class Team(Struct, frozen=True):
    """A `team.toml`, checked."""

    members: list[MemberConfig]
    checks: list[str] = []
    setup: list[str] = []
    copy: list[str] = []
    check_timeout: float = 900
    branch: str = "tackroom/team"
    remote: str | None = None
    human_review: bool = False
    rounds: int = 5
    attempts: int = 3
    concurrency: int | None = None
    token_budget: int | None = None
    cost_budget_usd: float | None = None
    lease: float = 30

    def with_role(self, role: Role) -> list[MemberConfig]:
        return [member for member in self.members if member.role == role]


def _role(name: str, _: Path) -> str:
    if (role := name.strip().lower()) not in get_args(Role):
        raise InvalidInput(f"{name!r} is not a role. {suggestion(role, get_args(Role))}")
    return role


def _inside(paths: str | list[str], folder: Path) -> list[str]:
    patterns = [Path(each.strip()) for each in ([paths] if isinstance(paths, str) else paths)]
    for pattern in patterns:
        parts = pattern.parts
        if pattern.anchor or not parts or parts[0] == "~" or {"..", ".git"} & set(parts):
            raise InvalidInput(f"{str(pattern)!r} is not a path inside the repository. Give it from the top.")
        if any("**" in part and part != "**" for part in parts):
            raise InvalidInput(f"In {str(pattern)!r}, `**` must stand alone between slashes.")
    return [pattern.as_posix() for pattern in patterns]


_Text = Annotated[str, Meta(pattern=r"^[^\s\x00-][^\x00]*$")]
_COUNT = Form(Annotated[int, Meta(ge=1, le=100)], "a whole number from 1 to 100")
_SECONDS = Form(Annotated[float, Meta(ge=1, le=10**6)], "a number of seconds, from 1 to a million")
_FOR_THE_TEAM: dict[str, Check] = {
    "members": Form(dict[str, dict[str, Any]], "tables, such as [members.builder]"),
    "checks": Form(_Text | list[_Text], 'a list of commands, such as ["pytest -q"]', then=listed),
    "setup": Form(_Text | list[_Text], 'a list of commands, such as ["npm install"]', then=listed),
    "copy": Form(_Text | list[_Text], 'a list of paths, such as [".env"]', then=_inside),
    "branch": Form(_Text, "a branch's name in quotes"),
    "remote": Form(_Text, "a git remote's name or URL in quotes"),
    "human_review": Form(bool, "true or false"),
    **dict.fromkeys(["rounds", "attempts", "concurrency"], _COUNT),
    **dict.fromkeys(["check_timeout", "lease"], _SECONDS),
    **{budget: FOR_ALL[budget] for budget in ("token_budget", "cost_budget_usd")},
}
_Link = str | dict[str, Any]
_FOR_A_MEMBER: dict[str, Check] = {
    "role": Form(str, '"plan", "build" or "review"', then=_role),
    "agent": Form(_Link | list[_Link], 'an id such as "claude", or a list of them'),
    "count": _COUNT,
    **FOR_AN_AGENT,
}
_FOR_A_LINK: dict[str, Check] = {
    "id": FOR_ALL["model"],
    **{key: check for key, check in FOR_AN_AGENT.items() if key not in ("command", "permissions", "allow", "deny")},
}


def load(path: Path) -> Team:
    found = files.parse(path.absolute())
    if found is None:
        raise InvalidInput(f"There is no file {path}. `tackroom team init` writes one.")
    file, document = found
    settings = _checked(file, (), document, _FOR_THE_TEAM)
    members: list[MemberConfig] = []
    for name, table in settings.pop("members", {}).items():
        for member in _members(file, name, table):
            if member.name in (CHECKS, *(other.name for other in members)):
                raise file.mistake(("members", name), f"The name {member.name!r} is taken. Give this member another.")
            members.append(member)
    if not any(member.role == "build" for member in members):
        raise InvalidInput(f'{path}: The team has nobody to build. Add [members.builder], with role = "build".')
    return Team(members, **settings)


def with_standing_denials(team: Team, cwd: Path) -> Team:
    """The deny rules of the user's and the project's `tackroom.toml` bind each member too."""
    configs = [config for path in (files.user_file(), files.project_file(cwd)) if path and (config := files.read(path))]

    def bound(member: MemberConfig) -> MemberConfig:
        ids = {name.id if isinstance(name, AcpAgent) else name for name, _ in map(registry.unpack, member.agents)}
        tables = [config.settings for config in configs]
        tables += [own for each in configs for id, own in each.agents.items() if ids & {id, id.lower(), registry.AUTO}]
        return replace(member, deny=[*member.deny, *(rule for table in tables for rule in table.get("deny", ()))])

    return replace(team, members=[*map(bound, team.members)])


def _members(file: files.Config, name: str, table: dict[str, Any]) -> list[MemberConfig]:
    at = ("members", name)
    options = _checked(file, at, table, _FOR_A_MEMBER)
    if "role" not in options:
        raise file.mistake(at, 'This needs a role: "plan", "build" or "review".')
    if "command" in options and "agent" in options:
        raise file.mistake(at, "Give either `agent` or an ACP program's `command`.")
    chain = AcpAgent(options.pop("command")) if "command" in options else options.pop("agent", "auto")
    agents = [_link(file, (*at, "agent"), link) for link in (chain if isinstance(chain, list) else [chain])]
    role, count = options.pop("role"), options.pop("count", 1)
    permissions = options.pop("permissions", "ask" if role == "build" else "deny")
    allow, deny = options.pop("allow", []), options.pop("deny", [])
    names = [name.strip(), *(f"{name.strip()}-{number}" for number in range(2, count + 1))]
    return [MemberConfig(each, role, agents, permissions, allow, deny, options) for each in names]


def _link(file: files.Config, at: tuple[str, ...], link: _Link | AcpAgent) -> str | AgentConfig | AcpAgent:
    if not isinstance(link, dict):
        return link
    options = _checked(file, at, link, _FOR_A_LINK)
    if "id" not in options:
        raise file.mistake(at, 'An agent with options of its own needs an id, as in { id = "codex", model = "..." }.')
    return AgentConfig(options.pop("id"), **options)


def _checked(
    file: files.Config, at: tuple[str, ...], table: dict[str, Any], checks: dict[str, Check]
) -> dict[str, Any]:
    for key in table:
        spelling = files._spelling(key)
        if spelling not in checks and spelling in _FOR_THE_TEAM:
            raise file.mistake((*at, key), "This belongs at the top of the file, before any [table].")
        if spelling not in checks and spelling in _FOR_A_MEMBER:
            raise file.mistake((*at, key), "This belongs directly in a member's table, such as [members.builder].")
    settings = files._table(file, at, table, checks)
    if "endpoint" in settings:
        settings["endpoint"] = Endpoint(settings["endpoint"], os.environ.get("TACKROOM_API_KEY") or None)
    return settings
