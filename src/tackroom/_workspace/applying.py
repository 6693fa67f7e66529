"""Applying a turn's changes to a work tree, or taking them back: all of them or none, even if we are killed.

The plan is worked out first, and holds what each file is now and what it is to be. It is written to a journal in the
git folder, each file is replaced in one rename, and the journal is removed. A journal that is found later means that
this was cut short, and its plan is rolled back.
"""

import asyncio
import contextlib
import os
import stat
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from .._errors import InvalidInput, TackroomError
from . import git
from .changes import Changes, FileChange, Version, parents
from .disk import Disk
from .scratch import locked, scratch

JOURNAL = "tackroom-journal"
#: What a file is called until it is whole.
UNFINISHED = b".tackroom-unfinished"
MOST_NAMED = 10


class Collision(TackroomError):
    """These `paths` have been edited in a way that does not combine with the changes. Nothing was written."""

    def __init__(self, message: str, *, paths: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.paths = list(paths)


async def apply(changes: Changes, *, backwards: bool = False) -> Changes:
    """Merge the changes with whatever the files hold now, and return what was written. Doing it twice does no more.

    A cancel leaves nothing written, so what a caller notes right after this agrees with the files.
    """
    changes = changes.reversed() if backwards else changes
    git_dir = Path(await git.Git.of_checkout(changes.top)("rev-parse", "--absolute-git-dir"))
    thread = ThreadPoolExecutor(1)  # What waits in its queue is done, even if we are cancelled again.
    writing = thread.submit(_apply, changes, git_dir)

    def take_back() -> None:
        if not (writing.cancelled() or writing.exception()):
            _apply(writing.result().reversed(), git_dir)

    try:
        return await asyncio.wrap_future(writing)
    except asyncio.CancelledError:
        await asyncio.shield(asyncio.wrap_future(thread.submit(take_back)))
        raise
    finally:
        thread.shutdown(wait=False)


async def are_in_place(changes: Changes) -> bool:
    """Whether applying them would write nothing."""
    with contextlib.suppress(OSError, TackroomError):
        plan, colliding = await asyncio.to_thread(_plan, changes)
        return not (plan.files or colliding)
    return False


async def repair(root: Path, git_dir: Path | None = None) -> None:
    """Roll back what was cut short in this work tree, if anything was."""
    git_dir = git_dir or Path(await git.Git.of_checkout(root)("rev-parse", "--absolute-git-dir"))

    def under_lock() -> None:
        with locked(git_dir):
            _roll_back(os.fsencode(root), git_dir / JOURNAL)

    if any((git_dir / name).exists() for name in (JOURNAL, f"{JOURNAL}.new")):
        await asyncio.to_thread(under_lock)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _apply(changes: Changes, git_dir: Path) -> Changes:
    journal = git_dir / JOURNAL
    try:
        with locked(git_dir):
            _roll_back(changes.root, journal)
            plan, colliding = _plan(changes)
            if colliding:
                names = sorted(map(changes.name, colliding))
                raise Collision(f"Nothing was changed, because of later edits to {listed(names)}.", paths=names)
            if plan.files:
                try:
                    _write_whole(os.fsencode(journal), os.fsencode(f"{journal}.new"), Version(0o600, plan.encode()))
                    _carry_out(plan)
                    journal.unlink()
                except BaseException:
                    _roll_back(changes.root, journal)
                    raise
            return plan
    except OSError as error:
        where = os.fsdecode(error.filename2 or error.filename or changes.root)
        outcome = "The files are half changed, until a later try can repair them" if journal.exists() else ""
        raise TackroomError(f"{outcome or 'Nothing was changed'}, because of {where}: {error.strerror}.") from None


def _roll_back(root: bytes, journal: Path) -> None:
    """A file that has been edited since, in a way that collides, is its editor's and stays."""
    Path(f"{journal}.new").unlink(missing_ok=True)
    if not journal.exists():
        return
    cut_short, disk = replace(Changes.decode(journal.read_bytes()), root=root), Disk(root)
    for file in cut_short.files:
        if b".." not in file.path.split(b"/") and disk.stat(unfinished := _unfinished(file.path)):
            os.unlink(disk.place(unfinished))
    _prune(cut_short, [file.path for file in cut_short.files if file.before is None])
    _carry_out(_plan(cut_short.reversed())[0])
    journal.unlink()


def _plan(changes: Changes) -> tuple[Changes, list[bytes]]:
    """The writes that can be made, and the paths of those that cannot."""
    disk, steps, colliding = Disk(changes.root), [], []
    for file in changes.files:
        if any(part.lower() in (b"", b".", b"..", b".git") for part in file.path.split(b"/")):
            raise InvalidInput(f"{changes.name(file.path)} is no file of the work tree, so nothing was changed.")
        now = disk.read(file.path)
        try:
            if (wanted := _combine(file.before, now, file.after)) != now:
                steps.append(FileChange(file.path, now, wanted))
        except Collision:
            colliding.append(file.path)
    leaving = {step.path for step in steps if step.after is None}
    blocked = {step.path for step in steps if step.before is None and _is_blocked(disk, step.path, leaving)}
    return replace(changes, files=[step for step in steps if step.path not in blocked]), [*colliding, *blocked]


def _is_blocked(disk: Disk, path: bytes, leaving: set[bytes]) -> bool:
    """Whether something that stays is in the place of a new file, or of a folder that leads to it."""
    if any(disk.stat(each) and not disk.is_folder(each) and each not in leaving for each in parents(path)):
        return True

    def stays(path: bytes) -> bool:
        if disk.is_folder(path):
            return any(stays(path + b"/" + name) for name in os.listdir(disk.place(path)))
        return path not in leaving

    return bool(disk.stat(path)) and stays(path)


def _combine(base: Version | None, now: Version | None, wanted: Version | None) -> Version | None:
    if now in (base, wanted):
        return wanted
    if not now or not wanted or now.is_link or wanted.is_link:
        if base and now and (base.data, base.is_link) == (now.data, now.is_link):
            return wanted
        raise Collision("")
    if not base or base.is_link:
        if now.data == wanted.data:
            return now
        raise Collision("")
    flipped = base.mode ^ wanted.mode
    return Version(now.mode & ~flipped | wanted.mode & flipped, _merge(base.data, now.data, wanted.data))


def _merge(base: bytes, now: bytes, wanted: bytes) -> bytes:
    if now in (base, wanted):
        return wanted
    if base == wanted:
        return now
    with scratch() as folder:
        for name, data in (("now", now), ("base", base), ("wanted", wanted)):
            (folder / name).write_bytes(data)
        merging = git.command("merge-file", "--stdout", "now", "base", "wanted")
        merged = subprocess.run(merging, cwd=folder, env=git.environment(), capture_output=True)
    if merged.returncode:  # Also for a binary file.
        raise Collision("")
    return merged.stdout


def _carry_out(plan: Changes) -> None:
    place = Disk(plan.root).place
    leaving = [file.path for file in plan.files if file.after is None]
    for path in leaving:
        os.unlink(place(path))
    _prune(plan, leaving)
    for file in plan.files:
        if file.after:
            target = place(file.path)
            if file.before is None:
                for folder, _, _ in os.walk(target, topdown=False):
                    os.rmdir(folder)
                os.makedirs(os.path.dirname(target), exist_ok=True)
            _write_whole(target, place(_unfinished(file.path)), file.after)


def _prune(plan: Changes, gone: list[bytes]) -> None:
    disk = Disk(plan.root)
    for folder in sorted({each for path in gone for each in parents(path)} - set(plan.folders), reverse=True):
        if disk.is_folder(folder):
            with contextlib.suppress(OSError):  # It holds something else.
                os.rmdir(disk.place(folder))


def _unfinished(path: bytes) -> bytes:
    folder, slash, _ = path.rpartition(b"/")
    return folder + slash + UNFINISHED


def _write_whole(target: bytes, unfinished: bytes, version: Version) -> None:
    if version.is_link:
        os.symlink(version.data, unfinished)
    else:
        with open(unfinished, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(version.data)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError, PermissionError):  # As root, we must not take a user's file over.
            if hasattr(os, "chown"):
                owner = os.lstat(target if os.path.lexists(target) else os.path.dirname(target))
                os.chown(unfinished, owner.st_uid, owner.st_gid)
        os.chmod(unfinished, stat.S_IMODE(version.mode))
    os.replace(unfinished, target)
