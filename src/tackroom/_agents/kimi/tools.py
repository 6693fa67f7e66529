"""Kimi Code's tools, and what a call of each one touches."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..._acp.calls import Call
from ..._driver import homes
from ..._driver.diffs import unified_diff, written_diff
from ..._events import ToolKind

QUESTION = "AskUserQuestion"
KINDS: dict[str, ToolKind] = {
    **dict.fromkeys(("Read", "ReadMediaFile"), "read"),
    **dict.fromkeys(("Glob", "Grep"), "search"),
    **dict.fromkeys(("Write", "Edit"), "edit"),
    **dict.fromkeys(("FetchURL", "WebSearch"), "fetch"),
    **dict.fromkeys(("Agent", "AgentSwarm"), "subagent"),
    "Bash": "shell",
    "TodoList": "other",
}
#: These touch nothing by themselves. What a subagent does is judged call by call.
HARMLESS = ("TodoList", "Skill", "NotifyUser", "select_tools", "Agent", "AgentSwarm")
#: Plan mode writes its plan unasked. With the others Kimi starts turns by itself, of which ACP tells nothing.
NEVER = (
    *("EnterPlanMode", "ExitPlanMode", "TaskList", "TaskOutput", "TaskStop", "WaitFor"),
    *("CronCreate", "CronList", "CronDelete", "CreateGoal", "GetGoal", "SetGoalBudget", "UpdateGoal"),
    *("TowerInit", "TowerStatus", "TowerTeardown"),
)


def identify(call: Call, servers: Iterable[str]) -> None:
    """Go by `call.tool`. In an MCP tool's name, Kimi writes one `_` for any run of other marks."""
    call.identify(call.tool, KINDS)
    if mcp := re.fullmatch(r"mcp__(.+?)__(.+)", call.tool):
        named = (name for name in servers if re.sub(r"[^A-Za-z0-9-]+", "_", name) == mcp[1])
        call.from_server(next(named, mcp[1]), mcp[2])


def locate(call: Call, cwd: Path, env: Mapping[str, str]) -> None:
    """Fill in what the call's arguments say of its file and its change."""
    given = call.input
    subject = next((given[key] for key in ("url", "query", "pattern", "path", "description") if key in given), "")
    if call.kind != "mcp":
        call.title = f"{call.tool} {subject}".strip()
    if call.kind in ("read", "search", "edit"):
        call.places = [path := _opened(str(given.get("path", ".")), cwd, homes.user_home(env))]
        if call.tool == "Edit" or (call.tool == "Write" and given.get("mode") == "append"):
            new = given.get("new_string", given.get("content"))
            call.diff = unified_diff(path, str(given.get("old_string", "")), str(new))
        elif call.tool == "Write":
            call.diff = written_diff(path, str(given.get("content")))


def _opened(path: str, cwd: Path, home: Path) -> str:
    """On every system, Kimi takes `\\` for `/` and `C:/` for a root. It drops `..` before it follows any link."""
    if path == "~" or path.startswith("~/"):
        path = f"{home}{path[1:]}"
    path = path.replace("\\", "/")
    if sys.platform != "win32" and re.match(r"[A-Za-z]:/", path):
        path = f"/{path}"
    return os.path.normpath(os.path.join(str(cwd).replace("\\", "/"), path))
