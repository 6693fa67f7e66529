"""A private folder for the length of one git command. If we are killed in that moment, the next one removes it."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

PREFIX = "tackroom-git-"


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """The lock is on the folder itself and ends with the process, so it leaves nothing behind."""
    if sys.platform == "win32":
        if not wait:
            raise BlockingIOError
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            if not wait:  # Otherwise it is a file system without locks, such as NFS for a folder.
                raise
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    for left in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError), locked(left, wait=False):
            shutil.rmtree(left)
    while True:
        folder = Path(tempfile.mkdtemp(prefix=PREFIX))
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(FileNotFoundError):
                stack.enter_context(locked(folder))
            if folder.is_dir():  # Or another process took it for one that was left, before we had the lock.
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                yield folder
                return
