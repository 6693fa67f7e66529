"""The mounts that keep commands from protected and denied files, as the workspace is at this moment.

A mount needs something to stand on, so a protected name that is absent gets an empty folder, which git does not see.
One that tools read if it is there, as `make` does `.env`, gets an empty file, provided that git ignores it.
Sessions that share a workspace share these placeholders: each holds a lock on them, and the last one removes them.
"""

import contextlib
import fcntl
import os
import re
import stat
from collections.abc import Iterator

#: No person makes an empty folder or file with these modes, so one that a crash has left is known for ours.
PLACEHOLDER, FILE_PLACEHOLDER = 0o1755, 0o1600
#: What is installed in these is not opened as a workspace, and they are most of the files.
NOT_SEARCHED = {"node_modules", "__pycache__", "site-packages", ".git"}


def walk(folder: str, skipped: set[str]) -> Iterator[os.DirEntry[str]]:
    waiting = [folder]
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.name not in skipped and entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


class Guards:
    """`protected` are names such as `.git` or `.github/hooks`. `unreadable` is an expression for whole paths.

    `roots` are the other folders that are searched for denied files. The placeholders of `files` are files.
    """

    def __init__(
        self, cwd: str, protected: list[str], unreadable: str, unwritable: list[str], roots: list[str], files: list[str]
    ) -> None:
        self.cwd, self.protected, self.roots = cwd, protected, roots
        self.unreadable = re.compile(unreadable, re.IGNORECASE | re.DOTALL) if unreadable else None
        self.unwritable, self.files = unwritable, files
        self._last_names = {name.rpartition("/")[2].casefold() for name in protected}
        self._endings = tuple(f"/{name.casefold()}" for name in protected)
        self._held: dict[str, int] = {}
        self._found: dict[str, str] = {}

    def erect(self, writable: list[str], nothing: str) -> tuple[list[str], list[str]]:
        """bubblewrap's arguments, and the paths that are then read-only. `nothing` holds a closed file and folder."""
        hidden = self._search()
        tops = [os.path.join(self.cwd, name) for name in self.protected]
        wanted = [path for path in (*tops, *self.unwritable) if within(path, writable)]
        for path in wanted:
            self._place(path, writable)
        # A link cannot be mounted on, so it is what it leads to that is guarded.
        frozen = {os.path.realpath(path) for path in (*wanted, *self._found)}
        frozen = {path for path in frozen if within(path, writable) and os.path.exists(path)}
        frozen = {path for path in frozen if not within(os.path.dirname(path), [*frozen, *hidden])} - hidden
        # A folder above one could be renamed, and another put in its place. A mount point cannot.
        pinned = {folder for path in frozen | hidden for folder in between(path, writable)}
        mounts: dict[str, tuple[str, ...]] = {path: ("--bind", path) for path in pinned if not within(path, [*frozen])}
        mounts |= {path: ("--ro-bind", path) for path in frozen}
        mounts |= {path: hiding(path, nothing) for path in hidden}
        return [word for path in sorted(mounts) for word in (*mounts[path], path)], sorted(frozen | hidden)

    def news(self) -> list[str]:
        """The protected files that have appeared since we last looked, and the links that lead elsewhere now."""
        before = self._found
        self._search()
        changed = (path for path, target in self._found.items() if before.get(path) != target)
        return sorted(path for path in changed if path not in self._held)

    def share(self, path: str) -> bool:
        """Keep another session's placeholder from being removed, if it is there."""
        with contextlib.suppress(OSError):
            if is_placeholder(path):
                self._hold(path)
        return path in self._held

    def lower(self) -> None:
        for path in sorted(self._held, reverse=True):
            fd = self._held.pop(path)
            with contextlib.suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = os.fstat(fd)
                if stat.S_ISDIR(held.st_mode):
                    with contextlib.suppress(OSError):
                        os.rmdir(path)
                elif is_placeholder(path) and os.path.samestat(held, os.lstat(path)):
                    os.unlink(path)
                # If something has been put in it, it is the user's now.
                os.fchmod(fd, stat.S_IMODE(held.st_mode) & ~stat.S_ISVTX)
            os.close(fd)

    def _search(self) -> set[str]:
        """Note the protected files, and return those to hide: the denied ones, and the sockets of other programs."""
        self._found, hidden = {}, set()
        for root in dict.fromkeys([self.cwd, *self.roots]):
            if self.unreadable and self.unreadable.fullmatch(root) and os.path.exists(root):
                hidden.add(os.path.realpath(root))
            for entry in walk(root, set() if self.unreadable else NOT_SEARCHED):
                path = entry.path
                named = root == self.cwd and entry.name.casefold() in self._last_names
                denied = self.unreadable and self.unreadable.fullmatch(path)
                if (named or denied) and stands_for_nothing(path):
                    continue  # It may be another session's, and go at any moment, and a mount on it with it.
                if named:
                    inner = path[len(root) :]
                    if inner.casefold().endswith(self._endings) and NOT_SEARCHED.isdisjoint(inner.split("/")[:-1]):
                        self._found[path] = os.readlink(path) if entry.is_symlink() else ""
                ordinary = entry.is_file(follow_symlinks=False) or entry.is_dir() or entry.is_symlink()
                if (denied and os.path.exists(path)) or not ordinary:
                    hidden.add(os.path.realpath(path))
        hidden = {path for path in hidden if within(path, [self.cwd, *self.roots])}
        return {path for path in hidden if not within(os.path.dirname(path), [*hidden])}

    def _place(self, path: str, writable: list[str]) -> None:
        for folder in (*between(path, writable), path):
            while folder not in self._held and within(os.path.realpath(folder), writable):
                try:
                    with contextlib.suppress(FileExistsError):
                        if folder in self.files:
                            os.close(os.open(folder, os.O_CREAT | os.O_EXCL, FILE_PLACEHOLDER))
                        else:
                            os.mkdir(folder, PLACEHOLDER)
                    if not is_placeholder(folder):
                        break
                    self._hold(folder)
                except FileNotFoundError:
                    if not os.path.isdir(os.path.dirname(folder)):
                        return
                    continue  # Another session has just removed it.
                except OSError:  # Then no command can create it either.
                    return

    def _hold(self, path: str) -> None:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        fcntl.flock(fd, fcntl.LOCK_SH)
        if os.fstat(fd).st_nlink:
            self._held[path] = fd
        else:
            os.close(fd)


def hiding(path: str, nothing: str) -> tuple[str, ...]:
    """The arguments before `path`. Where a socket has just gone, bubblewrap must fail, and not make a file there."""
    present = () if os.path.isfile(path) else ("--ro-bind", path, path)  # Denied files can be thousands.
    return *present, "--ro-bind", f"{nothing}/{'folder' if os.path.isdir(path) else 'file'}"


def is_placeholder(path: str) -> bool:
    found = os.lstat(path)
    mode = found.st_mode
    fits = stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and not found.st_size)
    return fits and bool(mode & stat.S_ISVTX) and not mode & stat.S_IWOTH


def stands_for_nothing(path: str) -> bool:
    """Whether it has gone, or is a placeholder in which nothing else has been put."""
    try:
        if not is_placeholder(path):
            return False
        return not os.path.isdir(path) or all(stands_for_nothing(f"{path}/{name}") for name in os.listdir(path))
    except (OSError, RecursionError) as error:
        return isinstance(error, FileNotFoundError)


def within(path: str, folders: list[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def between(path: str, roots: list[str]) -> list[str]:
    """The folders above `path` that lie inside one of the roots, outermost first."""
    folders = []
    while (path := os.path.dirname(path)) not in roots and within(path, roots):
        folders.append(path)
    return folders[::-1]
