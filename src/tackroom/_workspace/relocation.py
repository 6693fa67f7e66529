"""Copying files to another place, so that whatever named the old place names the new one."""

import contextlib
import os
import re
import shlex
import shutil
import stat
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

#: Linux's request for a file that shares another's blocks until one of them is written.
_FICLONE = 0x40049409
_PATH_IN_TEXT = re.compile(r"""(?<![\w.~-])/[^/\s'"][^\n'"\0:;]*""")


class Relocation:
    """`moves` gives the new place of each folder, with every link on the way to either resolved."""

    def __init__(self, moves: Mapping[Path, Path]) -> None:
        # A new place may lie inside an old one, and must not be moved again. So the longest that applies counts.
        self._moves = {str(new): str(new) for new in moves.values()} | {
            str(old): str(new) for old, new in moves.items()
        }
        self._real: dict[str, str | None] = {}

    @property
    def moves(self) -> list[tuple[str, str]]:
        return sorted(self._moves.items(), key=lambda move: -len(move[0]))

    def path(self, path: str) -> str:
        for old, new in self.moves:
            if path == old or path.startswith(old + os.sep):
                return new + path[len(old) :]
        return path

    def command(self, command: str) -> str:
        """For a shell, which has to be kept from splitting a new place's name."""
        return self.text(command, quoted=True)

    def text(self, text: str, *, quoted: bool = False) -> str:
        """An old place may also be named by way of a link, or in a URL."""
        spellings = self._moves | self._by_way_of_links(text)
        spellings |= {
            f"file://{quote(os.fsencode(old))}": f"file://{quote(os.fsencode(new))}" for old, new in spellings.items()
        }
        spellings |= {repr(old)[1:-1]: repr(new)[1:-1] for old, new in spellings.items()}
        either = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))

        def moved(found: re.Match[str]) -> str:
            is_bare = quoted and not any(text.count(mark, 0, found.start()) % 2 for mark in "'\"")
            return shlex.quote(spellings[found[0]]) if is_bare and os.name != "nt" else spellings[found[0]]

        return re.sub(rf"(?<![\w.~-])(?:{either})(?![\w~+-]|\.\w)", moved, text)

    def link(self, link: str) -> str:
        """What the copy of a link is to hold."""
        target = os.readlink(link)
        leads_to = os.path.normpath(os.path.join(os.path.dirname(link), target))
        if (moved := self.path(leads_to)) == leads_to:  # It may come back through another link, as `npm link` makes.
            real = os.path.realpath(link)
            return self.path(real) if self.path(real) != real else target if os.path.isabs(target) else leads_to
        still_right = os.path.normpath(os.path.join(self.path(os.path.dirname(link)), target)) == moved
        return target if still_right else moved

    def copy(self, source: str, target: str, skip: Collection[str] = ()) -> Iterator[None]:
        """A file, link or folder, one step at a time. It passes over a socket, and what is gone or unreadable."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            about = os.lstat(source)
            if os.path.basename(source) == ".git" and not stat.S_ISDIR(about.st_mode):
                pass  # It leads to a git folder of the original's, which git would then change.
            elif stat.S_ISREG(about.st_mode):
                _copy_file(source, target, about)
            elif stat.S_ISLNK(about.st_mode):
                os.symlink(self.link(source), target)
            elif stat.S_ISDIR(about.st_mode):
                os.makedirs(target, exist_ok=True)
                for name in os.listdir(source):
                    if (inner := source + os.sep + name) not in skip:
                        yield from self.copy(inner, target + os.sep + name, skip)
        yield

    def _by_way_of_links(self, text: str) -> dict[str, str]:
        found = {}
        for named in set(_PATH_IN_TEXT.findall(text)):
            prefix = ""
            for part in named.split("/")[1:]:
                if (prefix := f"{prefix}/{part}") not in self._real:
                    self._real[prefix] = os.path.realpath(prefix) if os.path.lexists(prefix) else None
                if (real := self._real[prefix]) is None or prefix in self._moves:
                    break
                if self.path(real) != real:
                    found[prefix] = self.path(real)
                    break
        return found


def _copy_file(source: str, target: str, about: os.stat_result) -> None:
    """With its time, by which Python and `make` know that what they built from it is still good."""
    if sys.platform == "linux":
        import fcntl

        with open(source, "rb", buffering=0) as old, open(target, "xb", buffering=0) as new:
            try:
                fcntl.ioctl(new, _FICLONE, old.fileno())
            except OSError:
                while os.sendfile(new.fileno(), old.fileno(), None, 2**30):
                    pass
            os.chmod(new.fileno(), stat.S_IMODE(about.st_mode))
            os.utime(new.fileno(), ns=(about.st_atime_ns, about.st_mtime_ns))
    elif sys.platform == "darwin":
        import ctypes

        if ctypes.pythonapi.clonefile(os.fsencode(source), os.fsencode(target), 0):
            shutil.copy2(source, target)
    else:
        shutil.copy2(source, target)
