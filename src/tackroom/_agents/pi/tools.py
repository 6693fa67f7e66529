"""What Pi's tool calls mean. No I/O, apart from reading the file that a call is about to replace."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..._driver.diffs import unified_diff, written_diff
from ..._driver.driver import Json
from ..._events import ToolCall, ToolKind

KINDS: dict[str, ToolKind] = {
    "read": "read",
    "grep": "search",
    "find": "search",
    "ls": "search",
    "write": "edit",
    "edit": "edit",
    "bash": "shell",
    "powershell": "shell",
}
_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")


def resolve(path: str, cwd: Path, home: str) -> str:
    """The file that Pi 1.10 takes `path` for. A policy that read it any other way could be led astray."""
    path = _SPACES.sub(" ", path).removeprefix("@")
    if path == "~" or path.startswith(("~/", f"~{os.sep}")):
        path = home + path[1:]
    elif path.startswith("file://"):
        path = unquote(urlsplit(path.replace("\\", "/")).path)
    return os.path.normpath(cwd / path)


def describe(event: Json, cwd: Path, home: str, servers: Iterable[str]) -> ToolCall:
    id, name, args = event["toolCallId"], event["toolName"], event["args"]
    if name.startswith("mcp__"):
        name = _mcp_name(name.removeprefix("mcp__"), servers)
        return ToolCall(id, "mcp", name, name, args)
    kind = KINDS.get(name, "other")
    if kind == "shell":
        return ToolCall(id, kind, name, str(args.get("command", name)), args)
    if kind == "other":
        return ToolCall(id, kind, name, name, args)
    path = str(args.get("path") or ".")
    return ToolCall(id, kind, name, f"{name.title()} {args.get('pattern', path)}", args, [resolve(path, cwd, home)])


def _mcp_name(joined: str, servers: Iterable[str]) -> str:
    for server in sorted(servers, key=len, reverse=True):
        if joined.startswith(prefix := server.replace("-", "_") + "__"):
            return f"{server}/{joined.removeprefix(prefix)}"
    return joined.replace("__", "/", 1)


def diff(call: ToolCall) -> str | None:
    """What a call is about to change."""
    if call.name == "write":
        return written_diff(call.paths[0], call.input["content"])
    if call.name == "edit":
        return "".join(unified_diff(call.paths[0], edit["oldText"], edit["newText"]) for edit in call.input["edits"])
    return None


def output(result: Json) -> str:
    return "".join(block["text"] for block in result.get("content") or () if block["type"] == "text")
