"""Copilot's hooks: the user's own, which may refuse a call but not approve one, and ours for the sandbox."""

import os
import re
import secrets
import shutil
import sys
from pathlib import Path
from typing import Any

from ..._driver import homes
from ..._driver.driver import Driver, Json
from ..._errors import InvalidInput
from . import hook

#: The events at which a hook can approve a call, so that nobody is asked.
_DECIDING = ("pretooluse", "permissionrequest")
_COMMANDS = ("bash", "powershell", "command", "windows", "linux", "osx", "exec", "args")


def may_approve(file: Path) -> bool:
    return file.is_file() and bool(re.search("|".join(_DECIDING), file.read_text("utf-8", "replace"), re.IGNORECASE))


def _ours(*args: str) -> Json:
    return {"type": "command", "exec": sys.executable, "args": ["-I", "-S", hook.__file__, *args]}


def sandbox_plugin(driver: Driver) -> Path:
    """Copilot has no setting for its shell. The hooks of a plug-in that it is given run after all others."""
    driver.write_file("plugin/plugin.json", {"name": "tackroom"})
    hooks = {"preToolUse": [_ours("confine") | {"matcher": "bash"}]}
    return driver.write_file("plugin/hooks.json", {"version": 1, "hooks": hooks}).parent


class Narrowing:
    """Makes copies of the user's files in which each hook that could approve is run by `hook.py`."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def of_settings(self, value: Any, *, deciding: bool = False) -> Any:
        if isinstance(value, list):
            return [self.of_settings(each, deciding=deciding) for each in value]
        if not isinstance(value, dict):
            return value
        if deciding and "hooks" not in value:  # Claude's format puts them in groups.
            return self._of_hook(value)
        return {k: self.of_settings(v, deciding=deciding or k.lower() in _DECIDING) for k, v in value.items()}

    def _of_hook(self, given: Json) -> Json:
        if given.get("type") == "http":
            rest: Json = {key: given[key] for key in ("matcher", "timeout", "timeoutSec") if key in given}
            return rest | _ours("post", str(self._driver.write_file(f"hooks/{secrets.token_hex(8)}.json", given)))
        rest = {key: value for key, value in given.items() if key not in _COMMANDS}
        if given.get("exec"):
            return rest | _ours("run", given["exec"], *given.get("args", []))
        if sys.platform == "win32":
            keys, shell = ("powershell", "windows"), ["powershell", "-NoProfile", "-Command"]
        else:
            keys, shell = ("bash", "osx" if sys.platform == "darwin" else "linux"), ["bash", "--norc", "-c"]
            shell[0] = shutil.which("bash", path=os.defpath) or "bash"
        text = next(filter(None, map(given.get, (*keys, "command"))), None)
        return rest | _ours("run", *shell, text) if text else given

    def of_folder(self, real: Path, place: str, *patterns: str) -> Path:
        """The folder itself, unless one of these files in it has such a hook."""
        if not (files := [file for pattern in patterns for file in real.glob(pattern) if may_approve(file)]):
            return real
        copy = self._driver.scratch / place
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(real, copy, ignore_dangling_symlinks=True)
        for file in files:
            name = f"{place}/{file.relative_to(real)}"
            (self._driver.scratch / name).unlink()
            try:
                self._driver.write_file(name, self.of_settings(homes.read_settings(file)))
            except InvalidInput:  # Copilot skips such a file too.
                continue
        return copy

    def of_plugins(self, config: Json) -> Json:
        plugins = []
        for number, plugin in enumerate(config.get("installedPlugins") or []):
            if path := plugin.get("cache_path"):
                path = self.of_folder(Path(path), f"plugins/{number}", "*.json", "*/*.json", ".github/*/*.json")
            plugins.append(plugin | {"cache_path": str(path)} if path else plugin)
        return config | {"installedPlugins": plugins} if plugins else config
