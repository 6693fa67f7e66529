"""Looking at a work tree's files without ever going through a link."""

import os
import stat
import struct
import sys

from .changes import Version

# From <linux/stat.h> and <fcntl.h>. Python has no `statx`.
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = -100, 0x100, 0x800, 256, 80


class Disk:
    """One look at the files below `root`. It remembers which folders are real, so make another after a change."""

    def __init__(self, root: bytes) -> None:
        self._root = root
        self._folders: dict[bytes, bool] = {b"": True}

    def place(self, path: bytes) -> bytes:
        return self._root + b"/" + path

    def stat(self, path: bytes) -> os.stat_result | None:
        if not self.is_folder(path.rpartition(b"/")[0]):
            return None
        try:
            return os.lstat(self.place(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def born(self, path: bytes) -> int | None:
        """When the file was made, in nanoseconds, which a rename does not change. Not every file system knows."""
        if sys.platform != "linux":
            seconds = getattr(self.stat(path), "st_birthtime", None)
            return int(seconds * 10**9) if seconds else None
        import ctypes

        statx, found = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(_STATX_SIZE)
        if not statx or statx(_AT_FDCWD, self.place(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
            return None
        seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
        return seconds * 10**9 + nanoseconds if struct.unpack_from("I", found)[0] & _STATX_BTIME else None

    def is_folder(self, path: bytes) -> bool:
        if path not in self._folders:
            found = self.stat(path)
            self._folders[path] = bool(found and stat.S_ISDIR(found.st_mode))
        return self._folders[path]

    def read(self, path: bytes) -> Version | None:
        """`None` for all but a file or a link."""
        found = self.stat(path)
        if found and stat.S_ISLNK(found.st_mode):
            return Version(stat.S_IFLNK, os.readlink(self.place(path)))
        if found and stat.S_ISREG(found.st_mode):
            with open(self.place(path), "rb") as file:
                return Version(found.st_mode, file.read())
        return None
