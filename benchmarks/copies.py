"""What a race's private copy costs, beside `git worktree add`."""

import asyncio
import subprocess
import tempfile
import time
from pathlib import Path

from tackroom._workspace.replica import replica
from tackroom._workspace.survey import Survey

from .comparing import interleave, ratio, show


def git(folder, *arguments):
    settings = ("user.name=User", "user.email=user@example.com", "gc.auto=0")
    subprocess.run(["git", *(word for each in settings for word in ("-c", each)), *arguments], cwd=folder, check=True)


def make(root, files):
    """Packed, as a clone is, with some work that is not committed."""
    for number in range(files):
        (folder := root / f"package{number // 1000}/module{number // 20}").mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text("".join(f"value_{line} = {number * line}\n" for line in range(100)))
    for command in ("init -q", "add .", "commit -qm Start", "repack -adq --window=0"):
        git(root, *command.split())
    for number in range(10):
        (root / f"package0/module0/file{number}.py").write_text("edited\n")
        (root / f"new{number}.py").write_text("new\n")


def main(files=50_000, repeats=5):
    with tempfile.TemporaryDirectory() as folder:
        make(root := Path(folder, "repository").resolve(), files)

        def worktree():
            began = time.perf_counter()
            git(root, "worktree", "add", "-q", "--detach", "../worktree")
            took = time.perf_counter() - began
            git(root, "worktree", "remove", "--force", "../worktree")
            return took

        async def copy():
            began = time.perf_counter()
            async with replica(await Survey.of(root)):
                return time.perf_counter() - began

        figures = interleave({"git worktree add": worktree, "a race's copy": lambda: asyncio.run(copy())}, repeats)
    show(f"A copy of {files:,} files, s", figures)
    ratio(figures, "a race's copy", "git worktree add", at_most=1.5)
