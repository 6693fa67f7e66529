"""A stand-in for an agent's own folder, for settings that it takes from nowhere else. The real one is not changed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from .._errors import InvalidInput


def user_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def share(real: Path, stand_in: Path, *, folders: Sequence[str] = (), files: Iterable[str] = ()) -> None:
    """Link these into `stand_in`. The folders are created if need be, since what goes in them must outlast it."""
    stand_in.mkdir(parents=True, exist_ok=True)
    for name in folders:
        (real / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in (*folders, *files):
        if (real / name).exists() and not (stand_in / name).exists():
            (stand_in / name).symlink_to(real / name, target_is_directory=(real / name).is_dir())


def entries(folder: Path, *, without: Iterable[str] = ()) -> set[str]:
    return {each.name for each in folder.glob("*")} - set(without)


def read_settings(file: Path) -> dict[str, Any]:
    """A JSON file that may have comments and trailing commas. One that is missing is empty."""
    text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    for noise in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"):
        text = re.sub(rf'("(?:[^"\\]|\\.)*")|{noise}', r"\1", text, flags=re.DOTALL)
    try:
        return msgspec.json.decode(text.strip() or "{}", type=dict[str, Any])
    except ValueError as error:
        raise InvalidInput(f"Cannot read {file}: {error}. Correct it.") from None
