"""Qwen's settings for one session. They go in the system's place, which is above the user's and the workspace's."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._driver import homes
from ..._driver.driver import Driver, Json
from ..._events import ToolKind
from ..._options import McpServer, Options

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("read_file", "zoom_image"), "read"),
    **dict.fromkeys(("glob", "grep_search", "list_directory"), "search"),
    **dict.fromkeys(("write_file", "edit", "notebook_edit"), "edit"),
    **dict.fromkeys(("run_shell_command", "monitor"), "shell"),
    **dict.fromkeys(("web_fetch", "web_search"), "fetch"),
    **dict.fromkeys(("skill", "read_mcp_resource"), "other"),
}
#: These change the approval mode or the folder, act after the turn has ended, or write without asking, as a
#: subagent in the background does.
NEVER = (
    *("enter_plan_mode", "exit_plan_mode", "enter_worktree", "exit_worktree", "workflow", "exec", "team_create"),
    *("cron_create", "cron_list", "cron_delete", "loop_wakeup", "get_goal", "update_goal", "propose_goal"),
    *("agent", "create_sub_session", "list_agents", "send_message", "task_stop", "save_memory", "image_gen"),
    *("artifact", "record_artifact", "record_source", "report_findings"),
)
_FOLDERS = {"darwin": "/Library/Application Support/QwenCode", "win32": "C:/ProgramData/qwen-code"}


def system_files(env: Mapping[str, str]) -> tuple[Path, Path]:
    """An administrator's settings and defaults."""
    usual = Path(_FOLDERS.get(sys.platform, "/etc/qwen-code"), "settings.json")
    file = Path(env.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or usual)
    return file, Path(env.get("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or file.with_name("system-defaults.json"))


def outdated(file: Path) -> bool:
    """Whether Qwen would rewrite these settings as it starts. It does so even in a folder that it does not trust."""
    return file.is_file() and not re.search(rb'"\$version"\s*:\s*(?:[4-9]|\d\d)', file.read_bytes())


def spare_users_settings(driver: Driver) -> dict[str, str]:
    env = driver.setup.env
    real = Path(env.get("QWEN_HOME") or homes.user_home(env) / ".qwen").expanduser()
    if not outdated(real / "settings.json"):
        return {}
    home = driver.write_file("home/settings.json", (real / "settings.json").read_bytes()).parent
    homes.share(real, home, files=homes.entries(real))
    return {"QWEN_HOME": str(home), "QWEN_RUNTIME_DIR": env.get("QWEN_RUNTIME_DIR") or str(real)}


def settings(options: Options, administrators: Path) -> Json:
    kinds = options.allowed_tools
    disabled = [name for name, kind in TOOLS.items() if kinds is not None and kind not in kinds]
    disabled += [] if options.on_question else ["ask_user_question"]
    ours: Json = {
        "permissions": {"ask": [*TOOLS, "mcp__*"], "deny": [*NEVER]},  # `ask` beats any standing `allow`.
        "tools": {"disabled": disabled, "todoWrite": {"enabled": kinds is None or "other" in kinds}},
        "security": {"folderTrust": {"enabled": True}},
        "model": {"generationConfig": {"maxRetries": 0}},  # The retries of its HTTP library leave no trace.
        "general": {"enableAutoUpdate": False},
        "agents": {"crossSessionMessaging": False},
        # Each of these calls the model after the turn, and the last three write files.
        "ui": {"enableFollowupSuggestions": False},
        "memory": dict.fromkeys(("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False),
    }
    if options.effort:
        ours["model"]["reasoningEffort"] = options.effort
    if options.endpoint:
        ours["modelProviders"] = {}  # A model listed there would keep its own URL.
        ours["model"]["generationConfig"]["modalities"] = {"image": True}  # Else only for the models that it knows.
    return dict(_merged(homes.read_settings(administrators), ours))


def _merged(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merged(below.get(key), value) for key, value in above.items()}
    return below + above if isinstance(below, list) and isinstance(above, list) else above


def server_entry(server: McpServer) -> Json:
    common = {"alwaysLoadTools": True, "timeout": 86_400_000}
    if server.url:
        return {"httpUrl": server.url, "headers": server.headers, **common}
    return {"command": server.command, "args": server.args, "env": server.env, **common}
