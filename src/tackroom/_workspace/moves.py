"""Following a file into a place that git ignores, or out of one.

Only one half of such a move is among a turn's changes, and applying that half alone would delete the only copy.
"""

import contextlib
import itertools
import os
from collections import Counter, deque
from collections.abc import Iterable

from .changes import Changes, FileChange
from .disk import Disk
from .leftovers import is_remade

#: A sample looks at this many paths, keeps this many bytes, and stays out of a folder with more names than this.
_MOST_PATHS, _MOST_BYTES, _MOST_NAMES = 300, 2**21, 100
#: Fewer bytes than this may be the same by chance.
_TELLING = 8


def sample(disk: Disk, ignored: Iterable[bytes]) -> dict[bytes, bytes]:
    """The ignored files that a person may have written, nearest first. They are only compared, and never stored."""
    waiting, found = deque(sorted(ignored, key=lambda path: path.count(b"/"))), {}
    looks, room = _MOST_PATHS, _MOST_BYTES
    while waiting and looks:
        if is_remade(os.fsdecode(os.path.basename(path := waiting.popleft()))):
            continue
        looks -= 1
        with contextlib.suppress(OSError):
            if disk.is_folder(path):
                with os.scandir(disk.place(path)) as entries:
                    names = [entry.name for entry in itertools.islice(entries, _MOST_NAMES + 1)]
                waiting.extend(path + b"/" + name for name in names if len(names) <= _MOST_NAMES and name != b".git")
            elif (about := disk.stat(path)) and about.st_size <= room // 8 and (version := disk.read(path)):
                found[path], room = version.data, room - len(version.data)
    return found


def rewritten_from(sampled: dict[bytes, bytes], changes: Changes) -> set[bytes]:
    """The new files that hold what a sampled file did, which is gone."""
    disk, gone = Disk(changes.root), []
    for path, data in sampled.items():
        with contextlib.suppress(OSError):
            gone += [] if disk.stat(path) else [data]
    new = [file for file in changes.files if not file.before]
    return _holding(gone, new, _TELLING, elsewhere=(file.before.data for file in changes.files if file.before))


def born_before(moment: int, changes: Changes) -> dict[bytes, int]:
    """The new files that are older than their names, with their inodes. What an archive unpacks only looks old."""
    disk, known = Disk(changes.root), {file.before.data for file in changes.files if file.before}
    found = {}
    for file in changes.files:
        if file.after and not file.before and file.after.data not in known:
            with contextlib.suppress(OSError):
                if (
                    (about := disk.stat(file.path))
                    and about.st_nlink == 1
                    and (disk.born(file.path) or moment) < moment
                ):
                    found[file.path] = about.st_ino
    return found


def moved_out(changes: Changes, ignored: list[FileChange]) -> list[FileChange]:
    """Those of some new `ignored` files that hold what a deleted file did."""
    deleted = [file.before.data for file in changes.files if file.before and not file.after]
    paths = _holding(deleted, ignored, 1, elsewhere=(file.after.data for file in changes.files if file.after))
    return [file for file in ignored if file.path in paths]


def _holding(lost: list[bytes], files: list[FileChange], least: int, elsewhere: Iterable[bytes]) -> set[bytes]:
    """The files that have half of one that is lost, and `least` bytes. Lines that are safe `elsewhere` don't count."""
    if not (lost and files):
        return set()
    safe = set().union(*map(_lines, elsewhere))
    owners = {line: number for number, data in enumerate(lost) for line in _lines(data) - safe}

    def shares(lines: Iterable[bytes]) -> Counter[int]:
        sizes: Counter[int] = Counter()
        for line in lines:
            sizes[owners[line]] += len(line)
        return sizes

    whole = shares(owners)

    def holds(data: bytes) -> bool:
        held = shares(_lines(data) & owners.keys())
        return any(size >= max(whole[number] / 2, least) for number, size in held.items())

    return {file.path for file in files if file.after and holds(file.after.data)}


def _lines(data: bytes) -> set[bytes]:
    return {data} if len(data) > _MOST_BYTES else set(map(bytes.strip, data.splitlines())) - {b""}
