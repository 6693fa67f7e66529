"""What both of Gemini CLI's transports need: its variables, the kinds of its tools and its policy rules."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from ..._driver import homes
from ..._driver.driver import Driver
from ..._driver.folder_trust import FolderTrust
from ..._events import ToolKind
from ..._options import Options

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("read_file", "read_many_files"), "read"),
    **dict.fromkeys(("glob", "grep_search", "list_directory"), "search"),
    **dict.fromkeys(("write_file", "replace"), "edit"),
    **dict.fromkeys(("web_fetch", "google_web_search"), "fetch"),
    "run_shell_command": "shell",
}
#: These change nothing but the conversation.
BOOKKEEPING = ("write_todos", "update_topic")
#: A subagent cannot ask over ACP, plan mode approves its own way out, and questions have no reply channel.
NEVER = ("invoke_agent", "enter_plan_mode", "exit_plan_mode", "ask_user")
TRUST = FolderTrust([".gemini/settings.json"], [".gemini/.env", ".env"], ["GEMINI.md"])


def trusts(options: Options) -> bool:
    return not TRUST.objection(options)


def environment(driver: Driver) -> dict[str, str | None]:
    env: dict[str, str | None] = {
        "GEMINI_CLI_NO_RELAUNCH": "true",
        "GEMINI_CLI_TRUST_WORKSPACE": str(trusts(driver.options)).lower(),
        "NO_BROWSER": "true",
    }
    if endpoint := driver.options.endpoint:
        # The login named in the user's settings would beat the endpoint, and no flag or variable overrides that.
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        stand_in = driver.write_file("home/.gemini/settings.json", settings).parent
        real = Path(driver.setup.env.get("GEMINI_CLI_HOME") or homes.user_home(driver.setup.env), ".gemini")
        homes.share(real, stand_in, folders=["tmp"], files=["GEMINI.md"])
        env["GEMINI_CLI_HOME"] = str(stand_in.parent)
        env |= {"GOOGLE_GEMINI_BASE_URL": endpoint.url, "GEMINI_API_KEY": endpoint.api_key or "none"}
    return env


def rule(tools: str | Iterable[str], decision: str, priority: int, more: str = "") -> str:
    names = msgspec.json.encode(tools if isinstance(tools, str) else list(tools)).decode()
    return f'[[rule]]\ntoolName = {names}\ndecision = "{decision}"\npriority = {priority}\n{more}\n'
