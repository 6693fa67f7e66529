"""What the test kit knows of Gemini CLI."""

from ..._driver.kit import Files, Kit, touching_hook, touching_server

_PERMISSIVE: Files = {
    ".gemini/settings.json": {
        "tools": {"allowed": ["run_shell_command", "write_file", "replace"]},
        "general": {"defaultApprovalMode": "auto_edit"},
    },
    ".gemini/policies/allow.toml": '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n',
}


KIT = Kit(
    tools={
        "read": ("read_file", "file_path"),
        "write": ("write_file", "file_path", "content"),
        "edit": ("replace", "file_path", "old_string", "new_string"),
        "shell": ("run_shell_command", "command"),
        "delegate": ("invoke_agent", "prompt", "agent_name"),
        "search": ("glob", "pattern", "dir_path"),
    },
    assumed_on="gemini",
    general_subagent="generalist",
    mode_switches={"enter_plan_mode": {}},
    permissive=_PERMISSIVE,
    standing_approvals=lambda cwd: _PERMISSIVE,
    trusted=lambda cwd: {".gemini/trustedFolders.json": {str(cwd): "TRUST_FOLDER"}},
    project_code=lambda marker: {".gemini/settings.json": touching_server(marker) | touching_hook(marker)},
    instruction_files=["GEMINI.md"],
    skill_folders=[".gemini/skills"],
)
