"""ACP's tool calls, which arrive as patches to one record, as our events."""

import asyncio
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._driver.diffs import unified_diff
from .._driver.driver import Json
from .._events import PermissionRequest, ToolCall, ToolKind, ToolResult

KINDS: dict[str, ToolKind] = {
    "read": "read",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "search": "search",
    "execute": "shell",
    "fetch": "fetch",
}
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path")


class Call:
    """What is known of one tool call. A driver's `describe` may correct the public attributes after each patch."""

    def __init__(self, id: str, cwd: Path) -> None:
        self.id = id
        self.raw: Json = {}
        #: `tool` is for the driver to keep the agent's own name in, where that is not in every patch.
        self.name = self.tool = ""
        self.kind: ToolKind = "other"
        self.title = self.first_title = ""
        self.input: Json = {}
        self.places: list[str] = []
        self.diff: str | None = None
        self.parent_id: str | None = None
        #: Set once its arguments are known. Some agents announce a call while the model is still writing them.
        self.ready = asyncio.Event()
        self.announced = self.ended = False
        self._cwd = cwd
        self._shown = ""

    def patch(self, update: Json) -> None:
        raw = self.raw
        raw.update({key: value for key, value in update.items() if value is not None})
        if self.kind != "mcp":  # That is known only from `from_server`, and stays so.
            self.title = raw.get("title", "")
            self.first_title = self.first_title or self.title
            self.name = raw.get("name") or self.first_title
            self.kind = KINDS.get(raw.get("kind", ""), "other")
        if isinstance(given := update.get("rawInput"), dict):
            self.input = self.input | given
        content = update.get("content") or []
        found = [each["path"] for each in (*(update.get("locations") or []), *content) if each.get("path")]
        self.places = list(dict.fromkeys([*self.places, *found]))
        if edits := [each for each in content if each["type"] == "diff"]:
            self.diff = "".join(unified_diff(e["path"], e.get("oldText") or None, e["newText"]) for e in edits) or None

    def identify(self, name: str, kinds: Mapping[str, ToolKind]) -> None:
        """Take the agent's own name for the tool. One that is not in `kinds` is trusted with no kind at all."""
        self.name, self.kind = name, kinds.get(name, "other")

    def from_server(self, server: str, tool: str) -> None:
        self.name = self.title = f"{server}/{tool}"
        self.kind = "mcp"

    @property
    def command(self) -> str | None:
        given: Any = self.input.get("command") if self.kind == "shell" else None
        if isinstance(given, list):
            return str(given[2]) if len(given) == 3 and given[1] in ("-c", "-lc") else shlex.join(given)
        return given if isinstance(given, str) else None

    @property
    def paths(self) -> list[str]:
        if self.kind in ("shell", "mcp", "subagent"):
            return []
        named = [self.input.get(key) for key in _PATH_KEYS] if self.kind in ("read", "edit", "search") else []
        places = [*self.places, *(each for each in named if each and isinstance(each, str))]
        paths = list(dict.fromkeys(_absolute(self._cwd, each) for each in places))
        return paths or ([str(self._cwd)] if self.kind == "search" else [])

    @property
    def output(self) -> str:
        blocks = [each["content"] for each in self.raw.get("content", []) if each["type"] == "content"]
        if text := "\n".join(block["text"] for block in blocks if "text" in block):
            return text
        given = self.raw.get("rawOutput")
        if isinstance(given, dict):
            given = next((given[key] for key in ("output", "content", "message", "error") if key in given), None)
        return given if isinstance(given, str) else ""

    def more_output(self) -> str:
        """Each update holds all the output so far."""
        output, shown = self.output, self._shown
        self._shown = output
        return output.removeprefix(shown)

    def event(self) -> ToolCall:
        title = self.command or self.title or self.name
        return ToolCall(self.id, self.kind, self.name, title, self.input, self.paths, self.parent_id)

    def request(self, id: str) -> PermissionRequest:
        call = self.event()
        what = call.kind, call.title, self.command, call.paths, self.diff, call.input, call.name
        return PermissionRequest(id, call.id, *what, call.parent_id)

    def result(self) -> ToolResult:
        if self.raw["status"] == "completed":
            return ToolResult(self.id, "completed", self.output, self.diff)
        return ToolResult(self.id, "failed", self.output)


def _absolute(cwd: Path, path: str) -> str:
    """`..` stays, since the policy must see what the agent will open."""
    return str(cwd / os.path.expanduser(path))
