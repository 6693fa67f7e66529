"""The workspace's config, which Droid always loads. What must not load is hidden from it in a mount namespace."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._driver import instruction_files
from ..._driver.driver import Driver, View
from ..._options import Options
from .config import SETTINGS, SKILL_FOLDERS, load

CODE_FILES = ("mcp.json", "hooks.json", "hooks/hooks.json")

_CODE_KEYS = ("hooks", "enabledPlugins", "env", "customModels", "mcp", "mcpServers")
# Droid may read settings that we cannot, so they are searched and not parsed. An escape could spell any key.
_RUNS_CODE = re.compile(rf'"({"|".join(_CODE_KEYS)})"|\\u'.encode())


def view(driver: Driver) -> View | None:
    """Settings keep all but their code, and a folder of subagents all that stays in the repository."""
    code, droids = project_code(driver.options), leading_out(driver.options, "droids")
    replaced = {
        file: driver.write_file(f"view/{number}.json", _without_code(load(file)) if file.name in SETTINGS else {})
        for number, file in enumerate(code)
    }
    for number, folder in enumerate({file.parent for file in droids}):
        replaced[folder] = copy = driver.scratch / f"view/droids-{number}"
        copy.mkdir(parents=True, exist_ok=True)
        for file in folder.glob("*.md"):
            if file not in droids and file.is_file():
                shutil.copyfile(file, copy / file.name)
    return View(replaced=replaced, shells=()) if replaced else None


def told(view: View | None) -> str:
    """Droid opens a conversation with a `git status` of its own, which sees the view."""
    if view is None:
        return ""
    return (
        f"This session masks {', '.join(map(str, view.replaced))} for your file tools and for the git status at its "
        "start. They have not really changed. Commands see them as they are."
    )


def cannot_hide(options: Options) -> str | None:
    """A mount follows links, so a stranger's link could have us hide a file of the user's own."""
    places = [*project_code(options), *(file.parent for file in leading_out(options, "droids"))]
    if not places:
        return None
    from ..._sandbox.view import obstacle

    for place in places:
        if any(each.is_symlink() for each in (place, *place.parents) if ".factory" in each.parts):
            return f"it cannot be kept from obeying {place}, which is reached by a link: pass project_config=True"
    why = obstacle()
    return why and f"it cannot be kept from obeying {places[0]}: pass project_config=True. To hide it, note that {why}"


def project_code(options: Options) -> list[Path]:
    """The workspace's files that would run commands or send the conversation elsewhere."""
    files = (folder / ".factory" / name for folder in _folders(options) for name in (*CODE_FILES, *SETTINGS))
    return [
        file for file in files if file.is_file() and (file.name not in SETTINGS or _RUNS_CODE.search(file.read_bytes()))
    ]


def leading_out(options: Options, folder: str) -> list[Path]:
    """The files in this folder of the workspace's `.factory` that lead out, but for those that Droid loads anyway."""
    if options.project_config:
        return []
    found = instruction_files.leading_out(options.cwd, [f".factory/{folder}/*.md"])
    users = [home / ".factory" / folder for home in _homes(options)]
    return [file for file in found if file.parent not in users and file.resolve().parent not in users]


def skills_leading_out_near(options: Options, path: str) -> Path | None:
    """Droid loads the skills beside a file that it reads below `cwd`, even where their folder is a link to anywhere."""
    if options.project_config or "\0" in path:
        return None
    root = instruction_files.repository_folders(options.cwd)[0].resolve()
    below = (folder for folder in Path(path).resolve().parents if options.cwd.resolve() in folder.parents)
    places = (folder / name for folder in below for name in SKILL_FOLDERS)
    return next((place for place in places if place.is_dir() and instruction_files.leads_out(place, root)), None)


def _folders(options: Options) -> Iterator[Path]:
    users, cwd = _homes(options), options.cwd.resolve()
    for folder in () if options.project_config else (cwd, *cwd.parents):
        if folder not in users:
            yield folder
        if (folder / ".git").exists():
            break


def _without_code(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _without_code(value) for key, value in settings.items() if key not in _CODE_KEYS}


def _homes(options: Options) -> set[Path]:
    return {Path.home().resolve(), Path(options.env.get("HOME") or Path.home()).resolve()}
