"""The instructions and skills that OpenCode takes from a workspace, less those that lead out of the repository."""

import os
from pathlib import Path

from ..._driver import instruction_files
from ..._options import Options

#: It uses the first of these that it finds.
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
#: It searches these for skills even where the project's config is off.
SKILL_FOLDERS = (".claude/skills", ".agents/skills")


class Workspace:
    """With `project_config`, OpenCode finds all of it by itself, and nothing here applies."""

    def __init__(self, options: Options) -> None:
        self._cwd, self._trusted = options.cwd, options.project_config
        self._folders = [] if self._trusted else instruction_files.repository_folders(options.cwd)
        self._stray_instructions = self._leading_out(_INSTRUCTIONS)
        self.stray_skills = self._leading_out(tuple(f"{folder}/**/SKILL.md" for folder in SKILL_FOLDERS))

    def _leading_out(self, patterns: tuple[str, ...], below: Path | None = None) -> list[Path]:
        return [] if self._trusted else instruction_files.leading_out(self._cwd, patterns, below=below)

    def warning(self) -> str | None:
        stray = ", ".join(map(str, [*self._stray_instructions, *self.stray_skills]))
        return f"Not loaded, since they lead out of the repository: {stray}." if stray else None

    def instructions(self) -> list[Path]:
        """Without the project's config, OpenCode skips these too."""
        for name in _INSTRUCTIONS:
            files = [folder / name for folder in reversed(self._folders)]
            if safe := [file for file in files if file.is_file() and file not in self._stray_instructions]:
                return safe
        return []

    def safe_skills(self) -> list[Path]:
        skills = (skill for folder in self._folders for each in SKILL_FOLDERS for skill in (folder / each).glob("*"))
        return [each for each in skills if each.is_dir() and not any(s.is_relative_to(each) for s in self.stray_skills)]

    def stray_beside(self, path: str) -> Path | None:
        """A read also brings in the instructions of each folder between the file and `cwd`. No setting stops that."""
        file = Path(os.path.normpath(path))
        found = self._leading_out(_INSTRUCTIONS, below=file.parent)
        return next((each for each in found if self._cwd in each.parent.parents and each != file), None)
