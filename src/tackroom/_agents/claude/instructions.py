"""The instruction files that Claude Code would load. It reads none of them once the project's settings are off."""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from ..._driver import instruction_files
from .config import UserConfig

_OWN = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_SHARED = ("AGENTS.md", ".claude/AGENTS.md")


class Instructions:
    """Finds them as Claude Code does, and leaves out what leads out of its repository."""

    def __init__(self, cwd: Path, user: UserConfig) -> None:
        self._cwd, self._user = cwd, user
        self._folders = [*reversed(cwd.parents), cwd]
        has_own = any(self._existing(folder, _OWN) for folder in self._folders)
        self._names = _OWN if has_own and not user.wants_agents_md else (*_OWN, *_SHARED)
        #: The folders below `cwd` that each agent has been told of. The main agent is `None`.
        self._told: set[tuple[str | None, Path]] = set()
        self._skipped: list[Path] = []

    def at_start(self) -> str:
        repository = instruction_files.repository_folders(self._cwd)
        above = [self._read(folder, [folder]) for folder in self._folders if folder not in repository]
        return "\n\n".join(filter(None, [*above, self._read(self._cwd, repository)]))

    def on_reading(self, path: str, reader: str | None) -> str:
        """Those in the folders between `cwd` and a file, the first time that this agent reads there."""
        below = [folder for folder in reversed(Path(os.path.normpath(path)).parents) if self._cwd in folder.parents]
        fresh = [folder for folder in below if (reader, folder) not in self._told]
        self._told.update((reader, folder) for folder in fresh)
        return self._read(self._cwd, fresh) if fresh else ""

    def forget(self) -> None:
        """The conversation has been summarised, so the model no longer has what `on_reading` gave."""
        self._told.clear()

    def warning(self) -> str | None:
        """Names the files that were left out since the last call."""
        names, self._skipped = ", ".join(map(str, self._skipped)), []
        return f"What leads out of the repository was not loaded: {names}." if names else None

    def _read(self, within: Path, folders: list[Path]) -> str:
        import glob

        root = instruction_files.repository_folders(within)[0].resolve()
        files = [str(file) for folder in folders for file in self._files(folder, root)]
        patterns = [glob.escape(file) for file in files]
        self._skipped += dict.fromkeys(instruction_files.leading_out(root, patterns, imports=True))
        return instruction_files.read(within, files)

    def _files(self, folder: Path, root: Path) -> list[Path]:
        """A rule for some paths only is given at once, with the front matter that names them."""
        rules = [] if folder / ".claude" == self._user.folder else self._rules(folder / ".claude/rules", root)
        found = [*self._existing(folder, self._names), *rules]
        return [file for file in found if not any(fnmatch(file.as_posix(), each) for each in self._user.excluded)]

    def _existing(self, folder: Path, names: tuple[str, ...]) -> list[Path]:
        """Claude Code loads those in the user's own folder itself."""
        files = (folder / name for name in names)
        return [file for file in files if file.parent != self._user.folder and os.path.isfile(file)]

    def _rules(self, top: Path, root: Path) -> Iterator[Path]:
        seen = set[str]()
        for folder, folders, files in os.walk(top, followlinks=True):
            folders.sort()
            if instruction_files.leads_out(Path(folder), root):
                self._skipped.append(Path(folder))
                folders.clear()
            elif (real := os.path.realpath(folder)) in seen:
                folders.clear()
            else:
                seen.add(real)
                yield from (Path(folder, name) for name in sorted(files) if name.endswith(".md"))
