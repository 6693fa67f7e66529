"""Private copies of a repository's tracked files, which outlast neither their block nor this process."""

import asyncio
import contextlib
import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from .._errors import InvalidInput, TackroomError
from .._process.process import Process
from .git import GitError, git, git_bytes
from .repository import remove_folder
from .scratch import locked

T = TypeVar("T")

#: A ref under `refs/replace` would have git show other contents than a commit holds.
AS_COMMITTED = {"GIT_NO_REPLACE_OBJECTS": "1"}
#: About how many bytes of a revision's files are in memory at a time.
_BATCH = 32 * 2**20
_PREFIX = "tackroom-copy-"
#: Unless it is dismissed, it holds out until it is killed. So has an agent been by then, that wrote in the folder.
_WAITING = "import os, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); os.read(0, 1) or time.sleep(2)"
_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"


class _Blob(Struct, frozen=True):
    """A file's contents in the objects of `repository`, which is a submodule for the files of one."""

    repository: Path
    id: str
    mode: str
    size: int = 0


class TrackedFiles:
    """The files of one revision, or else those that git tracks as they are now, with those of submodules.

    Paths start at `root`, the top of the work tree. A submodule that is not checked out has no files.
    """

    def __init__(self, root: Path, files: dict[str, _Blob | None]) -> None:
        self.root = root
        #: `None` stands for the file in the work tree.
        self._files = files

    @classmethod
    async def of(cls, cwd: Path, revision: str | None = None) -> "TrackedFiles":
        """Raises `GitError` outside a work tree, and `InvalidInput` for a revision that is not there."""
        root = Path(await git(cwd, "rev-parse", "--show-toplevel"))
        if revision is None:
            return cls(root, await _in_work_tree(root))
        try:
            named = await git(root, "rev-parse", "--verify", "--end-of-options", revision)
            return cls(root, await _in_revision(root, named))
        except (GitError, ValueError):
            raise InvalidInput(f"{root} has no revision {revision!r}. Fetch it, or name another.") from None

    def __contains__(self, path: object) -> bool:
        return path in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def id_of(self, path: str) -> str:
        """Git's name for a file's contents. It is empty for one that is absent, or that is read from the work tree."""
        return blob.id if (blob := self._files.get(path)) else ""

    def taking(self, paths: Iterable[str], other: "TrackedFiles | None" = None) -> "TrackedFiles":
        """These files, but with `paths` as they are in `other`, and absent where that lacks them."""
        files = dict(self._files)
        for path in paths:
            files.pop(path, None)
            if other and path in other:
                files[path] = other._files[path]
        return TrackedFiles(self.root, files)

    async def link_at(self, path: str) -> str | None:
        """Where the file leads, if it is a link."""
        if blob := self._files[path]:
            return os.fsdecode((await _contents([blob]))[0]) if blob.mode == _LINK else None
        return os.readlink(self.root / path) if (self.root / path).is_symlink() else None

    async def read(self, path: str, limit: int) -> bytes:
        """Up to `limit` bytes. A link is not followed, and reads as empty."""
        if blob := self._files[path]:
            return b"" if blob.mode == _LINK else (await _contents([blob]))[0][:limit]

        def read() -> bytes:
            with contextlib.suppress(OSError):
                if not (self.root / path).is_symlink():
                    with (self.root / path).open("rb") as file:
                        return file.read(limit)
            return b""

        return await asyncio.to_thread(read)

    async def copy_to(self, folder: Path, leave_out: Callable[[str], bool]) -> None:
        """Contents are written as they are stored, so no attribute and no filter of the repository's has a say."""
        paths = await asyncio.to_thread(lambda: [path for path in self._files if not leave_out(path)])
        writer = _Writer(folder)
        await _each(lambda path: writer.copy(path, self.root / path), [p for p in paths if not self._files[p]])
        for batch in _batches((path, blob) for path in paths if (blob := self._files[path])):
            contents = await _contents([blob for _, blob in batch])
            files = [(path, blob.mode, data) for (path, blob), data in zip(batch, contents, strict=True)]
            await _each(lambda file: writer.write(*file), files)
        await _each(lambda finish: finish(), [writer.make_links])


@contextlib.asynccontextmanager
async def private_folder(under: Path | None = None) -> AsyncIterator[Path]:
    """An empty folder. If this process is killed, the guardian of a child that only waits removes it.

    If that is killed too, the next one that is made removes it, since nobody holds its lock.
    """
    parent = under or Path(tempfile.gettempdir())
    try:
        parent.mkdir(parents=True, exist_ok=True)
        holder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
    except OSError as error:
        raise TackroomError(f"Cannot make a private folder in {parent}: {error.strerror}.") from None
    keeper = Process(lambda _: None)
    with locked(holder):
        try:
            waiting = [sys.executable, "-I", "-S", "-c", _WAITING]
            await keeper.start(waiting, cwd=holder.parent, env=os.environ, scratch=holder)
            await _each(_remove_if_abandoned, parent.glob(f"{_PREFIX}*"))
            yield holder
        finally:
            try:
                await _each(_remove, [holder], finish=True)
            finally:
                keeper.write(b".")
                await keeper.stop()


def _remove(folder: Path) -> None:
    with contextlib.suppress(OSError):
        remove_folder(folder)


def _remove_if_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if not folder.is_symlink() and any(folder.iterdir()):  # An empty one may be about to be locked.
            with locked(folder, wait=False):
                remove_folder(folder)


@contextlib.asynccontextmanager
async def private_copy(files: TrackedFiles, leave_out: Callable[[str], bool] = lambda _: False) -> AsyncIterator[Path]:
    """The files in a folder of their own, with no link that leads out of it, and no history, config or hook."""
    async with private_folder() as holder:
        folder = holder / (files.root.name or "repository")
        # Without a repository of its own, git would take tracked files named HEAD and config for one, and obey them.
        await git(holder, "init", "--quiet", "--template=", str(folder))
        try:
            await files.copy_to(folder, leave_out)
        except OSError as error:
            raise TackroomError(f"Cannot copy {files.root} to a temporary folder: {error}.") from error
        yield folder


async def _in_work_tree(root: Path) -> dict[str, _Blob | None]:
    listing = await git(root, "ls-files", "-z", "--stage", "-v")
    files: dict[str, _Blob | None] = {}
    for path, (tag, mode, id, _), kind in await asyncio.to_thread(lambda: list(_present(root, _entries(listing)))):
        if mode == _SUBMODULE:
            if _is_checked_out(root, path):
                files |= _below(path, await _in_work_tree(root / path))
        elif tag == "S" or tag.islower():  # The user has told git to overlook local edits, which are often keys.
            files[path] = _Blob(root, id, mode)
        elif stat.S_ISREG(kind) or stat.S_ISLNK(kind):
            files[path] = None
    return files


async def _in_revision(root: Path, revision: str) -> dict[str, _Blob | None]:
    files: dict[str, _Blob | None] = {}
    listing = await git(root, "ls-tree", "-z", "-r", "--long", revision, env=AS_COMMITTED)
    for path, (mode, _, id, size) in _entries(listing):
        if mode != _SUBMODULE:
            files[path] = _Blob(root, id, mode, int(size))
        elif _is_checked_out(root, path):
            with contextlib.suppress(GitError):  # That commit of it has not been fetched.
                files |= _below(path, await _in_revision(root / path, id))
    return files


def _entries(listing: str) -> Iterator[tuple[str, list[str]]]:
    """Each path with its other fields. A tree can be made to hold paths that git itself would not check out."""
    for entry in filter(None, listing.split("\0")):
        fields, _, path = entry.partition("\t")
        names = Path(path).parts
        if not Path(path).anchor and not any(name.lower().rstrip(". ") in ("", ".git", "git~1") for name in names):
            yield path, fields.split()


def _present(root: Path, entries: Iterable[tuple[str, list[str]]]) -> Iterator[tuple[str, list[str], int]]:
    """With its `st_mode`, each entry that is there, and not just behind a link that has replaced its folder."""
    direct: dict[Path, bool] = {}
    for path, fields in entries:
        if (folder := (root / path).parent) not in direct:
            direct[folder] = Path(os.path.realpath(folder)) == folder
        if direct[folder] and os.path.lexists(root / path):
            yield path, fields, os.lstat(root / path).st_mode


def _is_checked_out(root: Path, path: str) -> bool:
    return Path(os.path.realpath(root / path)) == root / path and os.path.exists(root / path / ".git")


def _below(folder: str, files: dict[str, _Blob | None]) -> dict[str, _Blob | None]:
    return {f"{folder}/{path}": blob for path, blob in files.items()}


def _batches(blobs: Iterable[tuple[str, _Blob]]) -> list[list[tuple[str, _Blob]]]:
    batches: list[list[tuple[str, _Blob]]] = []
    size = 0
    for path, blob in blobs:
        if not batches or size > _BATCH or batches[-1][0][1].repository != blob.repository:
            batches.append([])
            size = 0
        batches[-1].append((path, blob))
        size += blob.size
    return batches


async def _contents(blobs: Sequence[_Blob]) -> list[bytes]:
    """The blobs are all of one repository."""
    ids = "".join(f"{blob.id}\n" for blob in blobs).encode()
    stream = await git_bytes(blobs[0].repository, "cat-file", "--batch", stdin=ids, env=AS_COMMITTED)
    contents, position = [], 0
    for blob in blobs:
        start = stream.index(b"\n", position) + 1
        if not (size := stream[position:start].split()[-1]).isdigit():
            raise GitError(f"{blob.repository} lacks the object {blob.id}. Fetch it.")
        contents.append(stream[start : start + int(size)])
        position = start + int(size) + 1
    return contents


class _Writer:
    """Fills a folder. Links come last, so that nothing is written through one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._links: dict[Path, str] = {}

    def copy(self, path: str, source: Path) -> None:
        with contextlib.suppress(FileNotFoundError):  # It was deleted a moment ago.
            if source.is_symlink():
                self._links[self._place(path)] = os.readlink(source)
            else:
                shutil.copy(source, self._place(path))

    def write(self, path: str, mode: str, data: bytes) -> None:
        place = self._place(path)
        if mode == _LINK:
            self._links[place] = os.fsdecode(data)
        else:
            place.write_bytes(data)
            place.chmod(0o755 if mode == _EXECUTABLE else 0o644)

    def make_links(self) -> None:
        """One link can carry another out, so each is judged once all are there. One that leads nowhere goes too."""
        for place, target in self._links.items():
            with contextlib.suppress(OSError, ValueError):  # Its name is taken, or Windows does not allow links.
                place.symlink_to(target)
        for place in [place for place in self._links if place.is_symlink() and not self._stays_inside(place)]:
            place.unlink()

    def _stays_inside(self, link: Path) -> bool:
        return os.path.exists(link) and Path(os.path.realpath(link)).is_relative_to(self._folder)

    def _place(self, path: str) -> Path:
        (place := self._folder / path).parent.mkdir(parents=True, exist_ok=True)
        return place


async def in_steps(steps: Iterator[None]) -> None:
    """Run a generator on a thread, where a cancel stops it at its next `yield`."""
    await _each(lambda _: None, steps)


async def _each(action: Callable[[T], object], items: Iterable[T], *, finish: bool = False) -> None:
    """On a thread. A cancel stops it between two items, unless it is to `finish`, and waits until it has stopped."""
    stop = threading.Event()

    def work() -> None:
        for item in items:
            if stop.is_set() and not finish:
                return
            action(item)

    working = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        await asyncio.shield(working)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.wait([working])
        raise
