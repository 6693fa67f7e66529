"""A private folder for the length of one git command. It goes even if we are killed in that moment."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

PREFIX = "tackroom-git-"
#: The second try is for when git was still writing there.
_REMOVE_AT_EOF = 'read _; rm -rf "$1" || { sleep 2; rm -rf "$1"; }'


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
    folder = Path(tempfile.gettempdir(), PREFIX + os.urandom(8).hex())
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            # It waits on a pipe that closes when we die. A guardian would take longer to start than git does to end.
            remover = subprocess.Popen(
                ["/bin/sh", "-c", _REMOVE_AT_EOF, "sh", folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                cwd="/",
                start_new_session=True,
            )
            stack.enter_context(remover)
            stack.callback(remover.kill)
        folder.mkdir(0o700)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder
