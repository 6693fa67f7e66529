"""What Pi's tool calls mean."""

import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import msgspec

from tackroom import ToolCall
from tackroom.plugin import ToolKind, unified_diff, written_diff

from . import wire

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
        url = re.sub(r"[\t\r\n]", "", path).replace("\\", "/").rstrip(" ")
        path = unquote(re.sub(r"^file://[^/?#]*|[?#].*", "", url)) or "/"
    return os.path.normpath(cwd / path)


def _lookalike(path: str) -> str:
    """In place of a file that is missing, `read` takes one whose name macOS would have written differently."""
    decomposed = unicodedata.normalize("NFD", path)
    spellings = (
        *(path, re.sub(r" (AM|PM)\.", "\u202f\\1.", path, flags=re.IGNORECASE), decomposed),
        *(path.replace("'", "\u2019"), decomposed.replace("'", "\u2019")),
    )
    return next(filter(os.path.exists, spellings), path)


def describe(call: wire.Call, cwd: Path, home: str, servers: Mapping[str, str]) -> ToolCall:
    """`servers` maps the names that Pi has for the caller's MCP servers to the caller's own."""
    id, name, args = call.tool_call_id, call.tool_name, call.args if isinstance(call.args, dict) else {}
    if name.startswith("mcp__"):
        name = _mcp_name(name.removeprefix("mcp__"), servers)
        return ToolCall(id, "mcp", name, name, args)
    kind = KINDS.get(name, "other")
    if kind == "shell":
        return ToolCall(id, kind, name, str(args.get("command", name)), args)
    if kind == "other":
        return ToolCall(id, kind, name, name, args)
    written = str(args.get("path") or ".")
    path = resolve(written, cwd, home)
    title = f"{name.title()} {args.get('pattern', written)}"
    return ToolCall(id, kind, name, title, args, [_lookalike(path) if kind == "read" else path])


def _mcp_name(joined: str, servers: Mapping[str, str]) -> str:
    for server in sorted(servers, key=len, reverse=True):
        if joined.startswith(prefix := server.replace("-", "_") + "__"):
            return f"{servers[server]}/{joined.removeprefix(prefix)}"
    return joined.replace("__", "/", 1)


def diff(call: ToolCall) -> str | None:
    """What a call is about to change."""
    try:
        if call.name == "write":
            return written_diff(call.paths[0], msgspec.convert(call.input, wire.Write).content)
        if call.name == "edit":
            changes = msgspec.convert(call.input, wire.Edit).edits
            return "".join(unified_diff(call.paths[0], each.old_text, each.new_text) for each in changes)
    except msgspec.ValidationError:  # An extension has put a tool of its own in that one's place.
        pass
    return None
