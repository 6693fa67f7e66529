"""The diff that a branch, a commit or a range stands for, in full, whatever attributes and config would make of it."""

import os
import re
from pathlib import Path

from msgspec import Struct

from .copies import AS_COMMITTED, TrackedFiles
from .git import GitError, git, git_bytes

#: Each of these overrides a setting that would run a program, leave something out, or change the form.
_PLAIN = (
    *("--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", f"-O{os.devnull}", "--find-renames"),
    *("--submodule=short", "--ignore-submodules=untracked", "--ita-invisible-in-index"),
)
_PATCH = ("--unified=3", "--src-prefix=a/", "--dst-prefix=b/")
_ENVIRONMENT = {**AS_COMMITTED, "GIT_DIFF_OPTS": "", "GIT_LITERAL_PATHSPECS": "0"}
#: A row of `--numstat -z`: the lines added, and one path or else the two of a rename.
_COUNTED = re.compile(r"([\d-]+)\t[\d-]+\t(?:\0([^\0]+)\0)?([^\0]+)\0")
#: How many bytes of a file decide whether it is text.
SAMPLE = 2**20


class Comparison(Struct, frozen=True):
    """From `base` to `target`, which is `None` for the tracked files as they are now.

    `onto` is the commit that was named as the other side. It is ahead of `base` if it has moved on since they parted.
    """

    root: Path
    base: str
    target: str | None
    onto: str

    @classmethod
    async def of(cls, root: Path, ref: str) -> "Comparison":
        """A range names both ends. Any other `ref` means all that has changed since this branch left it."""
        if ".." not in ref and not re.search(r"\^(!|-\d*)$", ref):
            base = await git(root, "merge-base", "--end-of-options", ref, "HEAD", env=AS_COMMITTED)
            return cls(root, base, None, await git(root, "rev-parse", "--verify", "--end-of-options", ref))
        ends = (await git(root, "rev-parse", "--revs-only", "--end-of-options", ref, "--", env=AS_COMMITTED)).split()
        bases = [end[1:] for end in ends if end.startswith("^")]
        if not bases and ref.endswith("^!") and await git(root, "rev-parse", "--is-shallow-repository") == "false":
            bases = [await git(root, "hash-object", "-t", "tree", "--stdin")]  # The first commit adds all its files.
        if not bases:
            raise GitError("it has no commit to start from")
        return cls(root, bases[0], ends[0], ends[1] if "..." in ref else bases[0])

    async def messages(self, most: int) -> str:
        """Those of the latest commits, with the oldest first."""
        flags = ["--no-merges", "--no-show-signature", "--reverse", f"--max-count={most}", "--format=%B"]
        listed = await git_bytes(self.root, "log", *flags, self.target or "HEAD", f"^{self.base}", "--")
        return listed.decode(errors="replace").strip()

    async def diff(self) -> str:
        """A file's own bytes say whether it is binary: `-diff` in the branch's attributes must not hide it."""
        if not (hidden := await self._hidden()):
            return await self._patch()
        rest = await self._patch(paths=[f":(exclude,literal){path}" for path in hidden])
        return rest + await self._patch("--text", paths=[f":(literal){path}" for path in hidden])

    async def submodules(self) -> list[str]:
        """Those that changed, of which the diff shows only the commit."""
        fields = os.fsdecode(await self._git_diff("--raw", "-z", "--no-renames", paths=[])).split("\0")
        return [path for modes, path in zip(fields[::2], fields[1::2], strict=False) if modes.split()[1] == "160000"]

    async def _hidden(self) -> list[str]:
        """The text files that git would call binary."""
        rows = _COUNTED.findall(os.fsdecode(await self._git_diff("--numstat", "-z", paths=[])))
        if not (binary := [(old, new) for added, old, new in rows if added == "-"]):
            return []
        before, after = await TrackedFiles.of(self.root, self.base), await TrackedFiles.of(self.root, self.target)
        hidden: list[str] = []
        for old, new in binary:
            files = after if new in after else before
            if new in files and is_text(await files.read(new, SAMPLE)):
                hidden += filter(None, (old, new))
        return hidden

    async def _patch(self, *flags: str, paths: list[str] | None = None) -> str:
        return (await self._git_diff(*_PATCH, *flags, paths=paths or [])).decode(errors="replace")

    async def _git_diff(self, *flags: str, paths: list[str]) -> bytes:
        ends = filter(None, (self.base, self.target))
        return await git_bytes(self.root, "diff", *_PLAIN, *flags, *ends, "--", *paths, env=_ENVIRONMENT)


def is_text(data: bytes) -> bool:
    """For git one NUL makes a file binary, but a program's comment can hold one. Here a tenth must be odd bytes too."""
    odd = re.findall("[\0-\x08\x0e-\x1a\ufffd]", data.decode(errors="replace")) if b"\0" in data else []
    return len(odd) * 10 <= len(data)
