"""Giving a private copy what is installed in the workspace, so that it needs no install and tests its own files.

An installed environment names the workspace in many places: the first line of each script, `.pth` files, the finders of
editable installs, links in `node_modules`. Left as they are, they would have a check import the user's files, and pass
whatever the copy holds. So each environment is copied and pointed at the copy, as are the variables that name it.
"""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from .._errors import TackroomError
from .._globbing import paths_in
from .._process.secrets import is_secret
from .copies import in_steps
from .leftovers import with_parents
from .relocation import Relocation
from .repository import remove_folder

_INSTALLED = ("node_modules", "*.egg-info")
#: The files of an environment that can name its place, or the project's.
_NAMING = (
    *("pyvenv.cfg", "bin/*", "Scripts/*", ".bin/*", ".modules.yaml", ".pnpm-workspace-state*"),
    *(
        f"{site}/site-packages/{name}"
        for site in ("lib*/python*", "Lib")
        for name in ("*.pth", "*.egg-link", "_*.py", "*.dist-info/direct_url.json")
    ),
)
#: Anything longer is a program, not a script or a table of paths.
_LONGEST_TEXT = 2**20
#: What an older Linux reads of a script's first line.
_LONGEST_SHEBANG = 127
_NEVER_MOVED = re.compile(r"HOME|PWD|OLDPWD|TMPDIR|XDG_.*|GIT_.*|TACKROOM_.*|_")


class Overlay(NamedTuple):
    """An environment that shows at `place` once it is mounted: `lower` as it is, under what differs in `upper`."""

    place: Path
    lower: Path
    upper: Path


class Environment:
    """What is installed in the workspace at `root`, for its copy in `folder`.

    `untracked` is what git does not have of the workspace. `beside` is a folder of the copy's own, outside it.
    """

    def __init__(self, root: Path, folder: Path, beside: Path, untracked: Iterable[str]) -> None:
        self._beside = beside
        #: What commands have to read there, and where the environments are that lie outside the workspace.
        self.tools, self.outside = beside / "tools", beside / "outside"
        self.root = root
        #: The folders that `install` has made, and those of them that are yet to be mounted.
        self.made: list[Path] = []
        self.overlays: list[Overlay] = []
        #: Its folders in the workspace, from the top.
        self.paths = _installed_in(root, untracked)
        self._sources = {folder / path: (root / path).resolve() for path in self.paths}
        to_the_copy = Relocation({root: folder})
        for number, active in enumerate(_active_environments(os.environ)):
            if active not in self._sources.values() and any(_corrections(active, to_the_copy)):
                self._sources[self.outside / str(number)] = active
        self.relocation = Relocation({source: place for place, source in self._sources.items()} | {root: folder})

    async def install(self, can_mount: Callable[[Path], bool] = lambda source: False) -> None:
        """Put in what the copy lacks. A folder that can be mounted over its source gets only what differs."""
        try:
            await in_steps(self._install(can_mount))
        except OSError as error:
            raise TackroomError(f"Cannot copy what is installed in {self.root}: {error}.") from error

    def variables(self, env: Mapping[str, str | None]) -> dict[str, str]:
        """Those that have to be different in the copy."""
        changed = {}
        for name, value in env.items():
            if value and not _NEVER_MOVED.fullmatch(name) and not is_secret(name):
                parts = [self._moved(part, surely=name.endswith("PATH")) for part in value.split(os.pathsep)]
                if (moved := os.pathsep.join(parts)) != value:
                    changed[name] = moved
        for name, first in (("PYTHONPATH", self.tools / "python"), ("PATH", self.tools / "bin")):
            if first.is_dir():
                changed[name] = os.pathsep.join(filter(None, [str(first), changed.get(name) or env.get(name)]))
        # The copy's `pyproject.toml` is newer than the install, so `uv run` would download a builder and install again.
        if (
            ".venv" in map(os.path.basename, self.paths)
            and (self.root / "uv.lock").exists()
            and "UV_NO_SYNC" not in env
        ):
            changed["UV_NO_SYNC"] = "1"
        return changed

    def _moved(self, value: str, *, surely: bool) -> str:
        """A file that only the workspace has, such as a login, stays. A search must never end there, though."""
        moved = self.relocation.text(value) if os.path.isabs(value) else value
        return moved if surely or os.path.exists(moved) else value

    def _install(self, can_mount: Callable[[Path], bool]) -> Iterator[None]:
        self.outside.mkdir(parents=True, exist_ok=True)
        (python := self.tools / "python").mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name("programs") / "sitecustomize.py", python)
        (python / "moves").write_bytes(os.fsencode("\0".join(each for move in self.relocation.moves for each in move)))
        for name, program in _linked_programs(self.relocation):
            (self.tools / "bin").mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (self.tools / "bin" / name).symlink_to(program)
        for place, source in self._sources.items():
            # A link in the way may be an agent's, and lead anywhere. A missing folder is a package that was removed.
            has_room = place.parent.resolve() == place.parent and (place.parent.is_dir() or _is_python(source))
            if os.path.lexists(place) or not has_room:
                continue
            remove_folder(made := self._beside / f"made-{len(self.made)}")
            made.mkdir()
            if not (mounted := can_mount(source)):
                yield from self.relocation.copy(str(source), str(made))
            yield from self._correct(source, made, links=mounted)
            place.parent.mkdir(parents=True, exist_ok=True)
            if mounted:
                self.overlays.append(Overlay(place, source, made))
                (place / "bin").mkdir(parents=True)
                for file in (*source.glob("pyvenv.cfg"), *source.glob("bin/python*")):  # A sandbox looks for these.
                    yield from self.relocation.copy(str(file), str(place / file.relative_to(source)))
            else:
                made.rename(place)  # Only now, so that a crash leaves no half of one there.
            self.made.append(place)

    def _correct(self, source: Path, folder: Path, *, links: bool) -> Iterator[None]:
        for path, correction in _corrections(source, self.relocation, links=links):
            (file := folder / path).parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            if isinstance(correction, str):
                file.symlink_to(correction)
            else:
                file.write_bytes(correction)
                shutil.copymode(source / path, file)
            yield


def _installed_in(root: Path, untracked: Iterable[str]) -> list[str]:
    listed = set(untracked)
    candidates = {part for path in listed for part in with_parents(path)}
    for path in listed:
        name = path.rpartition("/")[2]
        if name not in (".tox", ".nox", "node_modules") and os.path.isdir(root / path):  # tox makes its own again.
            with contextlib.suppress(OSError):
                candidates.update(f"{path}/{each.name}" for each in os.scandir(root / path) if each.is_dir())
    found: dict[str, None] = {}
    for path in sorted(candidates):
        # The last is the tree of links that setuptools makes for a strict editable install.
        named = any(fnmatchcase(path.rpartition("/")[2], each) for each in (*_INSTALLED, "__editable__.*"))
        if found.keys().isdisjoint(with_parents(path)) and (named or _is_python(root / path)):
            found[path] = None
    return [path for path in found if (root / path).is_dir() and not root.is_relative_to((root / path).resolve())]


def _is_python(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _active_environments(env: Mapping[str, str]) -> list[Path]:
    """The virtual environments that commands find, wherever they are."""
    folders = [env.get("VIRTUAL_ENV", ""), *map(os.path.dirname, env.get("PATH", "").split(os.pathsep))]
    return list(
        dict.fromkeys(
            Path(each).resolve() for each in folders if os.path.isabs(each) and os.path.exists(f"{each}/pyvenv.cfg")
        )
    )


def _linked_programs(relocation: Relocation) -> Iterator[tuple[str, str]]:
    """The commands on PATH that are links into the workspace, as after `npm link`, and where each is in the copy."""
    for folder in dict.fromkeys(os.environ.get("PATH", "").split(os.pathsep)):
        if os.path.isabs(folder) and folder not in ("/usr/bin", "/bin") and relocation.text(folder) == folder:
            with contextlib.suppress(OSError):
                for link in [entry for entry in os.scandir(folder) if entry.is_symlink()]:
                    real = os.path.realpath(link)
                    if relocation.path(real) != real and shutil.which(link.name) == link.path:
                        yield link.name, relocation.path(real)


def _corrections(source: Path, relocation: Relocation, *, links: bool = False) -> Iterator[tuple[Path, bytes | str]]:
    """The files that name an old place, with their new contents, and the links that do, with their new targets."""
    named = {file for pattern in _NAMING for file in paths_in(source, pattern) if file.parent.resolve() == file.parent}
    for file in named:
        if file.is_file() and not file.is_symlink() and file.stat().st_size <= _LONGEST_TEXT:
            text = os.fsdecode(file.read_bytes()) if os.access(file, os.R_OK) else ""
            if "\0" not in text and (moved := relocation.text(text)) != text:
                yield file.relative_to(source), os.fsencode(_startable(moved, text))
    for link in _links_in(str(source)) if links else ():
        if (target := relocation.link(link)) != os.readlink(link):
            yield Path(link).relative_to(source), target


def _links_in(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.is_symlink():
                yield entry.path
            elif entry.is_dir():
                yield from _links_in(entry.path)


def _startable(script: str, before: str) -> str:
    """The kernel cuts a first line at a space, or if it is long. What takes its place is both shell and Python."""
    first, _, rest = script.partition("\n")
    named = re.fullmatch(r"#! ?(/.*/python[^/ ]*)( .*)?", first)
    if not named or before.startswith(first) or (" " not in named[1] and len(os.fsencode(first)) <= _LONGEST_SHEBANG):
        return script
    return f"#!/bin/sh\n'''exec' {shlex.quote(named[1])}{named[2] or ''} \"$0\" \"$@\"\n' '''\n{rest}"
