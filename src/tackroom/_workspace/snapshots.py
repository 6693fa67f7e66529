"""A folder of a git work tree at one moment, as a tree that is written without touching the repository."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .git import Git, GitError
from .index import Index

# The objects do not outlive us. Compressing them is most of what a large file would cost.
_UNCOMPRESSED = ("core.looseCompression=0", "pack.compression=0")


class Snapshots:
    """Takes snapshots of `cwd`, with indexes and an object store of its own, so a file is read once until it changes.

    A snapshot has every file that is tracked or not ignored. The files of a submodule, or of any other repository
    inside, are there like the rest.
    """

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._scratch: Path | None = None
        #: By the top folder of each work tree.
        self._indexes: dict[Path, _Shadow] = {}

    async def take(self) -> str:
        """The id of a tree, which is up to date under `cwd`."""
        if not self._cwd.is_dir():
            raise GitError("That folder no longer exists.")
        if self._scratch is None:
            with _as_git_error():
                await self._open()
        for shadow in self._indexes.values():
            with contextlib.suppress(GitError):  # Its repository is gone.
                await shadow.forget_ignored()
        return await self._now()

    async def changed_since(self, tree: str) -> list[str]:
        """Paths relative to `cwd`. If that has been deleted, they are all that it had."""
        now = await self._now()
        relative = [] if self._under == "." else [f"--relative={self._under}/"]
        return sorted(await self._git.names("diff-tree", "-r", "--name-only", *relative, tree, now))

    def close(self) -> None:
        scratch, self._scratch, self._indexes = self._scratch, None, {}
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)

    async def _open(self) -> None:
        found = await Git(self._cwd)("rev-parse", "--absolute-git-dir", "--show-toplevel", "--show-prefix")
        git_dir, root, prefix = found.split("\n")
        self._under = prefix.removesuffix("/") or "."
        self._scratch = Path(tempfile.mkdtemp(prefix="tackroom-"))
        (self._scratch / "objects/info").mkdir(parents=True)
        # Every work tree is read under the outer repository's settings: an inner one's may be an agent's own work.
        self._env = {"GIT_DIR": git_dir, "GIT_OBJECT_DIRECTORY": str(self._scratch / "objects")}
        self._git = Git(Path(root), self._env)

    async def _now(self) -> str:
        with _as_git_error():
            return await self._tree(self._git.folder, self._under)

    async def _tree(self, root: Path, under: str = ".") -> str:
        shadow = self._indexes.get(root) or await self._shadow(root)
        index = shadow.index
        await shadow.follow()
        with contextlib.suppress(GitError):  # It has taken in all that it could.
            await index.update(under)
        untracked = await index.untracked(under)
        await index.add_what_can_be([path for path in untracked if not path.endswith("/")])
        inner = {path[:-1] for path in untracked if path.endswith("/")}
        inner |= {path for path in shadow.submodules if os.path.lexists(root / path / ".git")}
        trees = {}
        for path in sorted(inner):
            if Path(path).is_relative_to(under):
                with contextlib.suppress(GitError):  # A damaged one must not hide the rest.
                    trees[path] = await self._tree(root / path)
        return await shadow.write_tree_with(trees)

    async def _shadow(self, root: Path) -> "_Shadow":
        theirs = Git.of_checkout(root)
        found = await theirs("rev-parse", "--path-format=absolute", "--git-path", "index", "--git-path", "objects")
        their_index, objects = found.split("\n")
        assert self._scratch
        with (self._scratch / "objects/info/alternates").open("ab") as alternates:
            alternates.write(os.fsencode(objects) + b"\n")
        file = Path(tempfile.mkdtemp(dir=self._scratch), "index")
        ours = Git(root, self._env | {"GIT_WORK_TREE": str(root), "GIT_INDEX_FILE": str(file)}, _UNCOMPRESSED)
        shadow = self._indexes[root] = _Shadow(Index(ours), file, theirs, Path(their_index))
        return shadow


@contextlib.contextmanager
def _as_git_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GitError(f"A snapshot cannot be kept: {error}") from None


class _Shadow:
    """Our index for one work tree. It begins as a copy of the user's, whose timestamps spare git from reading files."""

    def __init__(self, index: Index, file: Path, theirs: Git, their_file: Path) -> None:
        self.index = index
        self.submodules: dict[str, str] = {}
        self._file, self._theirs, self._their_file = file, theirs, their_file
        #: The state of the user's index when ours last followed it.
        self._followed: tuple[int, ...] | None = None

    async def follow(self) -> None:
        """Track what the user's index does, even where it is ignored."""
        stat = self._their_file.stat() if self._their_file.exists() else None
        state = (stat.st_ino, stat.st_size, stat.st_mtime_ns) if stat else ()
        if state == self._followed:
            return
        if self._followed is None and stat:
            await self._copy()
        elif stat:
            theirs = Index(self._theirs)
            self.submodules = await theirs.gitlinks()
            lacking = set(await theirs.paths()) - set(await self.index.paths()) - set(self.submodules)
            await self.index.add_what_can_be(sorted(lacking))
        self._followed = state

    async def forget_ignored(self) -> None:
        """Drop what an earlier snapshot took in, and git has since been told to ignore."""
        listing = ("ls-files", "--cached", "--ignored", "--exclude-standard")
        if ignored := set(await self.index.git.names(*listing)):
            await self.index.remove(ignored - set(await self._theirs.names(*listing)))

    async def write_tree_with(self, trees: dict[str, str]) -> str:
        """The index as a tree, with other trees set in at their paths."""
        if not trees:
            return await self.index.write_tree()
        whole = self._file.with_name("whole")
        if self._file.exists():
            shutil.copy2(self._file, whole)
        index = Index(self.index.git.using(GIT_INDEX_FILE=str(whole)))
        try:
            await index.remove(trees)
            for path, tree in trees.items():
                await index.git("read-tree", "-i", f"--prefix={path}/", tree)
            return await index.write_tree()
        finally:
            whole.unlink(missing_ok=True)

    async def _copy(self) -> None:
        shutil.copy2(self._their_file, self._file)
        if any(self._their_file.parent.glob("sharedindex.*")):  # Only their git folder has the other half.
            await self._theirs.using(GIT_INDEX_FILE=str(self._file))("update-index", "--no-split-index")
        self.submodules = await self.index.gitlinks()
        await self.index.remove(self.submodules)
        await self.index.unhide()
