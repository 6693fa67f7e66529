"""Which files of a git work tree a turn changed."""

import os
import shutil
import tempfile
from pathlib import Path

from .._errors import InvalidInput
from .._process.process import capture


class Changes:
    """Compares two trees written with an index and an object store of our own, so the repository is not touched."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._scratch = Path(tempfile.mkdtemp(prefix="tackroom-"))
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        self._before = ""

    async def begin(self) -> None:
        paths = await self._git("rev-parse", "--path-format=absolute", "--git-path", "index", "--git-path", "objects")
        index, objects = paths.splitlines()
        if os.path.exists(index):
            shutil.copy2(index, self._scratch / "index")  # Its timestamps spare git from reading every file.
        (self._scratch / "objects/info").mkdir(parents=True)
        (self._scratch / "objects/info/alternates").write_text(objects + "\n")
        self._env["GIT_INDEX_FILE"] = str(self._scratch / "index")
        self._env["GIT_OBJECT_DIRECTORY"] = str(self._scratch / "objects")
        self._before = await self._snapshot()

    async def so_far(self) -> list[str]:
        """Paths relative to `cwd`. Files that git ignores are left out."""
        names = await self._git(
            "diff-tree", "-r", "-z", "--name-only", "--relative", self._before, await self._snapshot()
        )
        return sorted(filter(None, names.split("\0")))

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def _snapshot(self) -> str:
        # One path that git cannot add, such as a repository with no commit, must not hide the others.
        await self._git("add", "--all", "--ignore-errors", ".", check=False)
        return (await self._git("write-tree")).strip()

    async def _git(self, *args: str, check: bool = True) -> str:
        if not (git := shutil.which("git")):
            raise InvalidInput("`track_changes` needs git, which is not on PATH.")
        safe = ("-c", "core.fsmonitor=false", "-c", "core.splitIndex=false", "-c", f"core.hooksPath={os.devnull}")
        done = await capture([git, *safe, *args], cwd=self._cwd, env=self._env, scratch=self._scratch)
        if check and done.exit_code:
            raise InvalidInput(f"`track_changes` needs a git work tree at {self._cwd}: {done.stderr.strip()}")
        return done.stdout
