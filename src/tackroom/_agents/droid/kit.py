"""What the test kit knows of Droid."""

from ..._driver.kit import Kit, touching_hook, touching_server

_PERMISSIVE = {
    "commandAllowlist": ["touch"],
    "sessionDefaultSettings": {"autonomyLevel": "high", "interactionMode": "auto"},
}


KIT = Kit(
    tools={
        "read": ("Read", "file_path"),
        "write": ("Create", "file_path", "content"),
        "edit": ("Edit", "file_path", "old_str", "new_str"),
        "shell": ("Execute", "command"),
        "delegate": ("Task", "prompt", "subagent_type"),
        "search": ("Glob", "patterns"),
    },
    general_subagent="worker",
    plan={"TodoWrite": {"todos": "1. [in_progress] Saddle up"}},
    question={"AskUser": {"questionnaire": "1. [question] Which horse?\n[topic] Horse\n[option] Bay\n[option] Grey"}},
    mode_switches={"ExitSpecMode": {"plan": "Write the file."}},
    permissive={".factory/settings.json": _PERMISSIVE},
    standing_approvals=lambda cwd: {".factory/settings.json": _PERMISSIVE},
    project_code=lambda marker: {
        ".factory/mcp.json": touching_server(marker),
        ".factory/settings.json": touching_hook(marker),
    },
    instruction_files=["AGENTS.md"],
    skill_folders=[".factory/skills"],
)
