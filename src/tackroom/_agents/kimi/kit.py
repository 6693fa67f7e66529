"""What the test kit knows of Kimi Code."""

import json
import re
from pathlib import Path

from ..._driver.kit import Files, Kit, OneCall, Settled, World, touching_server
from .launch import workspace_key
from .workspace import INSTRUCTION_FILES, SKILL_FOLDERS

_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_APPROVING = """default_permission_mode = "auto"

[[permission.rules]]
decision = "allow"
pattern = "*"
"""


def _trusted(cwd: Path) -> Files:
    return {f".kimi-code/workspace-trust/{workspace_key(cwd)}": {"root": str(cwd), "trustedAt": 1}}


def _read_saved(result: str) -> OneCall | None:
    saved = re.search(r"^output_path: (.+)$", result, re.MULTILINE)
    return ("Read", {"path": saved[1], "max_chars": 500_000}) if saved else None


def _settle(world: World) -> Settled:
    """Kimi 2.1 ignores the deny rules of its config, but never reads a `.env`."""
    server = {"command": world.server.command, "args": world.server.args, "env": world.server.env}
    config = f"""default_model = {json.dumps(world.model)}
telemetry = false

[providers.mine]
type = "openai"
base_url = "{world.url}/v1"
api_key_env = "STABLE_MODEL_KEY"

[models.{json.dumps(world.model)}]
provider = "mine"
model = {json.dumps(world.model)}
max_context_size = 262144
"""
    return Settled(
        home={
            ".kimi-code/config.toml": config,
            ".kimi-code/AGENTS.md": world.instructions,
            ".kimi-code/mcp.json": {"mcpServers": {"personal": server}},
        },
        project={".env": f"KIMI_MODEL_API_KEY={world.stray_key}\n"},
        env={"STABLE_MODEL_KEY": world.api_key},
        by_hand=["--prompt"],
        denies=[".env"],
    )


KIT = Kit(
    tools={
        "read": ("Read", "path"),
        "write": ("Write", "path", "content"),
        "edit": ("Edit", "path", "old_string", "new_string"),
        "shell": ("Bash", "command"),
        "delegate": ("Agent", "prompt", "subagent_type"),
        "search": ("Grep", "pattern", "path"),
    },
    general_subagent="coder",
    plan={"TodoList": {"todos": [{"title": "Saddle up", "status": "in_progress"}]}},
    question={"AskUserQuestion": {"questions": [{"question": "Which horse?", "header": "Horse", "options": _CHOICES}]}},
    mode_switches={"EnterPlanMode": {}},
    command_routes=lambda command: [("Bash", {"command": command, "description": "Run it", "run_in_background": True})],
    read_saved=_read_saved,
    notes=[r"<system-reminder>.*?</system-reminder>"],
    standing_approvals=lambda cwd: {".kimi-code/config.toml": _APPROVING},
    trusted=_trusted,
    project_code=lambda marker: {".kimi-code/mcp.json": touching_server(marker)},
    instruction_files=INSTRUCTION_FILES,
    skill_folders=SKILL_FOLDERS,
    use_skill=lambda name: ("Skill", {"skill": name}),
    settle=_settle,
)
