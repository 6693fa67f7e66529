"""What git must be able to read, outside `cwd`, to tell the truth inside a sandbox."""

import asyncio
import contextlib
import os
import re
import tempfile
from pathlib import Path

from msgspec import Struct

from .._workspace.git import Git, GitError, git

#: Git does not track these, but they hold what was installed or built, and no secret.
_INSTALLED = {"node_modules", ".venv", "venv", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "target"}
#: Makefiles and scripts include these if they are there, and stop at a folder.
_INCLUDED = (".env", ".envrc")
#: bubblewrap takes at most 9,000 arguments, and is slow long before that.
MOST_MOUNTS = 500


class Around(Struct):
    read: list[Path] = []
    links: dict[Path, Path] = {}
    empty: list[Path] = []


async def around(cwd: Path, home: Path) -> Around:
    """A linked worktree's and a submodule's git folders lie elsewhere, and `cwd` may be just a part of a work tree."""
    found = Around()
    with contextlib.suppress(GitError):
        said = await git(cwd, "rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir", "--show-cdup")
        git_dir, common, up = (said + "\n").split("\n")[:3]
        top = Path(os.path.normpath(cwd / up))
        if up and (home.is_relative_to(top) or Path(tempfile.gettempdir()).resolve().is_relative_to(top)):
            return found  # A repository of the user's own settings is not the project's.
        found.read += [Path(git_dir).resolve(), Path(common).resolve()]
        if up:
            found.read.append(top / ".git")
            await _add_tracked(found, top, cwd)
    return found


async def _add_tracked(found: Around, top: Path, cwd: Path) -> None:
    """Git would report the rest of the work tree as deleted. It has those files anyway, but not the untracked ones."""
    listed, others = await asyncio.gather(
        Git(top).names("ls-files", "--stage"), Git(top).names("ls-files", "--others", "--directory")
    )
    modes = {entry.partition("\t")[2]: entry[:6] for entry in listed}
    closed = {name.rstrip("/") for name in others if os.path.basename(name.rstrip("/")) not in _INSTALLED}
    closed |= {name for name, mode in modes.items() if mode == "160000"} | {str(cwd.relative_to(top)), ".git"}
    mixed = {str(above) for name in closed for above in Path(name).parents}
    waiting = [top]
    for folder in waiting:
        for path in sorted(folder.iterdir()):
            name = str(path.relative_to(top))
            if path == cwd or len(found.read) + len(found.links) > MOST_MOUNTS:
                continue
            if name in closed and not cwd.is_relative_to(path):
                found.empty += [path] if name in modes else []
            elif path.is_symlink():
                found.links[path] = path.readlink()
            elif name not in mixed:
                found.read.append(path)
            elif name not in closed:
                waiting.append(path)


async def unseen_files(cwd: Path) -> list[Path]:
    """Those of the included files that can be made without git showing them."""
    try:
        names = (await git(cwd, "check-ignore", *_INCLUDED)).split()
    except GitError as error:
        names = [] if error.exit_code == 1 else [*_INCLUDED]  # Any other code means that there is no repository.
    return [cwd / name for name in names]


async def vacant_submodules(folder: Path) -> list[Path]:
    """Those that are not checked out. `git status` would enter a repository made there, and obey its config."""
    vacant: list[Path] = []
    with contextlib.suppress(GitError):
        listed = await git(folder, "ls-files", "-z", "--stage")
        for name in re.findall(r"(?:^|\0)160000 [^\t]*\t([^\0]+)", listed):
            path = folder / name
            checked_out = (path / ".git").is_file() or (path / ".git/HEAD").exists()
            vacant += await vacant_submodules(path) if checked_out and name != "./" else [path]
    return [path for path in vacant if path != folder]
