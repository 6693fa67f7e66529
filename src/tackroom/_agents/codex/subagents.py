"""The roles that a subagent can be given: the caller's `subagents`, and the words of the workspace's own."""

import contextlib
import re
import tomllib
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from ..._driver import instruction_files
from ..._driver.driver import Driver, Json
from ..._driver.settings_files import toml
from ..._globbing import paths_in
from .own import OwnConfig

#: A name becomes part of a dotted key, where another one could reach a setting.
_NAME = re.compile(r"(?!(?:enabled|interrupt_message|(?:max|default|job)_\w+)$)\w[\w -]*")


class _Role(Struct):
    """A role's file may hold any setting, hooks and MCP servers among them. These are the ones that run nothing."""

    name: str
    description: str
    developer_instructions: str
    model: str | None = None
    model_reasoning_effort: str | None = None


def config(driver: Driver, own: OwnConfig) -> Json:
    roles = {role.name: role for role in _of_the_workspace(driver, own)}
    for name, given in driver.options.subagents.items():
        roles[name] = _Role(name, given.description, given.prompt, given.model)
    entries = {}
    for number, role in enumerate(roles.values()):
        text = "".join(f"{key} = {toml(value)}\n" for key, value in msgspec.to_builtins(role).items() if value)
        file = driver.write_file(f"subagent-{number}.toml", text)
        entries[f"agents.{role.name}"] = {"description": role.description, "config_file": str(file)}
    return entries


def _of_the_workspace(driver: Driver, own: OwnConfig) -> Iterator[_Role]:
    """Codex loads them only from a folder that it trusts."""
    root = instruction_files.repository_folders(driver.options.cwd)[0].resolve()
    for file in (file for layer in own.untrusted for file in paths_in(layer.folder, "agents/**/*.toml")):
        if file.is_file() and not instruction_files.leads_out(file, root):
            with contextlib.suppress(OSError, ValueError, RecursionError):  # Codex too goes on without such a one.
                role = msgspec.convert(tomllib.loads(file.read_text("utf-8-sig")), _Role)
                if _NAME.fullmatch(role.name):
                    yield role
