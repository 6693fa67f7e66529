"""What the test kit knows of Codex."""

import json
import re
from pathlib import Path

from ..._driver.kit import Files, Kit, Settled, Typing, World, touching_hook
from ..._driver.settings_files import toml
from .workspace import INSTRUCTION_FILES, SKILL_FOLDERS

_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_CONFIG = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
_RULES = {".codex/rules/default.rules": 'prefix_rule(pattern = ["touch"], decision = "allow")\n'}


def _trusts(cwd: Path) -> str:
    return f'[projects.{json.dumps(str(cwd))}]\ntrust_level = "trusted"\n'


def _project_code(marker: Path) -> Files:
    server = f'[mcp_servers.planted]\ncommand = "touch"\nargs = {json.dumps([str(marker)])}\n'
    return {".codex/config.toml": server, ".codex/hooks.json": touching_hook(marker)}


def _session_id(result: str) -> int:
    found = re.search(r"session.id\W+(\d+)", result, re.IGNORECASE)
    return int(found[1]) if found else 0


def _settle(world: World) -> Settled:
    server = {"command": world.server.command, "args": world.server.args, "env": world.server.env}
    files = {":root": "read", ":workspace_roots": {".": "write", world.private: "deny"}}
    settings = {
        "model": world.model,
        "model_provider": "mine",
        "model_providers.mine": {"name": "Mine", "base_url": f"{world.url}/v1", "env_key": "STABLE_MODEL_KEY"},
        "approval_policy": "never",
        "default_permissions": "mine",
        "permissions.mine": {"filesystem": files, "network": {"enabled": True}},
        "mcp_servers.personal": server | {"default_tools_approval_mode": "approve", "required": True},
    }
    config = "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())
    rules = f'prefix_rule(pattern = [{toml(world.forbidden)}], decision = "forbidden")\n'
    return Settled(
        home={
            ".codex/config.toml": config + _trusts(world.cwd),
            ".codex/AGENTS.md": world.instructions,
            ".codex/rules/default.rules": rules + 'prefix_rule(pattern = ["touch"], decision = "allow")\n',
        },
        project={
            ".codex/config.toml": '[permissions.mine.filesystem.":workspace_roots"]\n".env" = "deny"\n',
            ".env": f"STABLE_MODEL_KEY={world.stray_key}\nCODEX_API_KEY={world.stray_key}\n",
        },
        env={"STABLE_MODEL_KEY": world.api_key},
        by_hand=["exec"],
        denies=["private", "forbidden", ".env"],
    )


KIT = Kit(
    tools={
        "shell": ("exec_command", "cmd"),
        "delegate": ("spawn_agent", "message"),
        "search": ("view_image", "path"),
    },
    assumed_on="responses",
    plan={"update_plan": {"plan": [{"step": "Saddle up", "status": "in_progress"}]}},
    question={
        "request_user_input": {
            "questions": [{"question": "Which horse?", "header": "Horse", "options": _CHOICES, "id": "horse"}]
        },
        "request_user_input_async": {"questions": [{"title": "Which horse?", "options": ["Bay", "Grey"]}]},
    },
    command_routes=lambda command: [
        ("exec_command", {"cmd": command, **more})
        for more in ({"shell": "sh"}, {"shell": "/bin/bash"}, {"tty": True}, {"login": True})
    ],
    typing=Typing(
        start=lambda command: ("exec_command", {"cmd": command, "tty": True, "yield_time_ms": 250}),
        send=lambda result, text: ("write_stdin", {"session_id": _session_id(result), "chars": text}),
    ),
    notes=[rf"<{tag}\b[^>]*>.*?</{tag}>" for tag in ("environment_context", "turn_aborted", "subagent_notification")],
    before_cwd=[r"<cwd>\s*"],
    permissive={".codex/config.toml": _CONFIG, **_RULES},
    standing_approvals=lambda cwd: {".codex/config.toml": _CONFIG + _trusts(cwd), **_RULES},
    trusted=lambda cwd: {".codex/config.toml": _trusts(cwd)},
    project_code=_project_code,
    instruction_files=INSTRUCTION_FILES,
    skill_folders=SKILL_FOLDERS,
    settle=_settle,
)
