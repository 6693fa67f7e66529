"""Claude Code's tools, in our terms."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from ..._driver import shell_reads
from ..._driver.diffs import unified_diff
from ..._driver.driver import Drift
from ..._events import PermissionRequest, Plan, PlanStep, Question, ToolCall, ToolKind
from . import wire

#: The tools that a session offers. Those that switch mode or folder, or schedule work past the turn, are left out.
TOOLS: dict[ToolKind, tuple[str, ...]] = {
    "read": ("Read",),
    "search": ("Glob", "Grep"),
    "edit": ("Edit", "Write", "NotebookEdit"),
    "shell": ("Bash", "PowerShell", "TaskStop"),
    "fetch": ("WebFetch", "WebSearch"),
    "subagent": ("Agent", "Task", "SendMessage"),
    "other": ("TodoWrite", "Skill", "ToolSearch", "LSP", "ListMcpResourcesTool", "ReadMcpResourceTool"),
}
QUESTION = "AskUserQuestion"
PLAN = "TodoWrite"
#: These touch nothing outside the conversation. Whatever a skill or a subagent then does is asked about.
HARMLESS = (QUESTION, PLAN, "ToolSearch", "Skill", "TaskStop", *TOOLS["subagent"])
#: A larger file is not read to show what an edit would change.
LARGEST_COMPARED = 1_000_000

_KINDS = {name: kind for kind, names in TOOLS.items() for name in names}
_SUBJECTS = ("command", "file_path", "notebook_path", "url", "query", "pattern", "skill", "description")


def names(kinds: Iterable[ToolKind]) -> list[str]:
    return [name for kind in kinds for name in TOOLS.get(kind, ())]


def tool_call(use: wire.ToolUse, cwd: str, servers: Iterable[str], parent_id: str | None) -> ToolCall:
    """The input is as the model wrote it, so any value may have any type."""
    id, name, input = use.id, use.name, use.input
    if name.startswith("mcp__"):
        name = _mcp_name(name.removeprefix("mcp__"), servers)
        return ToolCall(id, "mcp", name, name, input, [], parent_id)
    kind = _KINDS.get(name, "other")
    paths = []
    if kind in ("read", "edit"):
        paths = [_absolute(str(path), cwd) for key in ("file_path", "notebook_path") if (path := input.get(key))]
    elif kind == "search":
        paths = [_absolute(str(input.get("path") or cwd), cwd)]
        pattern = str(input.get("pattern")) if name == "Glob" else ""
        if pattern.startswith(("/", "~")) or ".." in pattern:
            paths.append(_absolute(pattern, paths[0]))
    subject = next((str(input[key]) for key in _SUBJECTS if input.get(key)), "")
    if name == "Bash":
        kind, paths = shell_reads.classify(subject, cwd)
    title = subject if "command" in input else f"{name} {subject.removeprefix(cwd + os.sep)}".strip()
    return ToolCall(id, kind, name, title, input, paths, parent_id)


def permission_request(id: str, call: ToolCall) -> PermissionRequest:
    command = str(call.input["command"]) if call.name in TOOLS["shell"] and call.input.get("command") else None
    diff = _proposed(call) if call.name in ("Write", "Edit") and call.paths else None
    return PermissionRequest(
        id, call.id, call.kind, call.title, command, call.paths, diff, call.input, call.name, call.parent_id
    )


def reads_saved_output(call: ToolCall, session_ids: Iterable[str | None], within: Sequence[Path] | None) -> bool:
    """Claude Code puts a long result, and a background task's output, in a folder that is named for the session."""
    if call.name not in ("Read", "Grep") or not call.paths or "\0" in "".join(call.paths):
        return False
    for path in map(Path, call.paths) if within else ():
        if ".." in path.parts or not any(map(path.is_relative_to, within or ())):
            return False
    saved = set(itertools.product(session_ids, ("tool-results", "tasks", "subagents")))
    places = (os.path.realpath(form) for path in call.paths for form in (path, os.path.normpath(path)))
    return all(saved.intersection(itertools.pairwise(Path(place).parts)) for place in places)


def plan(use: wire.ToolUse, parent_id: str | None) -> Plan:
    todos = msgspec.convert(use.input, wire.Todos).todos
    return Plan([PlanStep(todo.content, todo.status) for todo in todos], parent_id)


def questions(use: wire.ToolUse, parent_id: str | None) -> list[Question]:
    return [
        Question(
            f"{use.id}:{number}",
            asked.question,
            [option.label for option in asked.options],
            bool(asked.multi_select),
            parent_id,
            {option.label: option.description for option in asked.options if option.description},
        )
        for number, asked in enumerate(msgspec.convert(use.input, wire.Questions).questions)
    ]


def output(result: wire.ToolOutput) -> str:
    if isinstance(result.content, list):
        return "\n".join(block.text for block in result.content if block.type == "text")
    return result.content or ""


def applied(details: object) -> str | None:
    """The diff in a tool's result, if it edited a file."""
    try:
        edited = msgspec.convert(details, wire.Edited)
    except Drift:
        return None
    if edited.type == "create":
        return unified_diff(edited.file_path, None, edited.content)
    lines = [f"--- {edited.file_path}", f"+++ {edited.file_path}"]
    for hunk in edited.structured_patch:
        lines += [f"@@ -{hunk.old_start},{hunk.old_lines} +{hunk.new_start},{hunk.new_lines} @@", *hunk.lines]
    return "\n".join(lines) + "\n"


def _mcp_name(joined: str, servers: Iterable[str]) -> str:
    """A server's own name may hold the separator, so the longest one that we know wins."""
    spelt = {re.sub(r"[^\w-]", "_", server, flags=re.ASCII): server for server in servers}
    known = (prefix for prefix in spelt if joined.startswith(f"{prefix}__"))
    prefix = max(known, key=len, default=joined.partition("__")[0])
    return f"{spelt.get(prefix, prefix)}/{joined[len(prefix) + 2 :]}"


def _absolute(path: str, cwd: str) -> str:
    path = path.strip()  # Claude Code trims a path before it uses it.
    with contextlib.suppress(ValueError):  # A NUL, for which the policy refuses it.
        path = os.path.expanduser(path)
    return os.path.join(cwd, path)


def _proposed(call: ToolCall) -> str:
    path, old = Path(call.paths[0]), None
    try:
        if path.is_file() and path.stat().st_size <= LARGEST_COMPARED:
            old = path.read_text("utf-8", "replace")
    except (OSError, ValueError):
        pass
    if call.name == "Write":
        return unified_diff(str(path), old, str(call.input.get("content", "")))
    before, after = str(call.input.get("old_string", "")), str(call.input.get("new_string", ""))
    if old and before and before in old:
        before, after = old, old.replace(before, after, -1 if call.input.get("replace_all") else 1)
    return unified_diff(str(path), before, after)
