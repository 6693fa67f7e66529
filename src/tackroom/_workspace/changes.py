"""What one turn did to a work tree, as a record that needs neither the repository nor the session that made it."""

import os
import re
import stat
import zlib
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct

from .._errors import InvalidInput

FORMAT = 1


class Version(Struct, frozen=True, array_like=True):
    """A file's bytes as they are on disk, past any filter of git's, or a link's target. `mode` is its `st_mode`."""

    mode: int
    data: bytes

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


class FileChange(Struct, frozen=True, array_like=True):
    """`None` stands for no file. The path is bytes, since a name need not be UTF-8."""

    path: bytes
    before: Version | None
    after: Version | None


class Changes(Struct, frozen=True, kw_only=True):
    """Paths start at `root`, the top of the work tree. `under` is the folder that was watched, or empty for the top."""

    root: bytes
    under: bytes = b""
    files: list[FileChange] = []
    #: Files that changed too, but of which a version could not be kept. Applying leaves them as they are.
    unsaved: list[bytes] = []
    #: Folders that were there both before and after, and so stay when their last file goes.
    folders: list[bytes] = []
    format: int = FORMAT

    def __bool__(self) -> bool:
        return bool(self.files or self.unsaved)

    @property
    def top(self) -> Path:
        return Path(os.fsdecode(self.root))

    def names(self) -> list[str]:
        """All the changed files, from the folder that was watched."""
        return sorted(self.name(path) for path in [*(file.path for file in self.files), *self.unsaved])

    def name(self, path: bytes) -> str:
        return path.removeprefix(self.under + b"/").decode(errors="backslashreplace")

    def reversed(self) -> "Changes":
        return msgspec.structs.replace(self, files=[FileChange(f.path, f.after, f.before) for f in self.files])

    def moved_to(self, top: Path) -> "Changes":
        """For another work tree. Where a link or a text names this one, which may soon be gone, it names that one."""
        root = os.fsencode(top)
        spellings = {f"file://{quote(self.root)}".encode(): f"file://{quote(root)}".encode(), self.root: root}
        either = re.compile(rb"(?:%s)(?![\w~+-]|\.\w)" % b"|".join(map(re.escape, spellings)))

        def moved(version: Version | None) -> Version | None:
            if version is None or b"\0" in version.data or not any(each in version.data for each in spellings):
                return version
            return Version(version.mode, either.sub(lambda found: spellings[found[0]], version.data))

        files = [FileChange(file.path, moved(file.before), moved(file.after)) for file in self.files]
        return msgspec.structs.replace(self, root=root, files=files)

    def encode(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self), 1)

    @classmethod
    def decode(cls, data: bytes) -> "Changes":
        try:
            changes = msgspec.msgpack.decode(zlib.decompress(data), type=cls)
        except (zlib.error, msgspec.DecodeError) as error:
            raise InvalidInput(f"This record of changed files is damaged: {error}") from None
        if changes.format > FORMAT:
            raise InvalidInput("A newer Tackroom recorded these changes. Upgrade to use them.")
        return changes


def parents(path: bytes) -> list[bytes]:
    """The folders that lead to a path, outermost first."""
    parts = path.split(b"/")
    return [b"/".join(parts[:depth]) for depth in range(1, len(parts))]
