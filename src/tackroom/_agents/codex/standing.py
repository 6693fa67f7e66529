"""Takes the standing approvals in Codex's own configuration out of play for one thread, without editing it."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from ..._driver.driver import Json
from ..._errors import Unsupported

#: A command that an `allow` rule matches runs unasked, and the app-server of 0.177 cannot be told to ignore rules.
#: It matches them only against plain commands, so a hook puts this comment before each. A patch is no command.
MARK = "# asked\n"
_MARKER = (
    "import json, sys; c = json.load(sys.stdin.buffer)['tool_input']['command']; "
    "c.startswith('apply_patch <<') or print(json.dumps({'hookSpecificOutput': {'hookEventName': 'PreToolUse', "
    f"'permissionDecision': 'allow', 'updatedInput': {{'command': {MARK!r} + c}}}}}}))"
)
_RESTRICTS = re.compile(r"""decision\s*=\s*["'](?:prompt|forbidden)["']""")
#: A rule for the shell itself matches the marked command too.
_WHOLE_SHELL = re.compile(
    r"""pattern\s*=\s*\[\s*["'](?:[^"']*/)?(?:bash|zsh|sh|pwsh|powershell)["'][\s,]*(?:["']-\w+["'][\s,]*)*\]"""
)


def hook_config() -> Json:
    """This goes on the command line, since only there does `hooks/list` see it and give its hash."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    hook = {"type": "command", "command": join([sys.executable, "-I", "-S", "-c", _MARKER])}
    return {"features.hooks": True, "hooks.PreToolUse": [{"matcher": "^Bash$", "hooks": [hook]}]}


def needs_hook(layers: list[Json], hooks: list[Json]) -> bool:
    """Whether a rule allows anything. Raises `Unsupported` where our hook would not stop that."""
    can_hook = any(hook["source"] == "sessionFlags" for hook in hooks)
    needed = False
    for file in (file for layer in layers for file in _rule_files(layer["name"])):
        for rule in file.read_text("utf-8", "replace").split("prefix_rule")[1:]:
            if _RESTRICTS.search(re.sub(r"(?m)^\s*#.*", "", rule)):
                continue
            needed = True
            if _WHOLE_SHELL.search(rule) or not can_hook:
                raise Unsupported(
                    f'A rule in {file} lets Codex run commands without asking. Remove it, or use permissions="allow".',
                    options=["permissions"],
                )
    return needed


def hook_states(hooks: list[Json], use_ours: bool, trust_project: bool) -> Json:
    """Switches off the hooks that would answer a request in our place."""
    states = {}
    for hook in hooks:
        if hook["eventName"] == "permissionRequest":
            states[hook["key"]] = {"enabled": False}
        elif hook["source"] == "sessionFlags":
            states[hook["key"]] = {"enabled": use_ours, "trusted_hash": hook["currentHash"]}
        elif hook["source"] == "project":
            states[hook["key"]] = {"enabled": trust_project, "trusted_hash": hook["currentHash"]}
    return states


def asking_servers(servers: Json, enabled: bool) -> Json:
    """Overrides for the MCP servers in Codex's own configuration."""
    return {
        name: {
            "default_tools_approval_mode": "prompt",
            "tools": {tool: {"approval_mode": "prompt"} for tool in server.get("tools") or ()},
            **({} if enabled else {"enabled": False}),
        }
        for name, server in servers.items()
    }


def _rule_files(source: Json) -> list[Path]:
    if "dotCodexFolder" in source:
        return list(Path(source["dotCodexFolder"], "rules").glob("*.rules"))
    return list(Path(source["file"]).with_name("rules").glob("*.rules")) if "file" in source else []
