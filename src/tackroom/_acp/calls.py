"""ACP's tool calls, which arrive as patches to one record, as our events."""

import asyncio
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from .._driver.diffs import unified_diff
from .._driver.driver import Drift, Json
from .._events import PermissionRequest, ToolCall, ToolKind, ToolResult
from . import wire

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
LONGEST_TITLE = 300


class Call:
    """What is known of one of an ACP agent's tool calls. `AcpDriver.describe` may correct its attributes."""

    def __init__(self, id: str, cwd: Path) -> None:
        self.id = id
        #: This, `meta` (its `_meta`) and `raw_output` are the latest that the agent has said, in its own form.
        self.status = ""
        self.meta: Json = {}
        self.raw_output: Any = None
        self.name = ""
        #: For the driver to keep the agent's own name in, where that is not in every patch.
        self.tool = ""
        self.kind: ToolKind = "other"
        self.title = self.first_title = ""
        #: Its arguments. Those of a shell call hold the `command`.
        self.input: Json = {}
        #: The files that it touches, besides those that `input` names as `path` or `file_path`.
        self.places: list[str] = []
        self.diff: str | None = None
        #: The edits that `diff` was made from, and the words that came with its latest permission request.
        self.edits: list[wire.CallContent] = []
        self.plea = ""
        #: Whether its content is the start of its arguments. Kimi Code 2.1 has no `rawInput` until a call is allowed.
        self.drafting = False
        self.parent_id: str | None = None
        #: For an agent that calls a command completed however it ended.
        self.exit_code: int | None = None
        #: Set once its arguments are known. Some agents announce a call while the model is still writing them.
        self.ready = asyncio.Event()
        self.announced = self.ended = False
        self._cwd = cwd
        self._shown = ""
        self._said = wire.CallPatch(id)

    def patch(self, update: wire.CallPatch) -> None:
        update = self._without_preamble(update)
        news = {name: value for name, value in asdict(update).items() if value is not None}
        self._said = said = replace(self._said, **news)
        self.status, self.meta, self.raw_output = said.status or "", said.meta or {}, said.raw_output
        if self.kind != "mcp":  # That is known only from `from_server`, and stays so.
            self.title = said.title or ""
            self.first_title = self.first_title or self.title
            self.name = said.name or self.first_title
            self.kind = KINDS.get(said.kind or "", "other")
        if isinstance(update.raw_input, dict):
            self.input = self.input | update.raw_input
        content = update.content or []
        found = [each.path for each in update.locations or []] + [each.path for each in content]
        self.places = list(dict.fromkeys([*self.places, *filter(None, found)]))
        if edits := [each for each in content if each.type == "diff" and each.path]:
            self.edits = edits
            self.diff = "".join(unified_diff(e.path or "", e.old_text or None, e.new_text or "") for e in edits) or None

    def _without_preamble(self, update: wire.CallPatch) -> wire.CallPatch:
        """Take what is no output out of the content: the words of a permission request, and arguments as JSON text."""
        text = _text_of(update.content)
        if not update.session_update:
            self.plea, self.drafting = text or "", False
        elif text is None or update.status in ("completed", "failed"):
            self.drafting = self.drafting and update.raw_input is None
            return update
        elif update.raw_input is not None:
            self.drafting = False
            if _json_object(text) != update.raw_input:
                return update
        elif self.drafting or (update.session_update == "tool_call" and text.lstrip()[:1] in ("", "{")):
            arguments = _json_object(text)
            self.drafting, update = arguments is None, replace(update, raw_input=arguments)
        else:
            return update
        return replace(update, content=[each for each in update.content or [] if each.type != "content"] or None)

    def forget(self) -> None:
        """Let go of what may be large, once the call has ended."""
        self._said, self.raw_output, self.input, self.diff = wire.CallPatch(self.id), None, {}, None
        self.edits = []

    def identify(self, name: str, kinds: Mapping[str, ToolKind]) -> None:
        """Take the agent's own name for the tool. One that is not in `kinds` is trusted with no kind at all."""
        self.name, self.kind = name, kinds.get(name, "other")

    def from_server(self, server: str, tool: str) -> None:
        """Mark it as a call of an MCP server's tool."""
        self.name = self.title = f"{server}/{tool}"
        self.kind = "mcp"

    @property
    def command(self) -> str | None:
        given: Any = self.input.get("command") if self.kind == "shell" else None
        if isinstance(given, list):
            return str(given[2]) if len(given) == 3 and given[1] in ("-c", "-lc") else shlex.join(map(str, given))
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
        if text := _text_of(self._said.content):
            return text
        given = self.raw_output
        if isinstance(given, dict):
            if printed := "".join(given[key] for key in ("stdout", "stderr") if isinstance(given.get(key), str)):
                return printed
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
        title = call.title
        if self.plea and not (call.input or call.paths or call.kind == "mcp"):  # There is nothing else to judge it by.
            title = " ".join(f"{title}: {self.plea}".split())[:LONGEST_TITLE]
        what = call.kind, title, self.command, call.paths, self.diff, call.input, call.name
        return PermissionRequest(id, call.id, *what, call.parent_id)

    def result(self) -> ToolResult:
        if self.exit_code:
            said = f"exit code {self.exit_code}"
            return ToolResult(self.id, "failed", self.output if said in self.output else f"{self.output}\n({said})")
        if self.status == "completed":
            return ToolResult(self.id, "completed", self.output, self.diff)
        return ToolResult(self.id, "failed", self.output)


def _text_of(content: list[wire.CallContent] | None) -> str | None:
    blocks = [each.content for each in content or [] if each.type == "content" and each.content]
    texts = [block.text for block in blocks if block.text is not None]
    return "\n".join(texts) if texts else None


def _json_object(text: str) -> Json | None:
    """Each update repeats the text so far, so most are turned away before they are parsed."""
    try:
        return msgspec.json.decode(text, type=Json) if text.rstrip().endswith("}") else None
    except (Drift, RecursionError):
        return None


def _absolute(cwd: Path, path: str) -> str:
    """`..` stays, since the policy must see what the agent will open."""
    return str(cwd / (path if "\0" in path else os.path.expanduser(path)))
