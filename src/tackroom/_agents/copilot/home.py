"""Copilot's folder for one session: the user's, without the standing approvals that no flag switches off."""

from pathlib import Path

import msgspec

from ..._driver import homes
from ..._driver.driver import Driver, Json
from ..._events import ToolKind
from ..._options import Options, Subagent

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("create", "edit", "apply_patch"), "edit"),
    **dict.fromkeys(("bash", "read_bash", "stop_bash", "list_bash", "powershell"), "shell"),
    **dict.fromkeys(("grep", "rg", "glob"), "search"),
    **dict.fromkeys(("web_fetch", "web_search"), "fetch"),
    **dict.fromkeys(("task", "read_agent", "list_agents", "write_agent"), "subagent"),
    **dict.fromkeys(("sql", "skill"), "other"),
    "view": "read",
}
#: Standing approvals, as files and as settings. A hook can approve too.
APPROVALS = ("permissions-config.json", "hooks", "trustedFolders", "trusted_folders", "allowedUrls", "allowed_urls")
SETTINGS = ("config.json", "settings.json")


def stand_in(driver: Driver) -> Path:
    env, options, home = driver.setup.env, driver.options, driver.scratch / "home"
    real = Path(env.get("COPILOT_HOME") or homes.user_home(env) / ".copilot")
    for name in SETTINGS:
        kept = {key: value for key, value in homes.read_settings(real / name).items() if key not in APPROVALS}
        if name == "config.json" and options.project_config:
            kept["trustedFolders"] = [str(options.cwd)]
        driver.write_file(f"home/{name}", kept)
    for name, subagent in options.subagents.items():
        driver.write_file(f"home/agents/{name}.agent.md", _agent_file(name, subagent))
    homes.share(real / "agents", home / "agents", files=homes.entries(real / "agents"))
    homes.share(real, home, folders=["session-state"], files=homes.entries(real, without=APPROVALS))
    return home


def refuses(options: Options) -> dict[str, str]:
    """Over ACP, 1.0.102 runs a repository's hooks without trusting it, and in spite of `disableAllHooks`."""
    cwd = options.cwd.resolve()
    root = next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)
    for hooks in (folder / ".github/hooks" for folder in (cwd, root)):
        if not options.project_config and any(hooks.rglob("*")):
            return {"project_config": f"it would run the hooks in {hooks}: pass project_config=True"}
    return {}


def _agent_file(name: str, subagent: Subagent) -> str:
    head: Json = {"name": name, "description": subagent.description}
    if subagent.model:
        head["model"] = subagent.model
    if subagent.allowed_tools is not None:
        head["tools"] = [tool for tool, kind in TOOLS.items() if kind in subagent.allowed_tools]
    fields = "".join(f"{key}: {msgspec.json.encode(value).decode()}\n" for key, value in head.items())
    return f"---\n{fields}---\n{subagent.prompt}\n"
