"""A stand-in for an agent's own folder, for settings that it takes from nowhere else. The real one is not changed."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from .._errors import InvalidInput
from .._globbing import paths_in
from .._jsonc import without_comments as without_comments


def user_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def share(real: Path, stand_in: Path, *, folders: Sequence[str] = (), files: Iterable[str] = ()) -> None:
    """Link these into `stand_in`. The folders are created if need be, since what goes in them must outlast it."""
    stand_in.mkdir(parents=True, exist_ok=True)
    for name in folders:
        (real / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in (*folders, *files):
        if (real / name).exists() and not (stand_in / name).exists():
            link(real / name, stand_in / name)


def link(target: Path, place: Path) -> None:
    """Windows keeps symbolic links for administrators. Anyone may make a junction, or a hard link within a drive."""
    if sys.platform != "win32":
        place.symlink_to(target)
    elif target.is_dir():
        import _winapi

        _winapi.CreateJunction(str(target), str(place))
    elif target.drive.lower() == place.drive.lower():
        place.hardlink_to(target)
    else:
        import shutil

        shutil.copy2(target, place)


def entries(folder: Path, *, without: Iterable[str] = ()) -> set[str]:
    return {each.name for each in paths_in(folder, "*")} - set(without)


def read_settings(file: Path) -> dict[str, Any]:
    """A JSON file that may have comments and trailing commas. One that is missing is empty."""
    text = without_comments(file.read_text("utf-8-sig", "replace")) if file.is_file() else ""
    try:
        return msgspec.json.decode(text.strip() or "{}", type=dict[str, Any])
    except ValueError as error:
        raise InvalidInput(f"Cannot read {file}: {error}. Correct it.") from None
