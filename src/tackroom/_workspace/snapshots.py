"""A folder of a git work tree at one moment, and what has changed in it since. The repository is only read.

Most files are as the index says, and git has their bytes. A snapshot is that index, and a copy of each of the other
files, in a temporary file without a name, which goes when we do. It has every file that is tracked or not ignored.
Those of a submodule, or of any other repository inside, are there like the rest.
"""

import asyncio
import contextlib
import hashlib
import os
import posixpath
import stat
import tempfile
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from . import moves
from .applying import repair
from .baseline import Baseline, Entry, Repository
from .changes import Changes, FileChange, Version, parents
from .disk import Disk
from .git import Git, GitError
from .leftovers import Sieve

#: The most bytes that are kept of one file, and of one snapshot or one side of a turn's changes.
LARGEST_FILE = 50 * 2**20
LARGEST_TOTAL = 500 * 2**20
#: Nanoseconds by which the times of files may lag behind the clock.
_CLOCK_TICK = 2 * 10**7


class _Shelf:
    """Copies of files, one after the other. It lasts as long as any snapshot has something on it."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(buffering=0), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def put(self, data: bytes) -> "_Copy":
        with self._lock:
            self._file.seek(self.size)
            if self._file.write(data) != len(data):
                raise OSError("The disk is full.")
            self.size += len(data)
            return _Copy(self, self.size - len(data), len(data))

    def get(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


class _Copy(NamedTuple):
    shelf: _Shelf
    start: int
    size: int


class _Seen(NamedTuple):
    """A file as we found it. Its bytes are in a copy of ours, in a blob of git's, or could not be kept."""

    mode: int
    stamp: tuple[int, ...]
    #: Whether it was old enough then that a later write must give it another stamp.
    settled: bool
    content: _Copy | bytes | None


class _Survey(Struct):
    """What a work tree has beyond the files for which its index vouches."""

    differing: dict[bytes, Entry]
    files: set[bytes] = set()
    folders: set[bytes] = set()
    ignored: set[bytes] = set()


class _Part(NamedTuple):
    """One repository's share of a snapshot. `prefix` leads to it from the outer one, and other paths start in it."""

    prefix: bytes
    baseline: Baseline
    survey: _Survey
    seen: dict[bytes, _Seen | None]


class Snapshot(NamedTuple):
    taken: int
    parts: list[_Part]
    #: Some ignored files, by which one that is moved and edited can be known again.
    sample: dict[bytes, bytes]

    def untracked_folders(self) -> set[bytes]:
        """With the ignored paths, of which only some are folders."""
        return {part.prefix + path for part in self.parts for path in part.survey.folders | part.survey.ignored}

    def uncommitted(self) -> set[bytes]:
        """The files whose bytes git may not have."""
        return {part.prefix + path for part in self.parts for path in part.survey.files}

    def tracked_folders(self) -> set[bytes]:
        inner = {posixpath.dirname(part.prefix + path) for part in self.parts for path in part.baseline.tracked()}
        return inner.union(*map(parents, inner))


class Snapshots:
    """Takes snapshots of `cwd`. A file that git does not have is read once, until it changes.

    In a private copy, a file that comes from an ignored place is a new one like any other, since its original is safe.
    """

    def __init__(self, cwd: Path, *, is_a_copy: bool = False) -> None:
        self._cwd, self._is_a_copy = cwd, is_a_copy
        self._outer: Repository | None = None
        self._shelf: _Shelf | None = None
        self._latest: dict[bytes, _Part] = {}

    async def take(self) -> Snapshot:
        if not self._cwd.is_dir():
            raise GitError("That folder no longer exists.")
        with _as_git_error():
            outer = self._outer = self._outer or await Repository.find(Git(self._cwd))
            await repair(outer.root, outer.git_dir)
            taken, surveyed = time.time_ns(), await self._survey_all(b"", outer, outer)
            parts = await asyncio.to_thread(self._keep, surveyed)
            sample = {}
            if not self._is_a_copy and (ignored := [p.prefix + path for p in parts for path in p.survey.ignored]):
                sample = await asyncio.to_thread(moves.sample, Disk(os.fsencode(outer.root)), ignored)
        self._latest = {part.prefix: part for part in parts}
        return Snapshot(taken, parts, sample)

    async def changes_since(self, snapshot: Snapshot) -> Changes:
        """A file that the snapshot has counts even if it is ignored by now."""
        outer = snapshot.parts[0].baseline.repository
        changes = Changes(root=os.fsencode(outer.root), under=os.fsencode(outer.under))
        with _as_git_error():
            for part in snapshot.parts:
                await _Comparison(snapshot, part, changes).add()
            if not self._is_a_copy and any(file.before is None for file in changes.files):
                await _set_aside_what_was_moved_in(changes, snapshot)
        changes.files.sort(key=lambda file: file.path)
        disk, leading = Disk(changes.root), {folder for file in changes.files for folder in parents(file.path)}
        were = {part.prefix + folder for part in snapshot.parts for folder in part.survey.folders}
        were |= {folder for file in changes.files if file.before for folder in parents(file.path)}
        changes.folders.extend(sorted(filter(disk.is_folder, leading & were)))
        return changes

    async def work_since(self, snapshot: Snapshot) -> Changes:
        """The changes, less what running the tests leaves behind.

        A folder in which git tracks a file is no cache, whatever its name. Nor is one that has only now been marked so.
        """
        changes = await self.changes_since(snapshot)

        def litter(paths: Iterable[bytes], known: Collection[str]) -> set[bytes]:
            sieve = Sieve(changes.top, known, {})
            return {path for path in paths if sieve.sort(os.fsdecode(path)).kind == "litter"}

        if left := litter([*(file.path for file in changes.files), *changes.unsaved], ()):
            disk, since = Disk(changes.root), snapshot.taken - _CLOCK_TICK
            marks = {folder: disk.stat(folder + b"/CACHEDIR.TAG") for folder in changes.folders}
            newly_marked = {folder for folder, mark in marks.items() if mark and mark.st_ctime_ns >= since}
            left = litter(left, set(map(os.fsdecode, snapshot.tracked_folders() | newly_marked)))
        files = [file for file in changes.files if file.path not in left]
        return replace(changes, files=files, unsaved=[path for path in changes.unsaved if path not in left])

    def close(self) -> None:
        self._shelf, self._latest = None, {}

    async def _survey_all(self, prefix: bytes, repository: Repository, outer: Repository) -> list[_Part]:
        latest, inner = self._latest.get(prefix), []
        earlier = latest.baseline if latest else None
        baseline = earlier if earlier and earlier.is_current else Baseline(repository, outer, earlier)

        async def is_a_repository(folder: bytes) -> bool:
            root = repository.root / os.fsdecode(folder)
            if os.path.lexists(root / ".git"):
                with contextlib.suppress(GitError):  # A damaged one is a folder like any other.
                    found = await Repository.find(Git.of_checkout(root))
                    if found.root == root:
                        inner.extend(await self._survey_all(prefix + folder + b"/", found, outer))
                        return True
            return False

        survey = await _survey(baseline, is_a_repository)
        return [_Part(prefix, baseline, survey, {}), *inner]

    def _keep(self, parts: list[_Part]) -> list[_Part]:
        """The smallest files come first, so that a data set does not crowd out the code."""
        live = sum(_size(seen) for part in self._latest.values() for seen in part.seen.values())
        if self._shelf and self._shelf.size > 2 * live + LARGEST_FILE:
            self.close()
        shelf = self._shelf = self._shelf or _Shelf()
        waiting, room = [], LARGEST_TOTAL
        for part in parts:
            disk = Disk(os.fsencode(part.baseline.repository.root))
            for path in part.survey.files:
                part.seen[path] = None
                if found := _file(disk, path):
                    waiting.append((found, path, part, disk))
        for found, path, part, disk in sorted(waiting, key=lambda each: each[0].st_size):
            latest = self._latest.get(part.prefix)
            seen = latest.seen.get(path) if latest else None
            if not (seen and seen.settled and seen.stamp == _stamp(found)):
                settled, content = _is_settled(found), None
                with contextlib.suppress(OSError):
                    if found.st_size <= min(LARGEST_FILE, room) and (version := disk.read(path)):
                        content = _blob_of(version, path, part) or shelf.put(version.data)
                seen = _Seen(
                    stat.S_IFLNK if stat.S_ISLNK(found.st_mode) else found.st_mode, _stamp(found), settled, content
                )
            part.seen[path], room = seen, room - _size(seen)
        return parts


class _Comparison:
    """Adds to `changes` what has happened to one part of a snapshot."""

    def __init__(self, snapshot: Snapshot, part: _Part, changes: Changes) -> None:
        self._snapshot, self._part, self._changes = snapshot, part, changes
        self._disk = Disk(changes.root)
        self._room = LARGEST_TOTAL - sum(len(file.after.data) for file in changes.files if file.after)

    async def add(self) -> None:
        part = self._part
        inner = {each.prefix for each in self._snapshot.parts}

        async def is_a_repository(folder: bytes) -> bool:
            return part.prefix + folder + b"/" in inner

        if self._disk.is_folder(part.prefix[:-1]):
            now = await _survey(part.baseline, is_a_repository)
            now.files.update(await part.baseline.forced_since())
        else:
            now = _Survey(part.baseline.entries, set(part.baseline.entries))
        paths = await asyncio.to_thread(self._suspects, now)
        blobs = {path: blob for path in paths if isinstance(blob := self._content(path, now), bytes)}
        stored = await part.baseline.read(blobs, LARGEST_FILE, LARGEST_TOTAL)
        unseen = {path: stored.pop(path) for path in stored.keys() - part.seen.keys()}
        stored |= await part.baseline.as_checked_out(unseen)

        def compare() -> None:
            for path in paths:
                self._compare(path, now, stored)

        await asyncio.to_thread(compare)

    def _suspects(self, now: _Survey) -> list[bytes]:
        part, sizes = self._part, {}
        for path in now.files | part.seen.keys():
            found, seen = _file(self._disk, part.prefix + path), part.seen.get(path)
            if seen and found and seen.stamp == _stamp(found) and (seen.settled or seen.content is None):
                continue
            if path in part.seen or path in now.differing or part.survey.ignored.isdisjoint([path, *parents(path)]):
                sizes[path] = found.st_size if found else 0
            elif found and found.st_ctime_ns >= self._snapshot.taken:
                # It was ignored until now. Taking it for a new file would have an undo delete the user's `.env`.
                self._changes.unsaved.append(part.prefix + path)
        return sorted(sizes, key=sizes.__getitem__)

    def _content(self, path: bytes, now: _Survey) -> _Copy | bytes | None:
        if path in self._part.seen:
            return seen.content if (seen := self._part.seen[path]) else None
        return now.differing[path].blob if path in now.differing else None

    def _compare(self, path: bytes, now: _Survey, stored: dict[bytes, bytes]) -> None:
        part, whole = self._part, self._part.prefix + path
        was = part.seen[path] if path in part.seen else now.differing.get(path)
        content, found = self._content(path, now), _file(self._disk, whole)
        data = content.shelf.get(content.start, content.size) if isinstance(content, _Copy) else stored.get(path)
        try:
            if (was and data is None) or (found and found.st_size > min(LARGEST_FILE, self._room)):
                raise OSError("It cannot be kept.")
            after = self._disk.read(whole)
        except OSError:
            self._changes.unsaved.append(whole)
            return
        before = None
        if was and data is not None:
            before = Version(was.mode if isinstance(was, _Seen) else _mode(was, after, part.baseline), data)
        if before != after:
            self._changes.files.append(FileChange(whole, before, after))
            self._room -= len(after.data) if after else 0


async def _survey(baseline: Baseline, is_a_repository: Callable[[bytes], Awaitable[bool]]) -> _Survey:
    """Git names an unknown folder without going in. We go in, one level at a time, unless it is ignored."""
    differing, others = await baseline.compare()
    survey, disk = _Survey(differing), Disk(os.fsencode(baseline.repository.root))
    survey.files.update(differing, baseline.doubtful)
    level = {*others, *baseline.submodules, *filter(disk.is_folder, survey.files)}
    while level:
        ignored = await baseline.ignored(level - baseline.submodules - {b""})
        survey.ignored |= ignored
        wanted, level = level - ignored, set()
        for path in wanted:
            if not disk.is_folder(path):
                survey.files.add(path)
                continue
            survey.folders.add(path)
            if not (path and await is_a_repository(path)):
                with contextlib.suppress(OSError):  # It may not be read, and must not hide the rest.
                    names = os.listdir(disk.place(path))
                    level.update(posixpath.join(path, name) for name in names if name.lower() != b".git")
    return survey


async def _set_aside_what_was_moved_in(changes: Changes, snapshot: Snapshot) -> None:
    """After `mv .env config`, taking `config` for a new file would have an undo delete the only copy."""
    moved, old = await asyncio.to_thread(
        lambda: (
            moves.rewritten_from(snapshot.sample, changes),
            moves.born_before(snapshot.taken - _CLOCK_TICK, changes),
        )
    )
    known: set[int] = set()
    for part in snapshot.parts if old else ():
        had = (file.path for file in changes.files if file.before and file.path.startswith(part.prefix))
        paths = {path.removeprefix(part.prefix) for path in had}
        known.update(seen.stamp[0] % 2**32 for path in paths if (seen := part.seen.get(path)))
        known.update(each.inode for each in (await part.baseline.recorded(paths - part.seen.keys())).values())
    moved |= {path for path, inode in old.items() if inode % 2**32 not in known}
    changes.files[:] = [file for file in changes.files if file.path not in moved]
    changes.unsaved.extend(sorted(moved))


def _file(disk: Disk, path: bytes) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        if (found := disk.stat(path)) and (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
            return found
    return None


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    return found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _is_settled(found: os.stat_result) -> bool:
    """A file system's clock moves in ticks, which on some are two seconds long."""
    newest = max(found.st_mtime_ns, found.st_ctime_ns)
    return time.time_ns() - newest > (_CLOCK_TICK if newest % 10**7 else 2 * 10**9)


def _size(seen: _Seen | None) -> int:
    return seen.content.size if seen and isinstance(seen.content, _Copy) else 0


def _blob_of(version: Version, path: bytes, part: _Part) -> bytes | None:
    """Git has the bytes of a file that was only touched."""
    if entry := part.survey.differing.get(path):
        digest = hashlib.new(
            part.baseline.repository.algorithm, b"blob %d\0" % len(version.data), usedforsecurity=False
        )
        digest.update(version.data)
        if digest.hexdigest().encode() == entry.blob:
            return entry.blob
    return None


def _mode(entry: Entry, after: Version | None, baseline: Baseline) -> int:
    """The index says only whether a file could be run. Its other permissions are taken to be as they are now."""
    if stat.S_ISLNK(entry.mode):
        return stat.S_IFLNK
    mode = after.mode if after and not after.is_link else stat.S_IFREG | baseline.usual_permissions
    if mode & stat.S_IXUSR == entry.mode & stat.S_IXUSR:
        return mode
    return mode | (mode & 0o444) >> 2 if entry.mode & stat.S_IXUSR else mode & ~0o111


@contextlib.contextmanager
def _as_git_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GitError(f"A snapshot cannot be kept: {error}") from None
