"""What we must know of Droid's own config: the user's, and the workspace's, which it always loads."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._driver import homes, instruction_files
from ..._driver.driver import Json
from ..._errors import InvalidInput
from ..._options import Options

SKILL_FOLDERS = (".factory/skills", ".agents/skills", ".agent/skills")

_SETTINGS = ("settings.json", "settings.local.json")
# Settings may have comments, so they are searched and not parsed. An escape could spell any key.
_RUNS_CODE = re.compile(rb'"(hooks|enabledPlugins|env|customModels|mcp|mcpServers)"|\\u')


class UserConfig:
    """`~/.factory`. Droid goes on without a file that is broken, and so do we."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.home = Path(env.get("FACTORY_HOME_OVERRIDE") or homes.user_home(env))
        self.folder = self.home / ".factory"
        self._settings = [_load(self.folder / name) for name in _SETTINGS]
        self._legacy = _load(self.folder / "config.json")

    @property
    def variables(self) -> list[str]:
        """Those that a model's key, a server's entry or a hook refers to."""
        return re.findall(r"\$\{?(\w+)", str([self._settings, self._legacy, _load(self.folder / "mcp.json")]))

    @property
    def uses_bedrock(self) -> bool:
        return any("bedrock" in str(each.get("customModels")) for each in self._settings)

    def is_own_model(self, model: str | None) -> bool:
        """Whether this model, or else the default one, runs on the user's provider, and so needs no Factory login."""
        for settings in reversed(self._settings):
            defaults = settings.get("sessionDefaultSettings")
            model = model or (defaults.get("model") if isinstance(defaults, dict) else None) or settings.get("model")
        defined = self._legacy.get("custom_models") or any(each.get("customModels") for each in self._settings)
        return bool(defined) and str(model).startswith("custom:")

    def denied_commands(self, cwd: Path) -> list[str]:
        """The `commandDenylist` of the user and of the workspace."""
        files = (
            folder / ".factory" / name for folder in instruction_files.repository_folders(cwd) for name in _SETTINGS
        )
        lists = (settings.get("commandDenylist") for settings in (*self._settings, *map(_load, files)))
        return [command for each in lists if isinstance(each, list) for command in each if isinstance(command, str)]


def project_code(options: Options) -> Iterator[Path]:
    """The workspace's files that would run commands or send the conversation elsewhere."""
    users = _homes(options)
    cwd = options.cwd.resolve()
    for folder in (cwd, *cwd.parents):
        if folder not in users:
            for name in ("mcp.json", "hooks.json", "hooks/hooks.json", *_SETTINGS):
                file = folder / ".factory" / name
                if file.is_file() and (name not in _SETTINGS or _RUNS_CODE.search(file.read_bytes())):
                    yield file
        if (folder / ".git").exists():
            break


def leading_out(options: Options, folder: str) -> list[Path]:
    """The files in this folder of the workspace's `.factory` that lead out, but for those that Droid loads anyway."""
    if options.project_config:
        return []
    found = instruction_files.leading_out(options.cwd, [f".factory/{folder}/*.md"])
    users = [home / ".factory" / folder for home in _homes(options)]
    return [file for file in found if file.parent not in users and file.resolve().parent not in users]


def _homes(options: Options) -> set[Path]:
    return {Path.home().resolve(), Path(options.env.get("HOME") or Path.home()).resolve()}


def _load(file: Path) -> Json:
    try:
        return homes.read_settings(file)
    except (InvalidInput, OSError):
        return {}
