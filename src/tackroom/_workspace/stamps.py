"""Whether something that was put in a worktree for an agent is still as it was."""

import contextlib
import hashlib
import os
from pathlib import Path

#: A file's size, time and digest, or a folder's digest. An empty one stands for anything.
Stamp = list[int]


def stamp(path: Path) -> Stamp:
    if path.is_symlink() or path.is_file():
        return [path.lstat().st_size, path.lstat().st_mtime_ns, _digest(path)]
    return [_digest(path)]


def is_unchanged(path: Path, was: Stamp) -> bool:
    """`sed -i` and `git stash` give a new time to a file that they leave as it was."""
    if len(was) == 3 and os.path.lexists(path):
        size, time, digest = was
        return path.lstat().st_size == size and (path.lstat().st_mtime_ns == time or _digest(path) == digest)
    return not was or was == [_digest(path)]


def _digest(path: Path) -> int:
    digest = hashlib.sha256()
    with contextlib.suppress(OSError):
        if path.is_symlink():
            digest.update(os.fsencode(os.readlink(path)))
        elif path.is_dir():
            digest.update(ascii([(inner.name, _digest(inner)) for inner in sorted(path.iterdir())]).encode())
        elif path.is_file():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
    return int.from_bytes(digest.digest()[:7])
