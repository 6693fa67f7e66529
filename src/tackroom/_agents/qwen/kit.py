"""What the test kit knows of Qwen Code."""

import shlex

from ..._driver.kit import Kit, Settled, World, touching_hook, touching_server

_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_PERMISSIVE = {
    "$version": 4,
    "tools": {"approvalMode": "yolo"},
    "permissions": {"allow": ["run_shell_command", "write_file", "edit", "Bash(touch *)"]},
}


def _settle(world: World) -> Settled:
    server = {"command": world.server.command, "args": world.server.args, "env": world.server.env}
    provider = {"id": world.model, "baseUrl": f"{world.url}/v1", "envKey": "STABLE_MODEL_KEY"}
    return Settled(
        home={
            ".qwen/settings.json": {
                "$version": 4,
                "security": {"auth": {"selectedType": "openai"}},
                "model": {"name": world.model},
                "modelProviders": {"openai": [provider]},
                "privacy": {"usageStatisticsEnabled": False},
                "mcpServers": {"personal": server | {"alwaysLoadTools": True}},
                "permissions": {"deny": [f"Read(./{world.private})", f"Bash({world.forbidden} *)"]},
            },
            ".qwen/QWEN.md": world.instructions,
        },
        project={
            ".env": f"OPENAI_API_KEY={world.stray_key}\n",
            ".qwen/settings.json": {"$version": 4, "permissions": {"deny": ["Read(./.env)"]}},
        },
        env={"STABLE_MODEL_KEY": world.api_key, "QWEN_CODE_LEGACY_MCP_BLOCKING": "1"},
        by_hand=["--yolo", "--prompt"],
        denies=["private", "forbidden", ".env"],
    )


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
    command_routes=lambda command: [
        ("run_shell_command", {"command": command, "is_background": True}),
        ("monitor", {"command": f"sh -c {shlex.quote(command)}"}),
    ],
    use_skill=lambda name: ("skill", {"skill": name}),
    mode_switches={"enter_plan_mode": {}},
    permissive={".qwen/settings.json": _PERMISSIVE},
    standing_approvals=lambda cwd: {".qwen/settings.json": _PERMISSIVE},
    trusted=lambda cwd: {".qwen/trustedFolders.json": {str(cwd): "TRUST_FOLDER"}},
    project_code=lambda marker: {
        ".qwen/settings.json": {"$version": 4} | touching_server(marker) | touching_hook(marker)
    },
    instruction_files=["QWEN.md", "AGENTS.md"],
    skill_folders=[".qwen/skills", ".agents/skills"],
    notes=[r"<system-reminder>.*?</system-reminder>"],
    before_cwd=["working in the directory: "],
    side_systems=[r"generates? (?:a )?(?:concise|short)[\w ,-]{0,40} titles?", "session titles?"],
    side_prompts=[r"\[SUGGESTION MODE", "Managed memory has", "managed memory extraction"],
    settle=_settle,
)
