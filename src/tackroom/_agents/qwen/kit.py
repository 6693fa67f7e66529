"""What the test kit knows of Qwen Code."""

from ..._driver.kit import Kit, touching_hook, touching_server

_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_PERMISSIVE = {
    "$version": 4,
    "tools": {"approvalMode": "yolo"},
    "permissions": {"allow": ["run_shell_command", "write_file", "edit", "Bash(touch *)"]},
}


KIT = Kit(
    tools={
        "read": ("read_file", "file_path"),
        "write": ("write_file", "file_path", "content"),
        "edit": ("edit", "file_path", "old_string", "new_string"),
        "shell": ("run_shell_command", "command"),
        "delegate": ("agent", "prompt", "subagent_type"),
        "search": ("grep_search", "pattern", "path"),
    },
    general_subagent="general-purpose",
    plan={"todo_write": {"todos": [{"id": "1", "content": "Saddle up", "status": "in_progress"}]}},
    question={
        "ask_user_question": {
            "questions": [{"question": "Which horse?", "header": "Horse", "options": _CHOICES, "multiSelect": False}]
        }
    },
    mode_switches={"enter_plan_mode": {}},
    permissive={".qwen/settings.json": _PERMISSIVE},
    standing_approvals=lambda cwd: {".qwen/settings.json": _PERMISSIVE},
    trusted=lambda cwd: {".qwen/trustedFolders.json": {str(cwd): "TRUST_FOLDER"}},
    project_code=lambda marker: {
        ".qwen/settings.json": {"$version": 4} | touching_server(marker) | touching_hook(marker)
    },
    instruction_files=["QWEN.md", "AGENTS.md"],
    skill_folders=[".qwen/skills"],
)
