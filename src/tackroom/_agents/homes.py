"""A stand-in for an agent's own folder, for settings that it takes from nowhere else. The real one is not changed."""

from collections.abc import Iterable, Mapping
from pathlib import Path


def user_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def share(real: Path, stand_in: Path, *, folders: Iterable[str] = (), files: Iterable[str] = ()) -> None:
    """Link these into `stand_in`. The folders are created if need be, since what goes in them must outlast it."""
    stand_in.mkdir(parents=True, exist_ok=True)
    for name in folders:
        (real / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        (stand_in / name).symlink_to(real / name, target_is_directory=True)
    for name in files:
        if (real / name).exists() and not (stand_in / name).exists():
            (stand_in / name).symlink_to(real / name, target_is_directory=(real / name).is_dir())


def entries(folder: Path, *, without: Iterable[str]) -> set[str]:
    return {each.name for each in folder.glob("*")} - set(without)
