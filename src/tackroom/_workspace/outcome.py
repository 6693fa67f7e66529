"""What an agent has done in a private copy, sorted by whether it can be applied to the original."""

import asyncio
import contextlib
import os
from pathlib import Path

from msgspec import Struct

from . import folders
from .changes import Changes, FileChange, parents
from .disk import Disk
from .moves import with_both_ends
from .replica import Replica
from .snapshots import LARGEST_FILE, Snapshot, Snapshots


class Outcome(Struct):
    changes: Changes
    #: The empty folders that it has made.
    folders: list[bytes]
    #: The files that it has touched and `changes` lacks, such as ignored ones, and those of them that could be added.
    left_out: list[str]
    new: list[FileChange]
    #: The files that `changes` leaves as they were, since it has moved them onto an ignored one.
    held_back: list[str]


async def outcome(
    copy: Replica, snapshots: Snapshots, before: Snapshot, ignored: dict[str, tuple[int, int, int]]
) -> Outcome:
    """`ignored` is what `copy.ignored_files` gave when the snapshot was taken."""
    changes, now = await snapshots.changes_since(before), await copy.ignored_files()
    differing = sorted(path for path in ignored.keys() | now.keys() if ignored.get(path) != now.get(path))
    touched = [path for path in differing if not path.endswith("/")] + [*map(os.fsdecode, changes.unsaved)]

    made = (await snapshots.take()).untracked_folders() - before.untracked_folders()
    made |= {os.fsencode(path[:-1]) for path in differing if path.endswith("/") and not copy.is_installed(path)}
    emptied = {folder for file in changes.files for folder in parents(file.path)}

    files = await asyncio.to_thread(_read, copy.top, [path for path in touched if not copy.is_installed(path)])
    new = [file for file in files if os.fsdecode(file.path) not in ignored]
    overwritten = [file for file in files if os.fsdecode(file.path) in ignored]
    disk, uncommitted = Disk(os.fsencode(copy.top)), before.uncommitted()

    def must_stay(source: bytes, holder: bytes) -> bool:
        is_another_file = ignored[os.fsdecode(holder)][0] != now[os.fsdecode(holder)][0]
        was_renamed = is_another_file and (disk.born(holder) or before.taken) < before.taken
        return was_renamed or source in uncommitted

    changes, held_back = await asyncio.to_thread(with_both_ends, changes, new, overwritten, must_stay)
    taken = {file.path for file in changes.files}
    return Outcome(
        changes,
        folders.empty(copy.top, made - emptied),
        [path for path in touched if os.fsencode(path) not in taken],
        [file for file in new if file.path not in taken],
        sorted(map(os.fsdecode, held_back)),
    )


def _read(top: Path, paths: list[str]) -> list[FileChange]:
    """As many as a turn's changes would keep of one file, the smallest first."""
    disk, room, files = Disk(os.fsencode(top)), LARGEST_FILE, []
    for size, path in sorted((found.st_size, path) for path in map(os.fsencode, paths) if (found := disk.stat(path))):
        with contextlib.suppress(OSError):
            if (room := room - size) >= 0 and (version := disk.read(path)):
                files.append(FileChange(path, None, version))
    return files
