"""Checks the options that a caller wrote, before any agent is considered."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .._errors import InvalidInput, suggestion
from .._options import Endpoint, Options, Subagent
from .._permissions import check_kind, check_permissions
from .mcp_config import read_servers


def check_options(given: Mapping[str, Any]) -> Options:
    values: dict[str, Any] = {}
    for name, value in given.items():
        if name not in _CHECKS:
            hint = "Pass it with each turn." if name == "output" else suggestion(name, _CHECKS)
            raise InvalidInput(f"There is no session option called {name!r}. {hint}")
        if value is None and name != "idle_timeout":
            continue
        try:
            values[name] = None if value is None else _CHECKS[name](value)
        except InvalidInput:
            raise
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"The option {name!r} must be {error}.") from None
    if "resume" in values and "fork" in values:
        raise InvalidInput("Pass a session id as either `resume` or `fork`, not both.")
    if "recipe_params" in values and "recipe" not in values:
        raise InvalidInput("`recipe_params` needs a `recipe`.")
    return Options(**{"cwd": _folder("."), **values} if "cwd" not in values else values)


def _expect(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _text(value: Any) -> str:
    _expect(isinstance(value, str) and "\0" not in value, "text")
    return str(value).encode(errors="replace").decode()


def check_word(value: Any) -> str:
    """For a value that may become an argument of the agent's, where a leading dash would make it a flag."""
    _expect(_text(value).strip() and not value.lstrip().startswith("-"), "text that does not start with a dash")
    return _text(value).strip()


def _flag(value: Any) -> bool:
    _expect(isinstance(value, bool), "True or False")
    return bool(value)


def _positive(value: Any) -> float:
    _expect(isinstance(value, int | float) and not isinstance(value, bool) and value > 0, "a number above 0")
    return value  # type: ignore[no-any-return]


def _function(value: Any) -> Any:
    _expect(callable(value), "a function")
    return value


def _path(value: Any) -> Path:
    _expect(isinstance(value, str | os.PathLike) and "\0" not in os.fspath(value), "a path")
    try:
        return Path(os.path.abspath(os.path.expanduser(value)))
    except FileNotFoundError:
        raise InvalidInput("The current folder no longer exists. Change to another, or pass `cwd`.") from None


def _folder(value: Any) -> Path:
    if not os.path.isdir(path := _path(value)):
        raise InvalidInput(f"{path} is not a folder. Create it, or choose another working folder.")
    return path


def _file(value: Any) -> Path:
    if not os.path.isfile(path := _path(value)):
        raise InvalidInput(f"There is no file {path}. Check the path.")
    return path


def _program(value: Any) -> str:
    path = _path(value)
    return value if isinstance(value, str) and not os.path.dirname(value) else str(path)


def _list(value: Any) -> list[Any]:
    _expect(isinstance(value, list | tuple | set | frozenset), "a list")
    return list(value)


def _variables(value: Any) -> dict[str, str | None]:
    what = "a mapping of names to text"
    _expect(isinstance(value, Mapping), what)
    variables = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in value.items()}
    for name, text in variables.items():
        _expect(isinstance(name, str) and name and not set(name) & {"=", "\0"}, f"{what}, and {name!r} is no name")
        _expect(text is None or (isinstance(text, str) and "\0" not in text), f"{what}, and {name} is not text")
    return variables


def _endpoint(value: Any) -> Endpoint:
    _expect(isinstance(value, Endpoint | str), "an Endpoint or a URL")
    endpoint = Endpoint(value) if isinstance(value, str) else value
    return Endpoint(endpoint.url.rstrip("/").removesuffix("/v1"), endpoint.api_key)


def _subagents(value: Any) -> dict[str, Subagent]:
    what = "a mapping of names to Subagent(...)"
    _expect(isinstance(value, Mapping) and all(isinstance(each, Subagent) for each in value.values()), what)
    checked = {}
    for name, each in value.items():
        _expect(check_word(name).replace("-", "").replace("_", "").isalnum(), f"{what}, named in letters and digits")
        kinds = None if each.allowed_tools is None else [check_kind(kind) for kind in _list(each.allowed_tools)]
        checked[name] = Subagent(
            _text(each.description), _text(each.prompt), kinds, each.model and check_word(each.model)
        )
    return checked


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "cwd": _folder,
    "binary": _program,
    "env": _variables,
    "inherit_env": _flag,
    "model": check_word,
    "effort": check_word,
    "instructions": lambda value: _text(value) or None,
    "endpoint": _endpoint,
    "permissions": check_permissions,
    "allowed_tools": lambda value: frozenset(map(check_kind, _list(value))),
    "tools": lambda value: tuple(map(_function, _list(value))),
    "mcp_servers": read_servers,
    "subagents": _subagents,
    "resume": check_word,
    "fork": check_word,
    "project_config": _flag,
    "idle_timeout": _positive,
    "timeout": _positive,
    "token_budget": _positive,
    "cost_budget_usd": _positive,
    "on_event": _function,
    "on_question": _function,
    "track_changes": _flag,
    "transport": check_word,
    "record": _path,
    "recipe": _file,
    "recipe_params": lambda value: {name: text or "" for name, text in _variables(value).items()},
}
