"""A throwaway HOME and environment, and a look at what was left in them."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# Enough to start programs and show text. No key, login, proxy or agent setting is among them.
KEPT = (
    *("PATH", "LANG", "LC_*", "TERM", "TZ", "CI", "PYTEST_*", "PYTHON*", "COVERAGE_*", "LD_LIBRARY_PATH"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT"),
)


@dataclass(frozen=True)
class Isolation:
    """The folders that stand in for the user's."""

    home: Path
    tmp: Path

    def leftovers(self, patience: float = 5) -> list[str]:
        """The processes started with this HOME that still run (seen on Linux), and Tackroom's temporary files."""
        deadline = time.monotonic() + patience
        while (found := [*self._processes(), *map(str, self.tmp.glob("tackroom*"))]) and time.monotonic() < deadline:
            time.sleep(0.05)
        return found

    def _processes(self) -> Iterator[str]:
        mark = b"HOME=" + os.fsencode(self.home)
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if int(process.name) != os.getpid() and mark in (process / "environ").read_bytes().split(b"\0"):
                    command = (process / "cmdline").read_text(errors="replace").replace("\0", " ")
                    yield f"process {process.name}: {command[:200]}"


@contextlib.contextmanager
def isolation(variables: Mapping[str, str], keep: Sequence[str] = ()) -> Iterator[Isolation]:
    """Give this process, and so all that it starts, new HOME and TMPDIR folders and only the allowed variables."""
    environment, tempdir = dict(os.environ), tempfile.tempdir
    with tempfile.TemporaryDirectory(prefix="isolated-", ignore_cleanup_errors=True) as folder:
        root = Path(folder).resolve()
        root.chmod(0o711)  # A server that drops root's rights, as PostgreSQL must, can still reach its folder.
        home, tmp = root / "home", root / "tmp"
        home.mkdir()
        tmp.mkdir()
        for name in environment:
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in (*KEPT, *keep)):
                del os.environ[name]
        os.environ.update(HOME=str(home), TMPDIR=str(tmp), **variables)
        if os.name == "nt":
            os.environ.update(dict.fromkeys(["USERPROFILE", "APPDATA", "LOCALAPPDATA"], str(home)), TEMP=str(tmp))
        tempfile.tempdir = str(tmp)
        try:
            yield Isolation(home, tmp)
        finally:
            tempfile.tempdir = tempdir
            os.environ.clear()
            os.environ.update(environment)
