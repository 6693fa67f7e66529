"""Looking at a work tree's files without ever going through a link."""

import os
import stat

from .changes import Version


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
