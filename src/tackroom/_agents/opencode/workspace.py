"""The instructions and skills that OpenCode takes from a workspace, less those that lead out of the repository."""

import os
import re
from pathlib import Path

from ..._driver import instruction_files, settings_files
from ..._globbing import paths_in
from ..._options import Options
from .configs import Configs

#: It uses the first of these that it finds.
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
#: It searches the first two for skills even where the project's config is off.
SHARED_SKILLS = (".claude/skills", ".agents/skills")
OWN_SKILLS = (".opencode/skills", ".opencode/skill")
#: What ends a mention. This is JavaScript's white space, which is not quite Python's.
_ENDS = r"`,.\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_MENTION = re.compile(rf"(?<![A-Za-z0-9_`])@(\.?[^{_ENDS}]*(?:\.[^{_ENDS}]+)*)")


class Workspace:
    """With `project_config`, OpenCode finds all of it by itself, and nothing here applies."""

    def __init__(self, options: Options, configs: Configs) -> None:
        self._cwd, self._trusted, self._configs = options.cwd, options.project_config, configs
        self._folders = [] if self._trusted else instruction_files.repository_folders(options.cwd)
        self._named = self._inside("instructions")
        self._stray_instructions = self._leading_out((*_INSTRUCTIONS, *self._named))
        self._skills = (*SHARED_SKILLS, *OWN_SKILLS, *self._inside("skills.paths"))
        self.stray_skills = self._leading_out(tuple(f"{folder}/**/SKILL.md" for folder in self._skills))

    def _inside(self, setting: str) -> list[str]:
        """Those of the paths in a setting of the project's that stay in it."""
        paths = map(os.path.normpath, settings_files.strings(self._configs.unloaded, setting))
        return [path for path in paths if not os.path.isabs(path) and not re.search(r"^~|^\.\.|[:\0]", path)]

    def _leading_out(self, patterns: tuple[str, ...], below: Path | None = None) -> list[Path]:
        return [] if self._trusted else instruction_files.leading_out(self._cwd, patterns, below=below)

    def warning(self) -> str | None:
        stray = ", ".join(map(str, [*self._stray_instructions, *self.stray_skills, *self._configs.stray]))
        return f"Not loaded, since they lead out of the repository: {stray}." if stray else None

    def instructions(self) -> list[Path]:
        """Without the project's config, OpenCode skips these too."""
        import glob

        def safe(pattern: str) -> list[Path]:
            folders = reversed(self._folders)
            files = (f / each for f in folders for each in sorted(glob.glob(pattern, root_dir=f, recursive=True)))
            return [file for file in files if file.is_file() and file not in self._stray_instructions]

        usual = next(filter(None, map(safe, _INSTRUCTIONS)), [])
        return list(dict.fromkeys([*usual, *(file for pattern in self._named for file in safe(pattern))]))

    def safe_skills(self, *, shared: bool) -> list[Path]:
        """`shared` includes those that it would find by itself."""
        places = [each for each in self._skills if shared or each not in SHARED_SKILLS]
        skills = (skill for folder in self._folders for each in places for skill in paths_in(folder / each, "*"))
        return [each for each in skills if each.is_dir() and not any(s.is_relative_to(each) for s in self.stray_skills)]

    def mentioned(self, prompt: str, home: Path) -> list[str]:
        """What OpenCode attaches, unasked, to a subagent's prompt: each `@path` that exists."""
        root = instruction_files.repository_folders(self._cwd)[0]
        bases = {root, root if (root / ".git").exists() else Path(root.anchor)}
        names = filter(None, _MENTION.findall(prompt))
        paths = (home / name[2:].lstrip("/") if name.startswith("~/") else b / name for name in names for b in bases)
        return sorted(filter(os.path.exists, set(map(os.path.normpath, paths))))

    def stray_beside(self, path: str) -> Path | None:
        """A read also brings in the instructions of each folder between the file and `cwd`. No setting stops that."""
        file = Path(os.path.normpath(path))
        found = self._leading_out(_INSTRUCTIONS, below=file.parent)
        return next((each for each in found if self._cwd in each.parent.parents and each != file), None)
