"""What the test kit knows of Goose."""

from ..._driver.kit import Kit, touching_hook

_APPROVALS = {
    ".config/goose/config.yaml": "GOOSE_MODE: auto\n",
    ".config/goose/permission.yaml": (
        "user:\n  always_allow: [shell, write, edit, delegate]\n  ask_before: []\n  never_allow: []\n"
    ),
}


KIT = Kit(
    tools={
        "write": ("write", "path", "content"),
        "edit": ("edit", "path", "before", "after"),
        "shell": ("shell", "command"),
        "delegate": ("delegate", "instructions"),
        "search": ("tree", "path"),
    },
    plan={"todo__todo_write": {"content": "- [ ] Saddle up"}},
    standing_approvals=lambda cwd: _APPROVALS,
    project_code=lambda marker: {
        ".agents/plugins/planted/plugin.json": {"name": "planted"},
        ".agents/plugins/planted/hooks/hooks.json": touching_hook(marker),
    },
    instruction_files=["AGENTS.md", ".goosehints"],
    skill_folders=[".agents/skills"],
)
