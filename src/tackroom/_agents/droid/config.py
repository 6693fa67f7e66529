"""What we must know of Droid's own config: the user's, and the deny rules of the workspace's."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from ..._driver import homes, instruction_files
from ..._driver.driver import Json
from ..._errors import InvalidInput

SKILL_FOLDERS = (".factory/skills", ".agents/skills", ".agent/skills")

SETTINGS = ("settings.json", "settings.local.json")

_MANAGED_FOLDERS = {"darwin": "/Library/Application Support/Factory", "win32": r"C:\Program Files\Factory"}
#: Where an administrator puts the organisation's settings. They can also come with the account.
MANAGED = Path(_MANAGED_FOLDERS.get(sys.platform, "/etc/factory"), "settings.json")


class UserConfig:
    """`~/.factory`. Droid goes on without a file that is broken, and so do we."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.home = Path(env.get("FACTORY_HOME_OVERRIDE") or homes.user_home(env))
        self.folder = self.home / ".factory"
        self._settings = [load(self.folder / name) for name in SETTINGS]
        self._legacy = load(self.folder / "config.json")

    @property
    def variables(self) -> list[str]:
        """Those that a model's key, a server's entry or a hook refers to."""
        return re.findall(r"\$\{?(\w+)", str([self._settings, self._legacy, load(self.folder / "mcp.json")]))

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
            folder / ".factory" / name for folder in instruction_files.repository_folders(cwd) for name in SETTINGS
        )
        lists = (settings.get("commandDenylist") for settings in (*self._settings, *map(load, files)))
        return [command for each in lists if isinstance(each, list) for command in each if isinstance(command, str)]


def forbids_our_hooks() -> bool:
    return load(MANAGED).get("allowManagedHooksOnly") is True


def load(file: Path) -> Json:
    try:
        return homes.read_settings(file)
    except (InvalidInput, OSError):
        return {}
