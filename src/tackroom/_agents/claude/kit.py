"""What the test kit knows of Claude Code."""

from ..._driver.kit import Kit, touching_hook, touching_server

_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_PERMISSIVE = {"permissions": {"allow": ["Bash", "Write", "Edit", "Agent"], "defaultMode": "acceptEdits"}}


KIT = Kit(
    tools={
        "read": ("Read", "file_path"),
        "write": ("Write", "file_path", "content"),
        "edit": ("Edit", "file_path", "old_string", "new_string"),
        "shell": ("Bash", "command"),
        "delegate": ("Agent", "prompt", "subagent_type"),
        "search": ("Glob", "pattern"),
    },
    assumed_on="anthropic",
    general_subagent="general-purpose",
    plan={
        "TodoWrite": {
            "todos": [
                {
                    "id": "1",
                    "content": "Saddle up",
                    "status": "in_progress",
                    "activeForm": "Saddling up",
                    "priority": "high",
                }
            ]
        }
    },
    question={
        "AskUserQuestion": {
            "questions": [{"question": "Which horse?", "header": "Horse", "options": _CHOICES, "multiSelect": False}]
        }
    },
    mode_switches={"EnterPlanMode": {}, "ExitPlanMode": {}},
    permissive={".claude/settings.json": _PERMISSIVE, ".claude/settings.local.json": _PERMISSIVE},
    standing_approvals=lambda cwd: {".claude/settings.json": _PERMISSIVE},
    project_code=lambda marker: {".mcp.json": touching_server(marker), ".claude/settings.json": touching_hook(marker)},
    instruction_files=["CLAUDE.md"],
    skill_folders=[".claude/skills"],
)
