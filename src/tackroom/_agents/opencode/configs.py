"""The user's and the project's config for OpenCode, which a session's own is laid over."""

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from ..._driver import homes, instruction_files
from ..._driver.driver import Driver, Json, Setup
from . import rules
from .files import Files

NAMES = ("opencode.json", "opencode.jsonc")
_GLOBAL_NAMES = ("config.json", *NAMES)
_NOT_SETTINGS = {"permission", "tools", "mode", "name", "disable", "hidden"}


class Configs:
    """Each is merged from its files in OpenCode's order."""

    def __init__(self, setup: Setup) -> None:
        options, env = setup.options, {**setup.withheld, **setup.env}
        self.home = homes.user_home(env)
        self._base = Path(setup.env.get("XDG_CONFIG_HOME") or self.home / ".config")
        self._files = own = Files(env, self.home)

        def variable(name: str, *, in_strings: bool = True) -> Json:
            return own.decoded(env.get(name, ""), options.cwd, f"the variable {name}", in_strings=in_strings)

        layers = [own.config(self._base / "opencode" / name) for name in _GLOBAL_NAMES]
        layers += [own.config(options.cwd / named) for named in [env.get("OPENCODE_CONFIG")] if named]
        layers.append(own.agents(self._base / "opencode"))
        for folder in filter(None, [self.home / ".opencode", env.get("OPENCODE_CONFIG_DIR")]):
            layers += _in_folder(own, options.cwd / folder)
        layers.append(variable("OPENCODE_CONFIG_CONTENT"))
        layers += [{"permission": given} for given in [variable("OPENCODE_PERMISSION")] if given]
        #: What the user gives in the variable that our own config takes. Secrets stay behind their placeholders.
        self.inline = variable("OPENCODE_CONFIG_CONTENT", in_strings=False)

        folders = instruction_files.repository_folders(options.cwd)
        # A stranger's text must not bring a variable or a file of the user's before the model.
        theirs = own if options.project_config else Files({"HOME": str(self.home)}, self.home, folders[0].resolve())
        found = [theirs.config(folder / name) for folder in folders for name in NAMES]
        found += [layer for folder in reversed(folders) for layer in _in_folder(theirs, folder / ".opencode")]
        self.stray = theirs.stray

        user: Json = reduce(merged, layers)
        project: Json = reduce(merged, found)
        #: The config that OpenCode will run on, and the project's where that is left out of it.
        self.loaded: Json = merged(user, project) if options.project_config else user
        self.unloaded = {} if options.project_config else project
        #: The agent that the user would talk to.
        self.agent: str = self.loaded.get("default_agent") or "build"

    def rulesets(self, agent: str) -> list[rules.Ruleset]:
        return [rules.of_config(config, agent, self.home) for config in (self.unloaded, self.loaded)]

    def agent_settings(self) -> Json:
        """The model, prompt and the like that the user has given their own agent."""
        own = _agents(self.loaded).get(self.agent, {}) | self._words(self.agent)
        return {key: value for key, value in own.items() if key not in _NOT_SETTINGS}

    def subagents(self, built_in: Iterable[str]) -> Json:
        """Each that the model could hand work to, with what OpenCode would not know of it without the project."""
        modes: Json = {name: {"mode": "primary"} for name in ("build", "plan", "compaction", "summary", "title")}
        agents = reduce(merged, [modes, {name: {} for name in built_in}, _agents(self.loaded), _agents(self.unloaded)])
        usable = [name for name, each in agents.items() if each.get("mode") != "primary" and not each.get("disable")]
        return {name: self._words(name) for name in usable}

    def _words(self, agent: str) -> Json:
        """The project's choice of a model is not among them, since it says where the code is sent."""
        given = _agents(self.unloaded).get(agent, {})
        return {key: given[key] for key in ("description", "prompt") if given.get(key) and isinstance(given[key], str)}

    def variables(self, model: str | None) -> list[str]:
        """Those that the config names, and the usual one for the key of the model's provider."""
        providers = self.loaded.get("provider") or {}
        names = [name for each in providers.values() if isinstance(each, dict) for name in each.get("env", [])]
        used = [*providers, *(str(each).partition("/")[0] for each in (model, self.loaded.get("model")) if each)]
        return [*self._files.variables, *names, *(re.sub(r"\W", "_", each).upper() + "_API_KEY" for each in used)]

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


def _in_folder(files: Files, folder: Path) -> Iterator[Json]:
    yield from (files.config(folder / name) for name in NAMES)
    yield files.agents(folder)


def _agents(config: Json) -> dict[str, Json]:
    agents = config.get("agent")
    return {name: each for name, each in agents.items() if isinstance(each, dict)} if isinstance(agents, dict) else {}
