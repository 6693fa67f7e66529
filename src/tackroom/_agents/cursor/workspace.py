"""The files of a workspace that Cursor sends to its model unasked. It has no switch for them."""

import asyncio
import os
from pathlib import Path

from ..._driver import instruction_files
from ..._errors import Unsupported
from ..._options import Options

#: It reads these in the folders below `cwd` too, as it comes to work there.
NESTED = ("AGENTS.md", ".cursor/rules/**/*.md*")
LOADED = (
    *(*NESTED, "CLAUDE.md", ".cursorrules", ".cursor/commands/*.md"),
    *(f".{maker}/skills/*/SKILL.md" for maker in ("cursor", "agents", "claude", "codex")),
    *(f".{maker}/agents/*.md" for maker in ("cursor", "claude", "codex")),
)
SKILL_FOLDERS = [f"{home}.{maker}/skills" for home in ("", "~/") for maker in ("cursor", "agents", "claude", "codex")]


def loads_skills(options: Options) -> list[str]:
    """Its docs do not name `~/.agents/skills`."""
    return [place for place in SKILL_FOLDERS if place != "~/.agents/skills"]


async def refuse_leaks(options: Options) -> None:
    if not options.project_config and (found := await asyncio.to_thread(_leading_out, options.cwd)):
        raise Unsupported(
            f"Cursor CLI would send its model {found[0]}, which leads out of the repository. "
            "Remove that file, or allow it with `project_config=True`.",
            options=["project_config"],
        )


def _leading_out(cwd: Path) -> list[Path]:
    found = instruction_files.leading_out(cwd, LOADED, imports=True)
    for folder, folders, files in os.walk(cwd):
        folders[:] = [name for name in folders if name not in (".git", "node_modules")]
        if "AGENTS.md" in files or ".cursor" in folders:
            found += instruction_files.leading_out(cwd, NESTED, imports=True, below=Path(folder))
    return found
