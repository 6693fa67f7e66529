"""The files of a workspace that Codex reads by itself, trusted or not: its instructions and its skills."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..._driver import instruction_files
from ..._driver.driver import Json
from ..._driver.spec import Layout
from ..._events import Notice
from ..._options import Options
from .own import OwnConfig

#: Of these, it reads the first that a folder has.
INSTRUCTION_FILES = ("AGENTS.override.md", "AGENTS.md")
SKILL_FOLDERS = (".agents/skills", ".codex/skills")
LAYOUT = Layout(
    skills=[*SKILL_FOLDERS, "~/.agents/skills", "~/.codex/skills", "~/.codex/skills/.system"],
    commands=["~/.codex/prompts"],
    moved_by={"CODEX_HOME": "~/.codex"},
    code=[".codex/config.toml", ".codex/hooks.json", ".codex/rules/*.rules"],
)


def loads_skills(options: Options) -> Sequence[str]:
    return LAYOUT.skills


class Workspace:
    """`config` keeps Codex from the files that lead out of the repository, and `notice` tells the caller of them."""

    def __init__(self, options: Options, own: OwnConfig) -> None:
        self._cwd = options.cwd
        fallbacks = (name for each in own.settings for name in each.project_doc_fallback_filenames)
        self._names = [*INSTRUCTION_FILES, *fallbacks]
        self._folders = _project_folders(self._cwd, own)
        self.config: Json = {}
        self.notice: Notice | None = None
        #: Whether it still reads the instruction files, in a folder that is not marked as untrusted.
        self.reads_instructions = True
        if options.project_config and not options.sandbox:
            return
        documents = self._leading_out(self._names)
        skills = [] if options.project_config else self._leading_out([f"{each}/**/SKILL.md" for each in SKILL_FOLDERS])
        if documents or options.sandbox:  # It reads them again later, when a command may have made one a link.
            self.config["project_doc_max_bytes"], self.reads_instructions = 0, False
        if skills:
            self.config["skills.config"] = [{"path": os.path.realpath(skill), "enabled": False} for skill in skills]
        if left_out := ", ".join(map(str, [*documents, *skills])):
            self.notice = Notice(f"Codex is not given {left_out}, which would lead out of the repository.", "warning")

    def _leading_out(self, patterns: list[str]) -> list[Path]:
        found = (path for folder in self._folders for path in instruction_files.leading_out(folder, patterns))
        return list(dict.fromkeys(found))

    def files_above(self) -> list[Path]:
        """What it must be able to read outside `cwd`, to find the project's root and its words."""
        git, root = self._folders[0] / ".git", self._folders[0].resolve()
        words = (folder / name for folder in self._folders[:-1] for name in (*self._names, *SKILL_FOLDERS))
        found = [path for path in words if not instruction_files.leads_out(path, root)]
        if len(self._folders) > 1 and not git.is_symlink():
            found.append(git / "HEAD" if (git / "HEAD").exists() else git)
        return [path.resolve() for path in found if path.exists()]

    def trust(self, trusted: bool) -> Json:
        folders = instruction_files.repository_folders(self._cwd)
        level = {"trust_level": "trusted" if trusted else "untrusted"}
        return {"projects": {str(path): level for folder in folders for path in (folder, folder.resolve())}}

    def instructions(self) -> str:
        """What it would have read, for us to pass on."""
        texts = []
        for folder in self._folders:
            root = instruction_files.repository_folders(folder)[0].resolve()
            present = (folder / name for name in self._names if os.path.isfile(folder / name))
            if file := next((file for file in present if not instruction_files.leads_out(file, root)), None):
                texts.append(instruction_files.read(folder, [str(file)], imports=False))
        return "\n\n".join(filter(None, texts))


def _project_folders(cwd: Path, own: OwnConfig) -> list[Path]:
    """From what Codex takes for the project's root down to `cwd`. That need not be a git repository's."""
    chosen = [each.project_root_markers for each in own.settings if each.project_root_markers is not None]
    markers, chain = chosen[-1] if chosen else [".git"], [*reversed(cwd.parents), cwd]
    roots = [at for at, folder in enumerate(chain) if any(os.path.exists(folder / name) for name in markers)]
    return chain[roots[-1] :] if roots else [cwd]
