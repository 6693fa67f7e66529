"""The keys of a config file, each with the check that turns its TOML value into a session option."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec

from .._errors import InvalidInput
from .._options import Endpoint, Subagent
from .._permissions import check_kind, check_permissions, split_rule

#: Takes the value and the file's folder, which is where its relative paths start.
Check: TypeAlias = Callable[[Any, Path], Any]

_Word = Annotated[str, msgspec.Meta(pattern=r"^\s*[^\s\x00-][^\x00]*$")]


def _a(kind: Any, description: str, then: Callable[[Any], object] = lambda value: value) -> Check:
    def check(value: Any, _: Path) -> Any:
        try:
            value = msgspec.convert(value, kind)
        except msgspec.ValidationError:
            raise InvalidInput(f"This must be {description}.") from None
        return then(value)

    return check


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _rules(value: str | list[str]) -> list[str]:
    for rule in _listed(value):
        split_rule(rule)
    return _listed(value)


def _located(path: str, folder: Path) -> str:
    return os.path.join(folder, os.path.expanduser(path))


def _program(value: Any, folder: Path) -> str:
    name: str = _a(_Word, "a program's name or path")(value, folder)
    return _located(name, folder) if os.path.dirname(name) else name


def _command(value: Any, folder: Path) -> list[str]:
    words = _a(Annotated[list[str], msgspec.Meta(min_length=1)], 'a list, such as ["my-agent", "--acp"]')(value, folder)
    return [_program(words[0], folder), *words[1:]]


def _mcp_servers(value: Any, folder: Path) -> Any:
    value = _a(_Word | dict[str, dict[str, Any]], 'a file such as ".mcp.json", or a table of servers')(value, folder)
    return _located(value, folder) if isinstance(value, str) else value


class _Subagent(Subagent, frozen=True, forbid_unknown_fields=True):
    pass


_NAME = _a(_Word, "a name in quotes")
_SECONDS = _a(Annotated[float, msgspec.Meta(gt=0)], "a number of seconds above 0")
_FLAG = _a(bool, "true or false, without quotes")
_RULES = _a(str | list[str], 'a list of rules, such as ["shell:pytest *"]', _rules)

_OPTIONS: dict[str, Check] = {
    "model": _NAME,
    "effort": _NAME,
    "timeout": _SECONDS,
    "idle_timeout": _SECONDS,
    "instructions": _a(str, "text in quotes"),
    "endpoint": _a(str, "a URL in quotes", lambda url: Endpoint(url).url),
    "permissions": _a(str, 'a policy such as "edit"', lambda name: check_permissions(name.strip().lower())),
    "allow": _RULES,
    "deny": _RULES,
    "allowed_tools": _a(list[str], 'a list of kinds, such as ["read"]', lambda kinds: list(map(check_kind, kinds))),
    "mcp_servers": _mcp_servers,
    "subagents": _a(dict[str, _Subagent], "tables with `description` and `prompt`, and maybe `allowed_tools`, `model`"),
    "env": _a(dict[str, str], "a table of variables, each with text in quotes"),
    "inherit_env": _FLAG,
    "project_config": _FLAG,
    "token_budget": _a(Annotated[int, msgspec.Meta(gt=0)], "a whole number above 0"),
    "cost_budget_usd": _a(Annotated[float, msgspec.Meta(gt=0)], "a number above 0"),
}
_CHAIN = _Word | Annotated[list[_Word], msgspec.Meta(min_length=1)]

FOR_ALL = {"agent": _a(_CHAIN, 'an id such as "claude", or a list of them', _listed), **_OPTIONS}
FOR_AN_AGENT = {"command": _command, "binary": _program, "transport": _NAME, **_OPTIONS}
