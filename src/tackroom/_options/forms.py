"""How a value is written in a TOML file or after a flag."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from .._errors import InvalidInput
from .._permissions import check_kind, check_permissions
from .values import Endpoint, Sandbox, Subagent


class Form(Struct, frozen=True):
    """`then` takes a value of the `type` further, given the folder in which its relative paths start."""

    type: Any
    description: str
    metavar: str = ""
    then: Callable[[Any, Path], Any] = lambda value, folder: value

    def __call__(self, value: Any, folder: Path) -> Any:
        try:
            value = msgspec.convert(value, self.type)
        except msgspec.ValidationError:
            raise InvalidInput(f"This must be {self.description}.") from None
        return self.then(value, folder)


class _Subagent(Subagent, frozen=True, forbid_unknown_fields=True):
    pass


class _Sandbox(Struct, forbid_unknown_fields=True):
    read: list[str] = []
    write: list[str] = []
    network: list[str] | bool = False


def _sandbox(value: bool | _Sandbox, folder: Path) -> bool | Sandbox:
    if isinstance(value, bool):
        return value
    read, write = ([_located(each, folder) for each in paths] for paths in (value.read, value.write))
    return Sandbox(read=read, write=write, network=value.network)


def _located(path: Any, folder: Path) -> Any:
    return os.path.join(folder, os.path.expanduser(path)) if isinstance(path, str) else path


Word = Annotated[str, Meta(pattern=r"^\s*[^\s\x00-][^\x00]*$")]

NAME = Form(Word, "a name in quotes", "NAME")
TEXT = Form(str, "text in quotes", "TEXT")
SWITCH = Form(bool, "true or false, without quotes")
SECONDS = Form(Annotated[float, Meta(gt=0)], "a number of seconds above 0", "SECONDS")
COUNT = Form(Annotated[int, Meta(gt=0)], "a whole number above 0", "N")
AMOUNT = Form(Annotated[float, Meta(gt=0)], "a number above 0", "AMOUNT")
PATH = Form(Word, "a path in quotes", "FILE", _located)
FOLDERS = Form(list[Word], "a list of folders", "DIR", lambda paths, at: [_located(each, at) for each in paths])
PROGRAM = Form(
    Word, "a program's name or path", "PATH", lambda name, at: _located(name, at) if os.path.dirname(name) else name
)
URL = Form(str, "a URL in quotes", "URL", lambda url, _: Endpoint(url).url)
POLICY = Form(str, 'a policy such as "edit"', "POLICY", lambda name, _: check_permissions(name.strip().lower()))
KINDS = Form(list[str], 'a list of kinds, such as ["read"]', "KIND", lambda kinds, _: list(map(check_kind, kinds)))
VARIABLES = Form(dict[str, str], "a table of variables, each with text in quotes", "NAME=VALUE")
SERVERS = Form(Word | dict[str, dict[str, Any]], 'a file such as ".mcp.json", or a table of servers', "FILE", _located)
SANDBOX = Form(bool | _Sandbox, "true, false, or a table with `read`, `write` and `network`", "", _sandbox)
SUBAGENTS = Form(dict[str, _Subagent], "tables with `description` and `prompt`, and maybe `allowed_tools`, `model`")
