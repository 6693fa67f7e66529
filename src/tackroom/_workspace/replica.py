"""A private copy of a work tree as it is now, for an agent to work in: its edits, its history and what is installed.

It is a repository of its own that borrows the original's objects, so nothing is written in the original's git folder.
"""

import asyncio
import contextlib
import glob
import os
import shutil
import stat
from collections.abc import AsyncIterator, Awaitable, Collection, Iterator
from pathlib import Path

import platformdirs

from .._errors import TackroomError
from .copies import in_steps, private_folder
from .environment import Environment
from .git import Git, GitError
from .leftovers import LITTER, with_parents
from .relocation import Relocation
from .survey import Survey

#: How much of the other ignored files comes along, the smallest first. A file counts as one block at least.
IGNORED_BYTES, _BLOCK = 256 * 2**20, 4096
#: Of a git folder: what its work trees share, and what is each one's own.
_SHARED = ("config", "refs", "packed-refs", "reftable", "shallow", "info", "hooks", "git-crypt")
_OWN = ("HEAD", "index", "sharedindex.*", "MERGE_HEAD", "MERGE_MSG")
#: These name the place where they were made, or are made again in a moment.
_CACHES = (
    *("__pycache__", ".tox", ".nox", ".hypothesis", ".coverage", "htmlcov", ".cache", ".gradle", "CMakeFiles"),
    *(".next", ".turbo", ".vite", ".vite-temp", ".nyc_output", ".eslintcache"),
)
_CACHE_MARKS = ("CACHEDIR.TAG", "CMakeCache.txt")


class Replica:
    """The copy at `top` of the work tree that `survey` describes."""

    def __init__(self, survey: Survey, top: Path, environment: Environment) -> None:
        self.top, self.environment = top, environment
        #: The folders of the original that git reads in the copy.
        self.borrowed: list[Path] = []
        #: The ignored files and folders that were too large, from the top.
        self.left_out: list[str] = []
        self._survey = survey
        self._room = IGNORED_BYTES

    def is_installed(self, path: str) -> bool:
        return any(part in self.environment.paths or part.endswith("node_modules") for part in with_parents(path))

    async def ignored_files(self) -> dict[str, tuple[int, int, int]]:
        """Each with its inode, size and time of last change, but for those in caches. An empty folder ends in `/`."""
        found: dict[str, tuple[int, int, int]] = {}

        def walk(path: str) -> Iterator[None]:
            place = f"{self.top}/{path}"
            with contextlib.suppress(OSError):
                if not stat.S_ISDIR((about := os.lstat(place)).st_mode):
                    found[path] = about.st_ino, about.st_size, about.st_ctime_ns
                elif not _is_cache(Path(place)):
                    if not (names := os.listdir(place)):
                        found[f"{path}/"] = 0, 0, 0
                    for name in names:
                        yield from walk(f"{path}/{name}") if name != ".git" else ()
                    yield

        ignored = (await Survey.of(self.top)).all_ignored()
        await in_steps(step for path in ignored if not _is_cache(self.top / path) for step in walk(path))
        return found

    async def _fill(self, survey: Survey, top: Path) -> None:
        relocation = self.environment.relocation
        await self._make_repository(survey.root, top)
        git = Git.of_checkout(top)
        writing = git.using("checkout.workers=0", GIT_LFS_SKIP_SMUDGE="1", GIT_NO_LAZY_FETCH="1")
        with contextlib.suppress(GitError):  # What it could not write is copied.
            await _to_the_end(writing("checkout-index", "-u", "-q", "-z", "--stdin", stdin=_listed(survey.clean)))
        converted: list[str] = []
        await in_steps(self._copy_the_rest(survey, top, relocation, converted))
        with contextlib.suppress(GitError):  # Until then `git status` would list them, by their size alone.
            if converted:
                await _to_the_end(git("update-index", "-z", "--stdin", stdin=_listed(converted)))
        for path, inner in survey.inner.items():
            await self._fill(inner, top / path)

    async def _make_repository(self, root: Path, top: Path) -> None:
        found = await Git.of_checkout(root)("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")
        own, common = map(Path, found.split("\n"))
        folder = top / ".git"

        def copy() -> Iterator[None]:
            (folder / "objects/info").mkdir(parents=True)
            (folder / "objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
            for source in (*(common / name for name in _SHARED), *(each for name in _OWN for each in own.glob(name))):
                if source.is_dir():  # Links are followed, or git would write through one to the original.
                    shutil.copytree(
                        source,
                        folder / source.name,
                        ignore=shutil.ignore_patterns("*.lock"),
                        ignore_dangling_symlinks=True,
                    )
                elif source.exists():
                    shutil.copy2(source, folder / source.name)
                yield

        await in_steps(copy())
        with contextlib.suppress(GitError):  # It is set in a submodule, and would lead git back to the original.
            await Git(top.parent)("config", "--file", str(folder / "config"), "--unset-all", "core.worktree")
        with (folder / "config").open("a") as config:
            config.write("\n[core]\n\tbare = false\n\tfsmonitor = false\n")
        # So that running the tests, or an environment that nobody has ignored, is never taken for the agent's work.
        here = [self._survey.root / path for path in self.environment.paths]
        installed = [f"/{glob.escape(path.relative_to(root).as_posix())}" for path in here if path.is_relative_to(root)]
        (folder / "info").mkdir(exist_ok=True)
        with (folder / "info/exclude").open("ab") as exclude:
            exclude.write(os.fsencode("\n".join(["", *LITTER.split(), *installed, ""])))
        self.borrowed += _with_alternates(common / "objects")

    def _copy_the_rest(self, survey: Survey, top: Path, relocation: Relocation, converted: list[str]) -> Iterator[None]:
        old, new = str(survey.root) + os.sep, str(top) + os.sep
        for path in survey.clean:  # With other line endings, or under a filter, a file is not as git writes it.
            if _size(old + path) != _size(new + path):
                converted.append(path)
                Path(new + path).unlink(missing_ok=True)
        root = self._survey.root
        apart = {str(root / path) for path in self.environment.paths if not os.path.lexists(self.top / path)}
        apart.add(str(self.top.parent.parent))  # The copies themselves, where a home folder is the repository.

        def wanted(path: str) -> bool:
            return apart.isdisjoint(old + part for part in with_parents(path))

        ignored = [path for path in survey.ignored if wanted(path) and not _is_cache(survey.root / path)]
        fitting = []
        for size, path in sorted((_weight(old + path, apart, self._room), path) for path in ignored):
            if size > self._room:
                self.left_out.append((survey.root / path).relative_to(root).as_posix())
            else:
                self._room -= size
                fitting.append(path)
        for path in [*converted, *survey.changed, *filter(wanted, survey.untracked), *fitting]:
            folder = os.path.dirname(old + path)
            if os.path.lexists(old + path) and os.path.realpath(folder) == folder and not os.path.lexists(new + path):
                os.makedirs(os.path.dirname(new + path), exist_ok=True)
                yield from relocation.copy(old + path, new + path, apart)


@contextlib.asynccontextmanager
async def replica(survey: Survey) -> AsyncIterator[Replica]:
    # Not in the temporary folder, which is often memory. Here it is likely to be on the workspace's own file system.
    async with private_folder(platformdirs.user_cache_path("tackroom", appauthor=False) / "copies") as holder:
        root = survey.root
        top, beside = holder / (root.name or "repository"), holder / f"{root.name}.environment"
        copy = Replica(survey, top, await asyncio.to_thread(Environment, root, top, beside, survey.outside_git()))
        try:
            await copy._fill(survey, top)
        except OSError as error:
            raise TackroomError(f"Cannot copy {root}: {error}.") from error
        await copy.environment.install()
        yield copy


async def _to_the_end(command: Awaitable[str]) -> None:
    """Git cannot be cancelled, and must not be writing in a folder that is being removed."""
    running = asyncio.ensure_future(command)
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


def _listed(paths: list[str]) -> str:
    return "".join(f"{path}\0" for path in paths)


def _size(path: str) -> int | None:
    try:
        return os.lstat(path).st_size
    except OSError:
        return None


def _is_cache(path: Path) -> bool:
    """A folder that ignores all that is in it is listed file by file, so the folder around counts too."""

    def is_marked(folder: Path) -> bool:
        marked = any(os.path.exists(folder / mark) for mark in _CACHE_MARKS)
        return marked and not any(os.path.exists(folder / name) for name in ("pyvenv.cfg", ".git"))

    return path.name in _CACHES or is_marked(path) or is_marked(path.parent)


def _weight(path: str, apart: Collection[str], most: int) -> int:
    """In bytes. The count stops once it is over `most`."""
    total = max(_size(path) or 0, _BLOCK)
    with contextlib.suppress(OSError):
        for name in () if os.path.islink(path) else os.listdir(path):
            if total <= most and (inner := path + os.sep + name) not in apart:
                total += _weight(inner, apart, most - total)
    return total


def _with_alternates(objects: Path) -> list[Path]:
    """A clone made with `--shared` or `--reference` borrows in its turn."""
    found = [objects.resolve()]
    for folder in found:
        with contextlib.suppress(OSError):
            named = os.fsdecode((folder / "info/alternates").read_bytes()).splitlines()
            found += {(folder / line).resolve() for line in named if line and line[0] != "#"} - set(found)
    return found
