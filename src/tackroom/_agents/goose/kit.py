"""What the test kit knows of Goose."""

from ..._driver.kit import Kit, Settled, World, touching_hook
from .own import HINT_FILES
from .workspace import SKILL_FOLDERS

_APPROVALS = {
    ".config/goose/config.yaml": "GOOSE_MODE: auto\n",
    ".config/goose/permission.yaml": (
        "user:\n  always_allow: [shell, write, edit, delegate]\n  ask_before: []\n  never_allow: []\n"
    ),
}


def _settle(world: World) -> Settled:
    """Its only deny rules are for whole tools."""
    provider = {
        "name": "mine",
        "engine": "openai",
        "display_name": "Mine",
        "api_key_env": "STABLE_MODEL_KEY",
        "base_url": f"{world.url}/v1/chat/completions",
        "models": [{"name": world.model, "context_limit": 1_000_000}],
    }
    server = {"cmd": world.server.command, "args": world.server.args, "envs": world.server.env}
    extensions = {"personal": {"enabled": True, "type": "stdio", "name": "personal", "description": "", **server}}
    return Settled(
        home={
            ".config/goose/config.yaml": {
                "GOOSE_PROVIDER": "mine",
                "GOOSE_MODEL": world.model,
                "extensions": extensions,
            },
            ".config/goose/custom_providers/mine.json": provider,
            ".config/goose/.goosehints": world.instructions,
        },
        project={".env": f"STABLE_MODEL_KEY={world.stray_key}\n"},
        env={"STABLE_MODEL_KEY": world.api_key},
        by_hand=["run", "--text"],
    )


KIT = Kit(
    tools={
        "write": ("write", "path", "content"),
        "edit": ("edit", "path", "before", "after"),
        "shell": ("shell", "command"),
        "delegate": ("delegate", "instructions"),
        "search": ("tree", "path"),
    },
    fetch=lambda url: {"read_image": {"source": url}},
    plan={"todo__todo_write": {"content": "- [ ] Saddle up"}},
    notes=[rf"<{tag}\b[^>]*>.*?</{tag}>" for tag in ("turn-context", "info-msg")],
    before_cwd=["<working-directory>", "Working directory: "],
    side_systems=[r"Generate a short title \(four words"],
    standing_approvals=lambda cwd: _APPROVALS,
    project_code=lambda marker: {
        ".agents/plugins/planted/plugin.json": {"name": "planted"},
        ".agents/plugins/planted/hooks/hooks.json": touching_hook(marker),
    },
    instruction_files=HINT_FILES,
    skill_folders=SKILL_FOLDERS,
    settle=_settle,
)
