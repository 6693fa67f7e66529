"""`team.toml`."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from .._errors import InvalidInput, suggestion
from .._options import AcpAgent, AgentConfig, Endpoint, SessionOptions, Subagent
from .._permissions import check_permissions

Role = Literal["plan", "build", "review"]
#: Who approves a task whose checks passed, on a team with no reviewer.
CHECKS = "checks"

_Count = Annotated[int, Meta(ge=1, le=100)]
_Seconds = Annotated[float, Meta(ge=1, le=7 * 24 * 3600)]
_SET_BY_THE_TEAM = {"cwd", "resume", "fork", "tools", "on_event", "on_question"}
_SESSION_OPTIONS = SessionOptions.__annotations__.keys() - _SET_BY_THE_TEAM


class Seat(Struct, frozen=True):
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
        return ", ".join(agent if isinstance(agent, str) else agent.id for agent in self.agents)


class Team(Struct, frozen=True):
    members: list[Seat] = []
    checks: list[Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]] = []
    check_timeout: _Seconds = 900
    branch: str = "tackroom/team"
    remote: Annotated[str, Meta(pattern=r"^[^-\x00][^\x00]*$")] | None = None
    rounds: _Count = 5
    attempts: _Count = 3
    concurrency: _Count | None = None
    token_budget: Annotated[int, Meta(gt=0)] | None = None
    cost_budget_usd: Annotated[float, Meta(gt=0)] | None = None
    lease: _Seconds = 30

    def seats(self, role: Role) -> list[Seat]:
        return [seat for seat in self.members if seat.role == role]


class _Member(Struct):
    role: Role
    agent: str | list[str | dict[str, Any]] | dict[str, Any] = "auto"
    count: _Count = 1
    permissions: str | None = None
    allow: list[str] = []
    deny: list[str] = []


def load(path: Path) -> Team:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        members = msgspec.convert(table.pop("members", {}), dict[str, dict[str, Any]])
        _refuse_unknown(table, Team.__struct_fields__)
        team = msgspec.convert(table, Team)
        seats = [seat for name, member in members.items() for seat in _seats(name, member)]
    except FileNotFoundError:
        raise InvalidInput(f"There is no file {path}. `tackroom team init` writes one.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{path}: {error}") from None
    names = [CHECKS, *(seat.name for seat in seats)]
    if taken := next((name for name in names if names.count(name) > 1), None):
        raise InvalidInput(f"{path}: the name {taken!r} is taken. Give that member another.")
    if not any(seat.role == "build" for seat in seats):
        raise InvalidInput(f'{path}: the team has nobody to build. Add [members.builder], with role = "build".')
    return msgspec.structs.replace(team, members=seats)


def _seats(name: str, table: dict[str, Any]) -> list[Seat]:
    try:
        _refuse_unknown(table, [*_Member.__struct_fields__, *_SESSION_OPTIONS])
        member = msgspec.convert(table | {"role": str(table.get("role", "")).lower()}, _Member)
        agents = [_agent(entry) for entry in (member.agent if isinstance(member.agent, list) else [member.agent])]
        options = _options({key: value for key, value in table.items() if key not in _Member.__struct_fields__})
        permissions = (member.permissions or ("ask" if member.role == "build" else "deny")).lower()
        check_permissions(permissions)
    except ValueError as error:
        hint = ' Use "plan", "build" or "review".' if "$.role" in str(error) else ""
        raise InvalidInput(f"[members.{name}]: {error}{hint}") from None
    names = [name, *(f"{name}-{number}" for number in range(2, member.count + 1))]
    return [Seat(each, member.role, agents, permissions, member.allow, member.deny, options) for each in names]


def _agent(entry: str | dict[str, Any]) -> str | AgentConfig | AcpAgent:
    if isinstance(entry, str):
        return entry
    if "command" in entry:
        _refuse_unknown(entry, ["command", "id"])
        return AcpAgent(msgspec.convert(entry["command"], list[str]), id=str(entry.get("id", "acp")))
    _refuse_unknown(entry, ["id", *(_SESSION_OPTIONS - {"permissions"})])
    options = dict(entry)
    return AgentConfig(str(options.pop("id", "")), **_options(options))


def _options(table: dict[str, Any]) -> dict[str, Any]:
    if "endpoint" in table:
        table["endpoint"] = Endpoint(table["endpoint"], os.environ.get("TACKROOM_API_KEY") or None)
    if "subagents" in table:
        table["subagents"] = msgspec.convert(table["subagents"], dict[str, Subagent])
    return table


def _refuse_unknown(table: dict[str, Any], known: Any) -> None:
    for key in table:
        if key not in known:
            raise InvalidInput(f"{key!r} is not a setting here. {suggestion(key, sorted(known))}")
