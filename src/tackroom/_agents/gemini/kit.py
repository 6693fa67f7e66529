"""What the test kit knows of Gemini CLI."""

import shlex

from ..._driver.kit import Files, Kit, Settled, World, touching_hook, touching_server

_PERMISSIVE: Files = {
    ".gemini/settings.json": {
        "tools": {"allowed": ["run_shell_command", "write_file", "replace"]},
        "general": {"defaultApprovalMode": "auto_edit"},
    },
    ".gemini/policies/allow.toml": '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n',
}


def _settle(world: World) -> Settled:
    server = {"command": world.server.command, "args": world.server.args, "env": world.server.env}
    rules = (
        f'[[rule]]\ntoolName = "read_file"\nargsPattern = "{world.private}"\ndecision = "deny"\npriority = 100\n'
        f'[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "{world.forbidden}"\n'
        'decision = "deny"\npriority = 100\n'
    )
    return Settled(
        home={
            ".gemini/settings.json": {
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "model": {"name": world.model},
                "privacy": {"usageStatisticsEnabled": False},
                "mcpServers": {"personal": server},
            },
            ".gemini/policies/mine.toml": rules,
            ".gemini/GEMINI.md": world.instructions,
        },
        project={".env": f"GEMINI_API_KEY={world.stray_key}\n", ".geminiignore": ".env\n"},
        # By hand, the project's `.env` would hide a key in `~/.gemini/.env`.
        env={"GOOGLE_GEMINI_BASE_URL": world.url, "GEMINI_API_KEY": world.api_key},
        by_hand=["--skip-trust", "--yolo", "--prompt"],
        denies=["private", "forbidden", ".env"],
    )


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
    command_routes=lambda command: [
        ("run_shell_command", {"command": command, "is_background": True}),
        ("run_shell_command", {"command": f"sh -c {shlex.quote(command)}"}),
    ],
    fetch=lambda url: {"web_fetch": {"prompt": f"Read {url}"}},
    use_skill=lambda name: ("activate_skill", {"name": name}),
    mode_switches={"enter_plan_mode": {}},
    permissive=_PERMISSIVE,
    standing_approvals=lambda cwd: _PERMISSIVE,
    trusted=lambda cwd: {".gemini/trustedFolders.json": {str(cwd): "TRUST_FOLDER"}},
    project_code=lambda marker: {".gemini/settings.json": touching_server(marker) | touching_hook(marker)},
    instruction_files=["GEMINI.md"],
    skill_folders=[".gemini/skills", ".agents/skills"],
    notes=[r"<session_context>.*?</session_context>"],
    before_cwd=[r"Workspace Directories:\*\*\s+- ", "working in the directory: "],
    settle=_settle,
)
