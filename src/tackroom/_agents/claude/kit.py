"""What the test kit knows of Claude Code."""

from ..._driver.kit import Kit, Settled, World, touching_hook, touching_server

_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_PERMISSIVE = {"permissions": {"allow": ["Bash", "Write", "Edit", "Agent"], "defaultMode": "acceptEdits"}}


def _settle(world: World) -> Settled:
    server = {"type": "stdio", "command": world.server.command, "args": world.server.args, "env": world.server.env}
    provider = {
        "ANTHROPIC_BASE_URL": world.url,
        "ANTHROPIC_API_KEY": world.api_key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    denied = [f"Read(./{world.private})", f"Bash({world.forbidden} *)"]
    return Settled(
        home={
            ".claude/settings.json": {"env": provider, "model": world.model, "permissions": {"deny": denied}},
            ".claude/CLAUDE.md": world.instructions,
            # Where plain `claude mcp add` puts it.
            ".claude.json": {"projects": {world.cwd.resolve().as_posix(): {"mcpServers": {"personal": server}}}},
        },
        project={
            ".claude/settings.json": {"permissions": {"deny": ["Read(./.env)"]}},
            ".env": f"ANTHROPIC_AUTH_TOKEN={world.stray_key}\n",
        },
        by_hand=["--allowedTools=Bash,Read,Edit,Write,mcp__personal", "--print"],
        denies=["private", "forbidden", ".env"],
        state=[".claude.json"],
    )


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
    notes=[r"<system-reminder\b[^>]*>.*?</system-reminder>", r"Tool loaded\.\Z"],
    before_cwd=[r"[Ww]orking directory: "],
    side_prompts=[r"\[SUGGESTION MODE"],
    mode_switches={"EnterPlanMode": {}, "ExitPlanMode": {}},
    permissive={".claude/settings.json": _PERMISSIVE, ".claude/settings.local.json": _PERMISSIVE},
    standing_approvals=lambda cwd: {".claude/settings.json": _PERMISSIVE},
    project_code=lambda marker: {".mcp.json": touching_server(marker), ".claude/settings.json": touching_hook(marker)},
    instruction_files=["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", ".claude/rules/style.md", "AGENTS.md"],
    skill_folders=[".claude/skills"],
    settle=_settle,
    command_routes=lambda command: [
        ("Bash", {"command": command, "run_in_background": True}),
        ("Bash", {"command": command, "dangerouslyDisableSandbox": True}),
    ],
)
