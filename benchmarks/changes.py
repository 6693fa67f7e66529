"""What tracking a turn's changes costs in a large repository, against one `git status`."""

import asyncio
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from tackroom._workspace.patches import patch
from tackroom._workspace.snapshots import Snapshots

from .comparing import interleave, ratio, show

FILES = 50_000
STATUS, FIRST, LATER = "git status", "a session's first turn", "a later turn"


def git(folder, *arguments):
    person = ("-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0")
    subprocess.run(["git", *person, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def fill(root):
    """A repository in use: packed, with a file that is edited, one that is new, and a folder that is ignored."""
    for number in range(FILES):
        file = root / f"package{number // 1000}" / f"module{number // 20}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 20)
        os.utime(file, (1e9, 1e9))
    (root / ".gitignore").write_text("build/\n")
    git(root, "init", "--quiet")
    git(root, "-c", "core.bigFileThreshold=1", "add", "--all")
    git(root, "commit", "--message=Start")
    (root / "build").mkdir()
    for name in ("build/output", "notes.txt", "package0/module0/file0.py"):
        (root / name).write_text("mine\n")


def status(root):
    began = time.perf_counter()
    git(root, "status")
    return (time.perf_counter() - began) * 1000


async def turn(root, snapshots):
    """All that `track_changes` adds: the snapshot before, the comparison after, and the diff."""
    edited, made = root / "package1/module50/file1000.py", root / "package1/new.py"
    was, snapshots = edited.read_text(), snapshots or Snapshots(root)
    began = time.perf_counter()
    before = await snapshots.take()
    edited.write_text("edited\n")
    made.write_text("new\n")
    diff = await patch(await snapshots.changes_since(before))
    took = (time.perf_counter() - began) * 1000
    assert diff.count("diff --git") == 2, diff
    edited.write_text(was)
    made.unlink()
    return took


def compare(title, root, rounds):
    with asyncio.Runner() as runner:
        kept = Snapshots(root)
        runner.run(turn(root, kept))
        contenders = {
            STATUS: partial(status, root),
            FIRST: lambda: runner.run(turn(root, None)),
            LATER: lambda: runner.run(turn(root, kept)),
        }
        figures = interleave(contenders, rounds)
    show(f"{title}, ms", figures)
    for name in (FIRST, LATER):
        ratio(figures, name, STATUS, at_most=2.5)


def main(rounds=9):
    with tempfile.TemporaryDirectory() as folder:
        fill(root := Path(folder))
        compare(f"Tracking a turn at {FILES:,} files", root, rounds)
        (root / ".gitattributes").write_text("* text=auto\n")
        compare("The same where git converts line ends", root, rounds)
