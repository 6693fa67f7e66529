"""The checks of what a caller gives for an option. Each returns the value, or a `ValueError` says what it must be."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from .. import _hosts as hosts
from .._errors import InvalidInput
from .._events import ToolKind
from .._permissions import check_kind
from .values import Endpoint, Sandbox, Subagent, Tool


def _expect(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


def text(value: Any) -> str:
    _expect(isinstance(value, str) and "\0" not in value, "text")
    return str(value).encode(errors="replace").decode()


def word(value: Any) -> str:
    """For a value that may become an argument of the agent's, where a leading dash would make it a flag."""
    _expect(text(value).strip() and not value.lstrip().startswith("-"), "text that does not start with a dash")
    return text(value).strip()


def flag(value: Any) -> bool:
    _expect(isinstance(value, bool), "True or False")
    return bool(value)


def positive(value: Any) -> float:
    _expect(isinstance(value, int | float) and not isinstance(value, bool) and value > 0, "a number above 0")
    return value  # type: ignore[no-any-return]


def function(value: Any) -> Any:
    _expect(callable(value), "a function")
    return value


def path(value: Any) -> Path:
    _expect(isinstance(value, str | os.PathLike) and "\0" not in os.fspath(value), "a path")
    try:
        return Path(os.path.abspath(os.path.expanduser(value)))
    except FileNotFoundError:
        raise InvalidInput("The current folder no longer exists. Change to another, or pass `cwd`.") from None


def folder(value: Any) -> Path:
    if not os.path.isdir(found := path(value)):
        raise InvalidInput(f"{found} is not a folder. Create it, or choose another working folder.")
    return found


def file(value: Any) -> Path:
    if not os.path.isfile(found := path(value)):
        raise InvalidInput(f"There is no file {found}. Check the path.")
    return found


def program(value: Any) -> str:
    found = path(value)
    return value if isinstance(value, str) and not os.path.dirname(value) else str(found)


def listed(value: Any) -> list[Any]:
    _expect(isinstance(value, list | tuple | set | frozenset), "a list")
    return list(value)


def variables(value: Any) -> dict[str, str | None]:
    what = "a mapping of names to text"
    _expect(isinstance(value, Mapping), what)
    given = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in value.items()}
    for name, each in given.items():
        _expect(isinstance(name, str) and name and not set(name) & {"=", "\0"}, f"{what}, and {name!r} is no name")
        _expect(each is None or (isinstance(each, str) and "\0" not in each), f"{what}, and {name} is not text")
    return given


def endpoint(value: Any) -> Endpoint:
    _expect(isinstance(value, Endpoint | str), "an Endpoint or a URL")
    given = Endpoint(value) if isinstance(value, str) else value
    return Endpoint(given.url.rstrip("/").removesuffix("/v1"), given.api_key)


def subagents(value: Any) -> dict[str, Subagent]:
    what = "a mapping of names to Subagent(...)"
    _expect(isinstance(value, Mapping) and all(isinstance(each, Subagent) for each in value.values()), what)
    checked = {}
    for name, each in value.items():
        _expect(word(name).replace("-", "").replace("_", "").isalnum(), f"{what}, named in letters and digits")
        allowed = None if each.allowed_tools is None else [check_kind(kind) for kind in listed(each.allowed_tools)]
        checked[name] = Subagent(text(each.description), text(each.prompt), allowed, each.model and word(each.model))
    return checked


def sandbox(value: Any) -> Sandbox | Literal[False]:
    _expect(isinstance(value, bool | Sandbox), "True, False or Sandbox(...)")
    if isinstance(value, bool):
        return Sandbox() if value else False
    places = {}
    for name in ("read", "write"):
        given = getattr(value, name)
        _expect(isinstance(given, list | tuple), f"a Sandbox whose `{name}` is a list of paths")
        _expect(all(isinstance(each, str | os.PathLike) for each in given), f"a Sandbox with only paths in `{name}`")
        places[name] = tuple(text(os.fspath(each)) for each in given)
    _expect(isinstance(value.network, bool | list | tuple), "a Sandbox whose `network` is a list of hosts, or True")
    network = ("*",) * value.network if isinstance(value.network, bool) else tuple(value.network)
    for each in network:
        _expect(isinstance(each, str) and hosts.split(each), f"a Sandbox of hosts such as example.org, not {each!r}")
    return Sandbox(**places, network=network)


def skills(value: Any) -> tuple[Path, ...]:
    """Each is one skill's folder, or a folder of those."""
    folders = tuple(map(folder, listed(value)))
    for each in folders:
        if not (each / "SKILL.md").is_file() and not any(each.glob("*/SKILL.md")):
            raise InvalidInput(f"{each} is no skill: it has no SKILL.md, and nor has any folder in it.")
    return folders


def count(value: Any) -> int:
    _expect(isinstance(value, int) and not isinstance(value, bool) and value >= 0, "a whole number, 0 or more")
    return int(value)


def kinds(value: Any) -> frozenset[ToolKind]:
    return frozenset(map(check_kind, listed(value)))


def functions(value: Any) -> tuple[Any, ...]:
    for each in listed(value):
        function(each.function if isinstance(each, Tool) else each)
    return tuple(value)


def answerer(value: Any) -> Any:
    _expect(value == "ask" or callable(value), 'a function, or "ask"')
    return value


def parameters(value: Any) -> dict[str, str]:
    return {name: each or "" for name, each in variables(value).items()}
