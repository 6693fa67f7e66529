"""The files of a workspace that Kimi Code loads whether or not it trusts the workspace."""

import sys
from collections.abc import Sequence
from pathlib import Path

from ..._driver import instruction_files
from ..._driver.spec import Layout
from ..._options import Options

INSTRUCTION_FILES = ("AGENTS.md", ".kimi-code/AGENTS.md")
SKILL_FOLDERS = (".kimi-code/skills", ".agents/skills")
_SUBAGENT_FOLDERS = (".kimi-code/agents", ".agents/agents")
_USERS_SKILLS = [f"~/{place}" for place in SKILL_FOLDERS]
LAYOUT = Layout(
    skills=[*SKILL_FOLDERS, *_USERS_SKILLS],
    first_argument=0,
    code=[".kimi-code/mcp.json", ".mcp.json"],
    moved_by={"KIMI_CODE_HOME": "~/.kimi-code"},
)


def leading_out(options: Options) -> list[Path]:
    """In a sandbox, even a trusted workspace's link may have been made by a command."""
    if (options.project_config and not options.sandbox) or options.cwd.resolve() == Path.home().resolve():
        return []
    below = (f"{folder}/**/*.md" for folder in (*SKILL_FOLDERS, *_SUBAGENT_FOLDERS))
    return instruction_files.leading_out(options.cwd, [*INSTRUCTION_FILES, "agents.md", *below])


def loads_skills(options: Options) -> Sequence[str]:
    """It looks only at the repository's root. A folder of that name further down is listed by the session."""
    below = instruction_files.repository_folders(options.cwd)[1:]
    return [*(name for name in SKILL_FOLDERS if not any((each / name).is_dir() for each in below)), *_USERS_SKILLS]


def refuses(options: Options) -> dict[str, str]:
    if options.sandbox and sys.platform != "linux":
        return {"sandbox": "it has no setting for its shell, and only on Linux can it be shown another"}
    return {}
