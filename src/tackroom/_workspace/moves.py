"""Following a file into a place that git ignores, or out of one.

Only one half of such a move is among a turn's changes, and applying that half alone would delete the only copy.
"""

import contextlib
import itertools
import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from .changes import Changes, FileChange, Version
from .disk import Disk
from .leftovers import is_remade

#: A sample looks at this many paths, keeps this many bytes, and stays out of a folder with more names than this.
_MOST_PATHS, _MOST_BYTES, _MOST_NAMES = 300, 2**21, 100
#: Fewer bytes than this may be the same by chance.
_TELLING = 8
#: A line that more files share says little about the rest of them, and comparing it with all would be slow.
_MOST_OWNERS = 20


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
    """The new files that hold what a sampled file no longer does."""
    disk, lost = Disk(changes.root), {}
    for path, data in sampled.items():
        with contextlib.suppress(OSError):
            about = disk.stat(path)
            if _is_gone(data, disk.read(path) if about and about.st_size <= _MOST_BYTES else None):
                lost[path] = data
    new = [file for file in changes.files if not file.before]
    elsewhere = (file.before.data for file in changes.files if file.before)
    return {holder for _, holder in _moves(lost, new, _TELLING, elsewhere)}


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


def with_both_ends(
    changes: Changes, made: list[FileChange], overwritten: list[FileChange], must_stay: Callable[[bytes, bytes], bool]
) -> tuple[Changes, set[bytes]]:
    """A file that was moved to an ignored place gets there. Also gives those that stay where they were.

    The `overwritten` files are never applied. One may hold a source's text from a move or only from a build, so
    `must_stay` is asked of each such source and holder.
    """
    files = changes.files
    lost = {file.path: file.before.data for file in files if file.before and _is_gone(file.before.data, file.after)}
    moves = _moves(lost, [*made, *overwritten], 1, (file.after.data for file in files if file.after))
    holders, barred = {holder for _, holder in moves}, {file.path for file in overwritten}
    staying = {source for source, holder in moves if holder in barred and must_stay(source, holder)}
    arriving = [file for file in made if file.path in holders]
    return replace(changes, files=[file for file in files if file.path not in staying] + arriving), staying


def _is_gone(data: bytes, now: Version | None) -> bool:
    """Whether less than half of it is left."""
    if now is None or now.data == data:
        return now is None
    lines = _lines(data)
    return sum(map(len, lines & _lines(now.data))) < sum(map(len, lines)) / 2


def _moves(
    lost: dict[bytes, bytes], files: list[FileChange], least: int, elsewhere: Iterable[bytes]
) -> set[tuple[bytes, bytes]]:
    """Each lost file with each that has half of it, and `least` bytes. Lines that are safe `elsewhere` don't count."""
    if not (lost and files):
        return set()
    safe = set().union(*map(_lines, elsewhere))
    owners: defaultdict[bytes, list[bytes]] = defaultdict(list)
    whole: Counter[bytes] = Counter()
    for path, data in lost.items():
        for line in _lines(data) - safe:
            if len(owners[line]) < _MOST_OWNERS:
                owners[line].append(path)
                whole[path] += len(line)
    found = set()
    for file in files:
        held: Counter[bytes] = Counter()
        for line in _lines(file.after.data) & owners.keys() if file.after else ():
            held.update(dict.fromkeys(owners[line], len(line)))
        found |= {(path, file.path) for path, size in held.items() if size >= max(whole[path] / 2, least)}
    return found


def _lines(data: bytes) -> set[bytes]:
    return {data} if len(data) > _MOST_BYTES else set(map(bytes.strip, data.splitlines())) - {b""}
