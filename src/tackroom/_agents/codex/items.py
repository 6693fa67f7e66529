"""The items of a Codex turn that are tool calls, in our terms."""

import os
import shlex

from msgspec import convert

from ..._driver import shell_reads
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json
from ..._events import ToolCall, ToolResult, ToolStatus
from . import wire
from .hook import MARK

_SHELLS = ("/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/")
_STATUSES: dict[str | None, ToolStatus] = {"failed": "failed", "declined": "denied", "interrupted": "cancelled"}


def bare_command(command: str, own_shell: str | None = None) -> str:
    """The line inside `/bin/bash -lc '...'`. The model may pick the shell, so only ours and the system's count."""
    try:
        shell, flag, line = shlex.split(command)
    except ValueError:
        return command
    known = shell == own_shell or any(
        shell == folder + name for folder in _SHELLS for name in ("bash", "zsh", "sh", "dash")
    )
    return line.removeprefix(MARK) if known and flag in ("-lc", "-c") else command


def command_call(id: str, command: str, cwd: str, parent_id: str | None, own_shell: str | None = None) -> ToolCall:
    line = bare_command(command, own_shell)
    kind, paths = shell_reads.classify(line, cwd)
    return ToolCall(id, kind, "exec_command", line, {"command": line, "cwd": cwd}, paths, parent_id)


def mcp_call(call: wire.McpCall, parent_id: str | None) -> ToolCall:
    name = f"{call.server}/{call.tool}"
    return ToolCall(call.id, "mcp", name, name, arguments(call.arguments), [], parent_id)


def arguments(given: object) -> Json:
    """A model may send any JSON."""
    return given if isinstance(given, dict) else {}


def search_call(search: wire.WebSearch, parent_id: str | None) -> ToolCall:
    input = {"query": search.query, **(search.action or {})}
    title = f"Web search {input.get('url') or input['query'] or ''}".strip()
    return ToolCall(search.id, "fetch", "web_search", title, input, [], parent_id)


def tool_call(type: str, item: Json, cwd: str, parent_id: str | None, own_shell: str | None) -> ToolCall | None:
    match type:
        case "commandExecution":
            command = convert(item, wire.Command)
            return command_call(command.id, command.command, command.cwd or cwd, parent_id, own_shell)
        case "fileChange":
            edit = convert(item, wire.FileChange)
            paths = [os.path.join(cwd, path) for c in edit.changes for path in (c.path, c.kind.move_path) if path]
            title = "Edit " + ", ".join(path.removeprefix(cwd + os.sep) for path in paths)
            return ToolCall(edit.id, "edit", "apply_patch", title, {"changes": item["changes"]}, paths, parent_id)
        case "mcpToolCall":
            return mcp_call(convert(item, wire.McpCall), parent_id)
        case "webSearch":
            return search_call(convert(item, wire.WebSearch), parent_id)
        case "imageView":
            view = convert(item, wire.ImageView)
            input = {"path": view.path}
            return ToolCall(view.id, "read", "view_image", f"View {view.path}", input, [view.path], parent_id)
    return None


def tool_result(outcome: wire.Outcome, diff: str | None = None) -> ToolResult:
    status = _STATUSES.get(outcome.status, "completed")
    output = outcome.aggregated_output or (outcome.error.message if outcome.error else "")
    if outcome.result:
        output = "\n".join(block.text for block in outcome.result.content if block.text is not None)
    return ToolResult(outcome.id, status, output, diff if status == "completed" else None)


def diff_of(call: ToolCall) -> str | None:
    """Codex gives a file's content where it adds or deletes one, and bare hunks where it changes one."""
    if call.kind != "edit":
        return None
    parts = []
    for change in convert(call.input.get("changes", []), list[wire.Change]):
        if change.kind.type == "add":
            parts.append(unified_diff(change.path, None, change.diff))
        elif change.kind.type == "delete":
            parts.append(unified_diff(change.path, change.diff, ""))
        else:
            target = change.kind.move_path or change.path
            hunks = change.diff.removesuffix(f"\n\nMoved to: {target}")
            parts.append(f"--- {change.path}\n+++ {target}\n{hunks}")
    return "".join(parts)
