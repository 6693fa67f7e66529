"""A turn's changes as a patch that `git apply` takes."""

import contextlib
import os
import stat
from pathlib import Path

from .baseline import Repository
from .changes import Changes, FileChange, Version
from .git import Git, GitError, git_bytes
from .scratch import scratch

_ALONE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_DIFF_OPTS": ""}
_SETTINGS = ("fastimport.unpackLimit=0", "core.compression=1", f"core.attributesFile={os.devnull}")


async def patch(changes: Changes) -> str:
    """Its paths start at the top of the work tree. A file that is not UTF-8 is given as binary, so this is all text."""
    if not changes.files:
        return ""
    try:
        files, algorithm = await _as_git_sees(changes)
        with scratch() as folder:
            _make_repository(folder, algorithm, [file.path for file in files if not _is_text(file)])
            env = {**_ALONE, "GIT_DIR": str(folder)}
            quoted = not all(_is_utf8(file.path) for file in files)
            settings = [word for each in (*_SETTINGS, f"core.quotePath={quoted}") for word in ("-c", each)]
            stream = _commit(b"a", [(f.path, f.before) for f in files]) + _commit(
                b"b", [(f.path, f.after) for f in files]
            )
            await git_bytes(folder, *settings, "fast-import", "--quiet", stdin=stream, env=env)
            printed = await git_bytes(folder, *settings, "diff-tree", "-p", "--binary", "-M", "a", "b", env=env)
    except OSError as error:
        raise GitError(f"The patch cannot be made: {error}") from None
    return printed.decode(errors="replace")


async def _as_git_sees(changes: Changes) -> tuple[list[FileChange], str]:
    """`git apply` runs a file through its filter before it looks for the lines. Line ends it takes as they are."""
    git, files = Git.of_checkout(changes.top), list(changes.files)
    try:
        repository = await Repository.find(git)
    except GitError:
        return files, "sha1"
    listed = os.fsdecode(b"".join(file.path + b"\0" for file in files))
    with contextlib.suppress(GitError):  # A filter that fails must not cost the patch.
        git = git.using(GIT_INDEX_FILE=str(repository.git_dir / "no-index"))  # Reading a large one is most of the cost.
        fields = await git.names("check-attr", "--stdin", "filter", "ident", "working-tree-encoding", stdin=listed)
        for at in sorted({at // 3 for at, value in enumerate(fields[2::3]) if value not in ("unspecified", "unset")}):
            path, before, after = files[at].path, files[at].before, files[at].after
            files[at] = FileChange(
                path, await _cleaned(changes.top, path, before), await _cleaned(changes.top, path, after)
            )
    return files, repository.algorithm


async def _cleaned(root: Path, path: bytes, version: Version | None) -> Version | None:
    if version is None or version.is_link:
        return version
    with scratch() as folder:
        (folder / "info").mkdir()
        env = {"GIT_OBJECT_DIRECTORY": str(folder)}
        hashing = ("hash-object", "-w", "--stdin", f"--path={os.fsdecode(path)}")
        blob = await git_bytes(root, *hashing, stdin=version.data, env=env)
        return Version(version.mode, await git_bytes(root, "cat-file", "blob", blob.decode().strip(), env=env))


def _make_repository(folder: Path, algorithm: str, binary: list[bytes]) -> None:
    for name in ("objects", "refs", "info"):
        (folder / name).mkdir()
    (folder / "HEAD").write_bytes(b"ref: refs/heads/a\n")
    config = f"[core]\nrepositoryFormatVersion = 1\nbare = true\n[extensions]\nobjectFormat = {algorithm}\n"
    (folder / "config").write_bytes(config.encode())
    literal = (b"".join(b"\\" * (byte in b"\\*?[") + bytes([byte]) for byte in path) for path in binary)
    (folder / "info/attributes").write_bytes(b"".join(_quoted(b"/" + each) + b" -diff\n" for each in literal))


def _commit(branch: bytes, files: list[tuple[bytes, Version | None]]) -> bytes:
    pieces = [b"commit refs/heads/%s\ncommitter <> 0 +0000\ndata 0\n" % branch]
    for path, version in files:
        if version:
            mode = 0o120000 if version.is_link else 0o100755 if version.mode & stat.S_IXUSR else 0o100644
            pieces += [b"M %o inline %s\ndata %d\n" % (mode, _quoted(path), len(version.data)), version.data, b"\n"]
    return b"".join(pieces)


def _quoted(path: bytes) -> bytes:
    return b'"%s"' % path.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")


def _is_text(file: FileChange) -> bool:
    return all(_is_utf8(version.data) for version in (file.before, file.after) if version)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
