"""Showing commands a folder that they seem to change, with no copy: their writes go to another."""

import contextlib
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from .._errors import Unsupported
from .._workspace.environment import Overlay
from .._workspace.repository import remove_folder


def arguments(overlay: Overlay) -> list[str]:
    """For bubblewrap. The kernel wants an empty folder beside `upper`."""
    (work := overlay.upper.with_name(f"{overlay.upper.name}-work")).mkdir(exist_ok=True)
    return ["--overlay-src", str(overlay.lower), "--overlay", str(overlay.upper), str(work), str(overlay.place)]


@functools.cache
def can_mount(lower: Path, under: Path) -> bool:
    """With its upper folder `under` that one. It takes bubblewrap 0.11, Linux 5.11, and file systems that agree."""
    from .bubblewrap import program

    if sys.platform != "linux":
        return False
    folder = Path(tempfile.mkdtemp(prefix="overlay-", dir=under))
    try:
        with contextlib.suppress(Unsupported):
            for name in ("upper", "place"):
                (folder / name).mkdir()
            mount = arguments(Overlay(folder / "place", lower, folder / "upper"))
            trial = [program(), "--unshare-user", "--ro-bind", "/", "/", *mount, "mkdir", str(folder / "place/.tried")]
            return subprocess.run(trial, capture_output=True).returncode == 0
        return False
    finally:
        remove_folder(folder)
