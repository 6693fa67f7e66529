"""A work tree's index at one moment. For a file whose timestamps agree with it, git's own objects have the bytes."""

import asyncio
import contextlib
import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .git import Git, GitError
from .scratch import scratch

MOST_ARGUMENTS = 100
# Each of these, set the other way, would let a change pass unseen.
_WATCHFUL = ["core.trustCtime=true", "core.checkStat=default", "core.preloadIndex=true", "core.sparseCheckout=false"]
if os.name != "nt":
    _WATCHFUL += ["core.fileMode=true", "core.symlinks=true"]
_ENTRY = re.compile(rb"(.) (\d+) (\w+) \d\t([^\0]+)\0")
_MARKED = re.compile(rb"\0[^H\0] \d+ \w+ \d\t([^\0]+)")
_GITLINK = re.compile(rb" 160000 \w+ \d\t([^\0]+)")
_SIZE = re.compile(rb"\n  size: (\d+)\t")
_NAME_INODE_SIZE = re.compile(rb"([^\0]+)\0[^\0]*?\tino: (\d+)\n[^\0]*?  size: (\d+)\t.*\n")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")


class Entry(NamedTuple):
    mode: int
    blob: bytes


class Recorded(NamedTuple):
    """What the index noted of a file on the disk. It keeps the last 32 bits of each."""

    inode: int
    size: int


class Repository(NamedTuple):
    root: Path
    git_dir: Path
    index_file: Path
    objects: Path
    attributes: Path
    #: The name of its hash function.
    algorithm: str
    #: The way from `root` to the folder that it was found from.
    under: str

    @classmethod
    async def find(cls, git: Git) -> "Repository":
        paths = [word for name in ("index", "objects", "info/attributes") for word in ("--git-path", name)]
        asked = ("--show-toplevel", "--absolute-git-dir", *paths, "--show-object-format", "--show-prefix")
        *places, algorithm, prefix = (await git("rev-parse", "--path-format=absolute", *asked)).split("\n", 6)
        root, git_dir, index, objects, attributes = map(Path, places)
        return cls(root, git_dir, index, objects, attributes, algorithm, prefix.removesuffix("/"))


class Baseline:
    """A copy of the index, held in memory, so that it stays as it was whatever is staged or committed meanwhile.

    Git is run with the settings of the `outer` repository, since those of one inside it may be an agent's own work.
    """

    def __init__(self, repository: Repository, outer: Repository, earlier: "Baseline | None") -> None:
        self.repository = repository
        #: The blobs of the latest index that was studied, and their sizes.
        self._measured: tuple[list[bytes], list[bytes]] = earlier._measured if earlier else ([], [])
        objects = str(repository.objects).replace("\\", "\\\\").replace('"', '\\"')
        env = {"GIT_DIR": str(outer.git_dir), "GIT_WORK_TREE": str(repository.root), "GIT_FLUSH": "0"}
        env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f'"{objects}"'
        self._git = Git(repository.root, env, _WATCHFUL)
        #: For what needs no files, since a submodule's objects outlive its folder.
        self._objects = Git(outer.root, env | {"GIT_WORK_TREE": str(outer.root)})
        self._paths = ["--", repository.under] if repository.under else []
        try:
            with repository.index_file.open("rb") as file:
                self._stat: os.stat_result | None = os.fstat(file.fileno())
                self._index = file.read()
        except FileNotFoundError:
            self._stat, self._index = None, b""
        self._listing: bytes | None = None
        self._in_lfs: set[bytes] = set()
        #: The files for which the index cannot vouch: git is told not to look at them, or converts them as it stores.
        self.doubtful: set[bytes] = set()
        self.submodules: set[bytes] = set()

    @property
    def is_current(self) -> bool:
        def state(found: os.stat_result | None) -> object:
            return found and (found.st_ino, found.st_size, found.st_mtime_ns)

        return state(self._stat) == state(
            self.repository.index_file.stat() if self.repository.index_file.exists() else None
        )

    @property
    def usual_permissions(self) -> int:
        """What the user's umask leaves of 0o666, as git would check a file out."""
        return self._stat.st_mode & 0o666 | 0o600 if self._stat else 0o644

    @functools.cached_property
    def entries(self) -> dict[bytes, Entry]:
        """Less the files that git is told not to look at. This is slow in a large repository, and seldom needed."""
        rows = _ENTRY.findall(self._listing or b"")
        return {path: Entry(int(mode, 8), blob) for tag, mode, blob, path in rows if tag == b"H" and mode != b"160000"}

    def tracked(self) -> list[bytes]:
        return [row[3] for row in _ENTRY.findall(self._listing or b"")]

    async def compare(self) -> tuple[dict[bytes, Entry], list[bytes]]:
        """The entries whose files may differ, and what the index lacks: ignored or not, and a folder as a whole."""
        with self._copy(self._git) as git:
            differing = git.raw("diff-files", "-z", "--raw", "--ignore-submodules=all", *self._paths)
            lacking = git.raw("ls-files", "-z", "--others", "--directory", *self._paths)
            if self._listing is None:
                raw, others, _ = await asyncio.gather(differing, lacking, self._study(git))
            else:
                raw, others = await asyncio.gather(differing, lacking)
        fields = raw.split(b"\0")
        rows = ((about[1:].split(), path) for about, path in zip(fields[::2], fields[1::2], strict=False))
        under = os.fsencode(self.repository.under)
        paths = [path.removesuffix(b"/") for path in others.split(b"\0")[:-1]]
        return (
            {path: Entry(int(row[0], 8), row[2]) for row, path in rows},
            [under if path == b"." or under.startswith(path + b"/") else path for path in paths],
        )

    async def ignored(self, paths: Iterable[bytes]) -> set[bytes]:
        git = self._git.using(GIT_LITERAL_PATHSPECS="0")  # This command refuses that, and `./` does as well.
        listed = _lines(b"./" + path for path in paths)
        found = await git.matches("check-ignore", "--no-index", "--stdin", stdin=listed) if listed else []
        return {os.fsencode(path).removeprefix(b"./") for path in found}

    async def forced_since(self) -> list[bytes]:
        """The ignored files that have been added to the index all the same."""
        if self.is_current:
            return []
        git = self._git.using(GIT_INDEX_FILE=str(self.repository.index_file))
        with contextlib.suppress(GitError):
            found = await git.names("ls-files", "--cached", "--ignored", "--exclude-standard", *self._paths)
            return [path for path in map(os.fsencode, found) if path not in self.entries]
        return []

    async def read(self, wanted: dict[bytes, bytes], largest: int, room: int) -> dict[bytes, bytes]:
        """The bytes of each path, given its blob. What is lost or does not fit is left out."""
        asked, fitting = list(set(wanted.values())), []
        sizes = {blob: int(size) for blob, size in zip(asked, await self._sizes(asked), strict=True) if size.isdigit()}
        for blob in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[blob]
            if sizes[blob] <= largest and room >= 0:
                fitting.append(blob)
        printed = os.fsencode(await self._cat("--batch=", fitting)) + b"\n"
        blobs, at = {}, 0
        for blob in fitting:
            blobs[blob] = printed[at + 1 : at + 1 + sizes[blob]]
            at += sizes[blob] + 2
        found = {path: blobs[blob] for path, blob in wanted.items() if blob in blobs}
        for path in self._in_lfs & found.keys():
            if pointer := _LFS_POINTER.fullmatch(found[path]):
                del found[path]
                name, size = pointer[1].decode(), int(pointer[2])
                kept = self.repository.objects.with_name("lfs") / "objects" / name[:2] / name[2:4] / name
                if size <= min(largest, room) and kept.is_file():
                    found[path], room = await asyncio.to_thread(kept.read_bytes), room - size
        return found

    async def as_checked_out(self, stored: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Of files that the index vouched for. A rule that is gone by now may have converted one, as its size tells."""
        recorded, found = await self.recorded(stored), {}
        for path, data in stored.items():
            size = recorded[path].size if path in recorded else len(data)
            if len(data) == size or len(data := data.replace(b"\n", b"\r\n")) == size:
                found[path] = data
        return found

    async def recorded(self, wanted: Collection[bytes]) -> dict[bytes, Recorded]:
        if not wanted:
            return {}
        paths = ["--", *map(os.fsdecode, wanted)] if len(wanted) <= MOST_ARGUMENTS else self._paths
        with self._copy(self._objects) as git:
            rows = _NAME_INODE_SIZE.findall(await git.raw("ls-files", "-z", "--debug", *paths))
        return {path: Recorded(int(inode), int(size)) for path, inode, size in rows if path in wanted}

    @contextlib.contextmanager
    def _copy(self, git: Git) -> Iterator[Git]:
        with scratch() as folder:
            if self._stat:  # By the index's own time, git knows which timestamps are too new to be trusted.
                (folder / "index").write_bytes(self._index)
                os.utime(folder / "index", ns=(self._stat.st_mtime_ns,) * 2)
            yield git.using(GIT_INDEX_FILE=str(folder / "index"))

    async def _study(self, git: Git) -> None:
        listing, config = await asyncio.gather(
            git.raw("ls-files", "-z", "--stage", "-v", *self._paths),
            Git.of_checkout(self.repository.root).matches(
                "config", "--get-regexp", r"^core\.(attributesfile|autocrlf)$"
            ),
        )
        settings = {name: value for name, _, value in (setting.partition("\n") for setting in config)}
        self._listing = listing
        try:
            self.submodules = set(_GITLINK.findall(listing))
            marked = set(_MARKED.findall(b"\0" + listing)) - self.submodules
            self.doubtful = marked | await self._converted(git, listing, settings)
        except BaseException:
            self._listing = None
            raise

    async def _converted(self, git: Git, listing: bytes, settings: dict[str, str]) -> set[bytes]:
        """Asking about every file is slow, so that is done only where some rule could convert one."""
        root, config = self.repository.root, Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
        files = [Path("/etc/gitattributes"), config / "git/attributes", self.repository.attributes]
        files += [root / os.path.expanduser(settings.get("core.attributesfile", ""))]
        files += [root / folder / ".gitattributes" for folder in Path(self.repository.under, "x").parents]
        for found in re.finditer(rb"/\.gitattributes\0", listing):
            start = listing.index(b"\t", listing.rfind(b"\0", 0, found.start()) + 1) + 1
            files.append(root / os.fsdecode(listing[start : found.end() - 1]))
        rules = b"\n".join(file.read_bytes() for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
        converted: set[bytes] = set()
        if re.search(rb"\s(filter=|ident\b|working-tree-encoding=)", rules):
            asked = ("--stdin", "filter", "ident", "working-tree-encoding")
            fields = await git.names("check-attr", *asked, stdin=_lines(self.entries))
            for path, value in zip(fields[::3], fields[2::3], strict=True):
                if value not in ("unspecified", "unset"):
                    (self._in_lfs if value == "lfs" else converted).add(os.fsencode(path))
        if re.search(rb"\s(text|eol|crlf)\b", rules) or settings.get("core.autocrlf", "false") != "false":
            converted |= await self._with_other_line_ends(git, listing) - self._in_lfs
        return converted

    async def _with_other_line_ends(self, git: Git, listing: bytes) -> set[bytes]:
        """Git only ever takes carriage returns out, so a file that was as long as its blob was the same."""
        on_disk, stored = await asyncio.gather(self._sizes_on_disk(git), self._sizes_stored(listing))
        if len(on_disk) != len(stored):  # Git does not promise the form of what they are read from.
            return set(self.entries)
        if on_disk == stored:
            return set()
        compared = zip(listing.split(b"\0"), on_disk, stored, strict=False)
        return {row.partition(b"\t")[2] for row, one, other in compared if one != other} - self.submodules

    async def _sizes_on_disk(self, git: Git) -> list[bytes]:
        return _SIZE.findall(await git.raw("ls-files", "--debug", *self._paths))

    async def _sizes_stored(self, listing: bytes) -> list[bytes]:
        """Git is asked only about blobs that are new to us, since it is slow with those that are loose."""
        end = listing.find(b"\t") - 2
        blobs = [row[9:end] for row in listing.split(b"\0")[:-1]]
        if not self._measured[0]:
            self._measured = blobs, await self._sizes(blobs)
        elif blobs != self._measured[0]:
            known = dict(zip(*self._measured, strict=True))
            unknown = [blob for blob in blobs if blob not in known]
            known.update(zip(unknown, await self._sizes(unknown), strict=True))
            self._measured = blobs, [known[blob] for blob in blobs]
        return self._measured[1]

    async def _sizes(self, blobs: list[bytes]) -> list[bytes]:
        """Each in digits, unless the blob is missing."""
        return (await self._cat("--batch-check=%(objectsize)", blobs)).encode().splitlines()

    async def _cat(self, form: str, blobs: Iterable[bytes]) -> str:
        listed = b"\n".join(blobs).decode()
        return await self._objects("cat-file", "--buffer", form, stdin=listed + "\n") if listed else ""


def _lines(paths: Iterable[bytes]) -> str:
    return os.fsdecode(b"".join(path + b"\0" for path in paths))
