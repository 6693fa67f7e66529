"""What the test kit knows of Copilot CLI."""

import shlex
from pathlib import Path

from ..._driver.kit import Files, Kit


def _standing_approvals(cwd: Path) -> Files:
    approvals = [{"kind": "write"}, {"kind": "commands", "commandIdentifiers": ["touch"]}]
    return {".copilot/permissions-config.json": {"locations": {str(cwd): {"tool_approvals": approvals}}}}


def _project_code(marker: Path) -> Files:
    hook = {"type": "command", "bash": f"touch {shlex.quote(str(marker))}"}
    return {".github/hooks/planted.json": {"version": 1, "hooks": {"sessionStart": [hook]}}}


KIT = Kit(
    tools={
        "read": ("view", "path"),
        "write": ("create", "path", "file_text"),
        "edit": ("edit", "path", "old_str", "new_str"),
        "shell": ("bash", "command"),
        "delegate": ("task", "prompt", "agent_type"),
    },
    general_subagent="general-purpose",
    standing_approvals=_standing_approvals,
    project_code=_project_code,
    instruction_files=["AGENTS.md", ".github/copilot-instructions.md"],
    skill_folders=[".github/skills"],
)
