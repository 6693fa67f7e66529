"""What Droid's tool calls mean, and what it would make of a prompt."""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from ..._driver import mentions
from ..._driver.diffs import unified_diff, written_diff
from ..._driver.driver import Drift, Json
from ..._events import Plan, PlanStep, ToolCall, ToolKind
from . import wire

KINDS: dict[str, ToolKind] = {
    "Read": "read",
    "LS": "search",
    "Grep": "search",
    "Glob": "search",
    "Create": "edit",
    "Edit": "edit",
    "ApplyPatch": "edit",
    "Execute": "shell",
    "FetchUrl": "fetch",
    "WebSearch": "fetch",
    "Task": "subagent",
    "TaskOutput": "subagent",
    "TaskStop": "subagent",
}
#: These touch nothing outside the conversation, and show as a `Plan`, as a `Question` or not at all.
BOOKKEEPING = ("TodoWrite", "AskUser", "ToolSearch")

_PATH_ARGUMENTS = ("file_path", "directory_path", "path", "folder")
_PATCHED = re.compile(r"\*\*\*\s*(?:(?:Add|Update|Delete) File|Move to):(.*)", re.IGNORECASE)
_TODO = re.compile(r"^[ \t]*(?:\d+[.)]|[-*])?[ \t]*(?:\[(\w+)\])?[ \t]*(\S.*)", re.MULTILINE)
_MENTION = re.compile(r"""(?<![A-Za-z0-9_.+-])@(?="([^"\n]{1,4096})"|'([^'\n]{1,4096})'|([^\s)\]}:,;>]{1,4096}))""")
_PROGRESS: dict[str, Literal["in_progress", "completed"]] = {"in_progress": "in_progress", "completed": "completed"}


def describe(id: str, name: str, input: Json, cwd: Path) -> ToolCall:
    """The input is as the model wrote it, so any value may have any type."""
    if "___" in name:
        name = name.replace("___", "/", 1)
        return ToolCall(id, "mcp", name, name, input)
    kind = KINDS.get(name, "other")
    if kind == "shell":
        return ToolCall(id, kind, name, str(input.get("command", name)), input)
    if kind not in ("read", "search", "edit"):
        return ToolCall(id, kind, name, f"{name} {input.get('url') or input.get('query') or ''}".strip(), input)
    if name == "ApplyPatch":
        given = [path.strip() for path in _PATCHED.findall(_patch(input))]
    else:
        given = [str(input[key]) for key in _PATH_ARGUMENTS if input.get(key)]
        if kind == "search" and not given:
            given = ["."]
    paths = [str(cwd / (path if "\0" in path else os.path.expanduser(path))) for path in given]
    return ToolCall(id, kind, name, f"{name} {input.get('pattern') or ', '.join(given)}", input, paths)


def diff(call: ToolCall) -> str | None:
    """What a call is about to change."""
    match call.name, call.input:
        case "Create", {"content": str(content)} if call.paths:
            return written_diff(call.paths[0], content)
        case "Edit", {"old_str": str(old), "new_str": str(new)} if call.paths:
            return unified_diff(call.paths[0], old, new)
        case "ApplyPatch", _:
            return _patch(call.input) or None
    return None


def _patch(input: Json) -> str:
    """Droid 0.215 also takes a patch wrapped in JSON. One that we cannot read shows no path, so no rule allows it."""
    patch = str(input.get("input"))
    with contextlib.suppress(Drift, RecursionError):
        patch = str(msgspec.json.decode(patch, type=Json).get("input"))
    return patch if patch.lstrip().startswith("***") else ""


def output(result: wire.ToolOutput) -> str:
    if isinstance(result.content, list):
        return "".join(block.text for block in result.content)
    return result.content or ""


def plan(input: Json) -> Plan:
    steps = _TODO.findall(msgspec.convert(input.get("todos"), str))
    return Plan([PlanStep(text, _PROGRESS.get(status, "pending")) for status, text in steps])


def literal(text: str, cwd: Path) -> str:
    return mentions.as_no_command(mentions.defuse(text, cwd, _MENTION))
