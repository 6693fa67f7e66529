"""The user's and the project's config for OpenCode, which a session's own is laid over."""

import os
import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec

from ..._driver import homes, instruction_files
from ..._driver.driver import Driver, Json
from ..._errors import InvalidInput
from ..._options import Options
from . import rules

_NAMES = ("opencode.json", "opencode.jsonc")
_GLOBAL_NAMES = ("config.json", *_NAMES)


class Configs:
    """Each is merged from its files in OpenCode's order. `{env:NAME}` and `{file:PATH}` are left as they stand."""

    def __init__(self, options: Options, env: Mapping[str, str]) -> None:
        self.home = homes.user_home(env)
        self._base = Path(env.get("XDG_CONFIG_HOME") or self.home / ".config")
        files = [self._base / "opencode" / name for name in _GLOBAL_NAMES]
        files += [options.cwd / named for named in [env.get("OPENCODE_CONFIG")] if named]
        for folder in filter(None, [self.home / ".opencode", env.get("OPENCODE_CONFIG_DIR")]):
            files += [options.cwd / folder / name for name in _NAMES]
        #: What the user gives in the variable that our own config takes.
        self.inline = _decoded(env, "OPENCODE_CONFIG_CONTENT")
        permission = {"permission": given} if (given := _decoded(env, "OPENCODE_PERMISSION")) else {}
        user: Json = reduce(merged, [*map(_read, files), self.inline, permission])
        folders = instruction_files.repository_folders(options.cwd)
        places = [*folders, *(each / ".opencode" for each in reversed(folders))]
        project: Json = reduce(merged, [_read(place / name) for place in places for name in _NAMES])
        #: The config that OpenCode will run on, and the project's where that is left out of it.
        self.loaded: Json = merged(user, project) if options.project_config else user
        self._unloaded = {} if options.project_config else project
        #: The agent that the user would talk to.
        self.agent: str = self.loaded.get("default_agent") or "build"

    def rulesets(self, agent: str) -> list[rules.Ruleset]:
        return [rules.of_config(config, agent, self.home) for config in (self._unloaded, self.loaded)]

    def agent_settings(self) -> Json:
        """The model, prompt and the like that the user has given their own agent."""
        own = (self.loaded.get("agent") or {}).get(self.agent) or {}
        return {key: own[key] for key in own.keys() - {"permission", "tools", "mode", "name", "disable", "hidden"}}

    def variables(self, model: str | None) -> list[str]:
        """Those that the config names, and the usual one for the key of the model's provider."""
        names = re.findall(r"\{env:([^}]+)\}", msgspec.json.encode(self.loaded).decode())
        providers = self.loaded.get("provider") or {}
        names += [name for each in providers.values() if isinstance(each, dict) for name in each.get("env", [])]
        used = [*providers, *(str(each).partition("/")[0] for each in (model, self.loaded.get("model")) if each)]
        return [*names, *(re.sub(r"\W", "_", each).upper() + "_API_KEY" for each in used)]

    def spare(self, driver: Driver) -> dict[str, str]:
        """OpenCode adds a `$schema` line to a config file that has none, so it gets a copy of any such file."""
        base = self._base
        files = {name: file.read_bytes() for name in _GLOBAL_NAMES if (file := base / "opencode" / name).is_file()}
        if all(b"$schema" in content for content in files.values()):
            return {}
        for name, content in files.items():
            driver.write_file(f"config/opencode/{name}", content)
        for folder in ("opencode", "."):
            homes.share(base / folder, driver.scratch / "config" / folder, files=homes.entries(base / folder))
        return {"XDG_CONFIG_HOME": str(driver.scratch / "config")}


def merged(first: Any, second: Any, key: str = "") -> Any:
    """As OpenCode merges two configs: a later value wins, but these two lists add up."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {name: merged(first.get(name), value, name) for name, value in second.items()}
    adds_up = key in ("instructions", "plugin") and isinstance(first, list) and isinstance(second, list)
    return first + second if adds_up else second


def _read(file: Path) -> Json:
    """A `{file:PATH}` is made absolute, so that it means the same in our config."""

    def anchored(found: re.Match[str]) -> str:
        return "{file:" + msgspec.json.encode(os.path.join(file.parent, "")).decode()[1:-1]

    text = msgspec.json.encode(homes.read_settings(file)).decode()
    return msgspec.json.decode(re.sub(r"\{file:(?![/~]|\w:)", anchored, text), type=Json)


def _decoded(env: Mapping[str, str], name: str) -> Json:
    try:
        return msgspec.json.decode(homes.without_comments(env.get(name) or "{}"), type=Json)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"Cannot read the variable {name}: {error}. Correct it.") from None
