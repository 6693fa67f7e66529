"""Empty folders. Git does not see them, but a check may need one."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from .changes import parents
from .disk import Disk
from .leftovers import is_empty, is_remade


def empty(top: Path, paths: Iterable[bytes]) -> list[bytes]:
    """Less those of caches."""
    disk = Disk(os.fsencode(top))
    wanted = (path for path in paths if not any(map(is_remade, os.fsdecode(path).split("/"))))
    return [path for path in wanted if is_empty(top / os.fsdecode(path)) and disk.is_folder(path)]


def make(top: Path, paths: Iterable[bytes]) -> None:
    """Never through a link, which could lead out."""
    disk = Disk(os.fsencode(top))
    for path in paths:
        with contextlib.suppress(OSError):
            if not any(os.path.islink(disk.place(each)) for each in parents(path)):
                os.makedirs(disk.place(path))
