"""Claude Code's tools, in our terms."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..._driver import shell_reads
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json
from ..._events import PermissionRequest, Plan, PlanStep, ToolCall, ToolKind

#: The tools that a session offers. Those that switch mode or folder, or schedule work past the turn, are left out.
TOOLS: dict[ToolKind, tuple[str, ...]] = {
    "read": ("Read",),
    "search": ("Glob", "Grep"),
    "edit": ("Edit", "Write", "NotebookEdit"),
    "shell": ("Bash", "PowerShell", "TaskStop"),
    "fetch": ("WebFetch", "WebSearch"),
    "subagent": ("Agent", "Task", "SendMessage"),
    "other": ("TodoWrite", "Skill", "ToolSearch"),
}
QUESTION = "AskUserQuestion"
PLAN = "TodoWrite"
#: These touch nothing outside the conversation. Whatever a subagent then does is asked about.
HARMLESS = (QUESTION, PLAN, "ToolSearch", "TaskStop", *TOOLS["subagent"])
#: A larger file is not read to show what an edit would change.
LARGEST_COMPARED = 1_000_000

_KINDS = {name: kind for kind, names in TOOLS.items() for name in names}
_SUBJECTS = ("command", "file_path", "notebook_path", "url", "query", "pattern", "skill", "description")


def names(kinds: Iterable[ToolKind]) -> list[str]:
    return [name for kind in kinds for name in TOOLS.get(kind, ())]


def tool_call(id: str, name: str, input: Json, cwd: str, servers: Iterable[str], parent_id: str | None) -> ToolCall:
    if name.startswith("mcp__"):
        name = _mcp_name(name.removeprefix("mcp__"), servers)
        return ToolCall(id, "mcp", name, name, input, [], parent_id)
    kind = _KINDS.get(name, "other")
    paths = []
    if kind in ("read", "edit"):
        paths = [_absolute(path, cwd) for key in ("file_path", "notebook_path") if (path := input.get(key))]
    elif kind == "search":
        paths = [_absolute(input.get("path") or cwd, cwd)]
        pattern = str(input.get("pattern")) if name == "Glob" else ""
        if pattern.startswith(("/", "~")) or ".." in pattern:
            paths.append(_absolute(pattern, paths[0]))
    subject = next((str(input[key]) for key in _SUBJECTS if input.get(key)), "")
    if name == "Bash":
        kind, paths = shell_reads.classify(subject, cwd)
    title = subject if "command" in input else f"{name} {subject.removeprefix(cwd + os.sep)}".strip()
    return ToolCall(id, kind, name, title, input, paths, parent_id)


def permission_request(id: str, call: ToolCall) -> PermissionRequest:
    command = call.input.get("command") if call.name in TOOLS["shell"] else None
    diff = _proposed(call) if call.name in ("Write", "Edit") and call.paths else None
    return PermissionRequest(
        id, call.id, call.kind, call.title, command, call.paths, diff, call.input, call.name, call.parent_id
    )


def plan(input: Json, parent_id: str | None) -> Plan:
    return Plan([PlanStep(todo["content"], todo["status"]) for todo in input["todos"]], parent_id)


def output(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if block.get("type") == "text")
    return content or ""


def applied(details: Any) -> str | None:
    """The diff in a tool's result, if it edited a file."""
    if not isinstance(details, dict) or "structuredPatch" not in details:
        return None
    path = details["filePath"]
    if details.get("type") == "create":
        return unified_diff(path, None, details["content"])
    lines = [f"--- {path}", f"+++ {path}"]
    for hunk in details["structuredPatch"]:
        lines += ["@@ -{oldStart},{oldLines} +{newStart},{newLines} @@".format_map(hunk), *hunk["lines"]]
    return "\n".join(lines) + "\n"


def _mcp_name(joined: str, servers: Iterable[str]) -> str:
    """A server's own name may hold the separator, so the longest one that we know wins."""
    spelt = {re.sub(r"[^\w-]", "_", server, flags=re.ASCII): server for server in servers}
    known = (prefix for prefix in spelt if joined.startswith(f"{prefix}__"))
    prefix = max(known, key=len, default=joined.partition("__")[0])
    return f"{spelt.get(prefix, prefix)}/{joined[len(prefix) + 2 :]}"


def _absolute(path: str, cwd: str) -> str:
    return os.path.join(cwd, os.path.expanduser(path.strip()))  # Claude Code trims a path before it uses it.


def _proposed(call: ToolCall) -> str:
    path, old = Path(call.paths[0]), None
    try:
        if path.is_file() and path.stat().st_size <= LARGEST_COMPARED:
            old = path.read_text("utf-8", "replace")
    except (OSError, ValueError):
        pass
    if call.name == "Write":
        return unified_diff(str(path), old, call.input.get("content", ""))
    before, after = call.input.get("old_string", ""), call.input.get("new_string", "")
    if old and before and before in old:
        before, after = old, old.replace(before, after, -1 if call.input.get("replace_all") else 1)
    return unified_diff(str(path), before, after)
