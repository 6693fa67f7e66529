"""Empty folders. Git does not see them, but a check may need one."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from .changes import parents
from .disk import Disk
from .leftovers import is_remade


def empty(top: Path, paths: Iterable[bytes]) -> list[bytes]:
    """Less those of caches, and the sticky ones, which a sandbox has put there to mount on."""
    disk, found = Disk(os.fsencode(top)), []
    for path in paths:
        with contextlib.suppress(OSError):
            if (about := disk.stat(path)) and stat.S_ISDIR(about.st_mode) and not about.st_mode & stat.S_ISVTX:
                with os.scandir(disk.place(path)) as entries:
                    found += [] if next(entries, None) else [path]
    return [path for path in found if not any(map(is_remade, os.fsdecode(path).split("/")))]


def make(top: Path, paths: Iterable[bytes]) -> None:
    """Never through a link, which could lead out."""
    disk = Disk(os.fsencode(top))
    for path in paths:
        with contextlib.suppress(OSError):
            if not any(os.path.islink(disk.place(each)) for each in parents(path)):
                os.makedirs(disk.place(path))
