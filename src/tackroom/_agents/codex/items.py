"""The items of a Codex turn that are tool calls, in our terms."""

import os
import shlex

from ..._driver import shell_reads
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json
from ..._events import ToolCall, ToolResult, ToolStatus
from .standing import MARK

_SHELLS = ("/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/")
_STATUSES: dict[str, ToolStatus] = {"failed": "failed", "declined": "denied", "interrupted": "cancelled"}


def bare_command(command: str) -> str:
    """The line inside `/bin/bash -lc '...'`. The model may pick the shell, so only the system's are taken for one."""
    try:
        shell, flag, line = shlex.split(command or "")  # Given `None`, Python 3.11 would read our stdin.
    except ValueError:
        return command
    known = any(shell == folder + name for folder in _SHELLS for name in ("bash", "zsh", "sh", "dash"))
    return line.removeprefix(MARK) if known and flag in ("-lc", "-c") else command


def command_call(id: str, command: str, cwd: str, parent_id: str | None) -> ToolCall:
    line = bare_command(command)
    kind, paths = shell_reads.classify(line, cwd)
    return ToolCall(id, kind, "exec_command", line, {"command": line, "cwd": cwd}, paths, parent_id)


def tool_call(item: Json, cwd: str, parent_id: str | None) -> ToolCall | None:
    id = item["id"]
    match item["type"]:
        case "commandExecution":
            return command_call(id, item["command"], item.get("cwd") or cwd, parent_id)
        case "fileChange":
            touched = (path for c in item["changes"] for path in (c["path"], c["kind"].get("move_path")) if path)
            paths = [os.path.join(cwd, path) for path in touched]
            title = "Edit " + ", ".join(path.removeprefix(cwd + os.sep) for path in paths)
            return ToolCall(id, "edit", "apply_patch", title, {"changes": item["changes"]}, paths, parent_id)
        case "mcpToolCall":
            name = f"{item['server']}/{item['tool']}"
            return ToolCall(id, "mcp", name, name, item.get("arguments") or {}, [], parent_id)
        case "webSearch":
            input = {"query": item.get("query"), **(item.get("action") or {})}
            title = f"Web search {input.get('url') or input['query'] or ''}".strip()
            return ToolCall(id, "fetch", "web_search", title, input, [], parent_id)
        case "imageView":
            path = item["path"]
            return ToolCall(id, "read", "view_image", f"View {path}", {"path": path}, [path], parent_id)
    return None


def tool_result(item: Json) -> ToolResult:
    status = _STATUSES.get(item.get("status", ""), "completed")
    output = item.get("aggregatedOutput") or (item.get("error") or {}).get("message") or ""
    if item["type"] == "mcpToolCall" and item.get("result"):
        output = "\n".join(block["text"] for block in item["result"]["content"] if block.get("type") == "text")
    edited = item["type"] == "fileChange" and status == "completed"
    return ToolResult(item["id"], status, output, diff(item["changes"]) if edited else None)


def diff(changes: list[Json]) -> str:
    """Codex gives a file's content where it adds or deletes one, and bare hunks where it changes one."""
    parts = []
    for change in changes:
        path, kind, text = change["path"], change["kind"], change["diff"]
        if kind["type"] == "add":
            parts.append(unified_diff(path, None, text))
        elif kind["type"] == "delete":
            parts.append(unified_diff(path, text, ""))
        else:
            target = kind.get("move_path") or path
            hunks = text.removesuffix(f"\n\nMoved to: {target}")
            parts.append(f"--- {path}\n+++ {target}\n{hunks}")
    return "".join(parts)
