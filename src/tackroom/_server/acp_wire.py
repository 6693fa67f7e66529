"""Translates between an editor's ACP and our prompts, events and errors."""

import base64
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, TypeAlias, assert_never
from urllib.parse import urlsplit
from urllib.request import url2pathname

from acp import RequestError, schema

from .. import _events as events
from .._errors import ContextOverflow, InvalidInput, NotAuthenticated, SessionNotFound, TackroomError, Unsupported
from .._options import TOOL_SERVER, Command, Image
from .._transcript import Failed
from ..terminal._lines import diff_rows
from ..terminal._stops import CUT_SHORT

Update: TypeAlias = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AgentPlanUpdate
    | schema.UsageUpdate
    | schema.AvailableCommandsUpdate
)

#: The most characters of a tool's output that the editor gets, counted from the end.
LONGEST_OUTPUT = 50_000

_KINDS: dict[str, Any] = {"read": "read", "edit": "edit", "shell": "execute", "search": "search", "fetch": "fetch"}
_STOPS: dict[str, Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]] = {
    "max_tokens": "max_tokens",
    "max_turns": "max_turn_requests",
    "refusal": "refusal",
    "cancelled": "cancelled",
}
_CODES = {
    InvalidInput: -32602,
    Unsupported: -32602,
    ContextOverflow: -32602,
    NotAuthenticated: -32000,
    SessionNotFound: -32002,
}


def request_error(error: TackroomError) -> RequestError:
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), -32603)
    return RequestError(code, str(error), json.loads(events.to_json(Failed.of(error))))


def mcp_servers(servers: Iterable[object]) -> dict[str, dict[str, Any]]:
    """An editor allows any name for a server, and the agents do not."""
    named: dict[str, dict[str, Any]] = {}
    for server in servers:
        if isinstance(server, schema.McpServerStdio):
            entry = {"command": server.command, "args": server.args, "env": {v.name: v.value for v in server.env}}
        elif isinstance(server, schema.HttpMcpServer):
            entry = {"url": server.url, "headers": {header.name: header.value for header in server.headers}}
        else:
            raise InvalidInput("Only stdio and HTTP MCP servers can be passed on. Remove the others from the editor.")
        name = re.sub(r"[^A-Za-z0-9_-]+", "-", server.name).strip("-_") or "server"
        while name in named or name == TOOL_SERVER:
            name += "-2"
        named[name] = entry
    return named


def prompt_parts(blocks: Sequence[object], commands: Callable[[], Iterable[str]]) -> list[str | Image | Command]:
    """A prompt may start with `/` and one of the `commands`. An editor ends a block of text at each file it names."""
    inline = schema.TextContentBlock, schema.ResourceContentBlock
    words = [str(_part(block)) for block in takewhile(lambda block: isinstance(block, inline), blocks)]
    typed = re.fullmatch(r"\s*/(\S+)(.*)", "".join(words), re.DOTALL)
    if typed and typed[1].lower() in map(str.lower, commands()):
        return [Command(typed[1], typed[2].strip()), *map(_part, blocks[len(words) :])]
    return [_part(block) for block in blocks]


def commands_update(described: Mapping[str, str]) -> Update:
    arguments = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint="arguments, if any"))
    listed = [schema.AvailableCommand(name=name, description=text, input=arguments) for name, text in described.items()]
    return schema.AvailableCommandsUpdate(session_update="available_commands_update", available_commands=listed)


def _part(block: object) -> str | Image:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ImageContentBlock():
            return _image(block.data, block.mime_type)
        case schema.ResourceContentBlock():  # Only named: whether the agent may read it is the policy's decision.
            return _location(block.uri)
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
            return f'<file path="{_location(file.uri)}">\n{file.text}\n</file>'
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
            if blob.mime_type and blob.mime_type.startswith("image/"):
                return _image(blob.blob, blob.mime_type)
    raise InvalidInput("A prompt can hold text, images and text files. Remove the other attachment.")


def _image(data: str, media_type: str) -> Image:
    try:
        return Image(base64.b64decode(data, validate=True), media_type)
    except ValueError:
        raise InvalidInput("An image in the prompt is not valid base64. Attach it again.") from None


def _location(uri: str) -> str:
    if not uri.startswith("file:"):
        return uri
    try:
        address = urlsplit(uri)
    except ValueError:
        raise InvalidInput(f"The link {uri!r:.200} is not a valid address. Write it as file:///PATH.") from None
    return url2pathname(address.path) + (f"#{address.fragment}" if address.fragment else "")


def text(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=words)


def user_message(words: str) -> Update:
    return schema.UserMessageChunk(session_update="user_message_chunk", content=text(words))


def response(stop_reason: events.StopReason) -> schema.PromptResponse:
    return schema.PromptResponse(stop_reason=_STOPS.get(stop_reason, "end_turn"))


def fenced(words: str) -> list[Any]:
    """Editors draw a tool's content as Markdown, so it goes in a fence that nothing inside can close."""
    words = words[-LONGEST_OUTPUT:].rstrip("\n")
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", words)), default=0))
    return [schema.ContentToolCallContent(type="content", content=text(f"{fence}\n{words}\n{fence}"))] if words else []


def _diffs(diff: str, paths: Sequence[str], cwd: Path) -> list[Any]:
    """ACP wants the text before and after, which we have for each hunk."""
    hunks: list[tuple[str, list[str], list[str]]] = []
    path = paths[0] if paths else ""
    for sign, _, line in diff_rows(diff):
        if sign == "f" and len(paths) != 1:
            path = os.path.join(cwd, line.removeprefix("b/"))
        if sign in "f@" or not hunks:
            hunks.append((path, [], []))
        if sign in " -":
            hunks[-1][1].append(line + "\n")
        if sign in " +":
            hunks[-1][2].append(line + "\n")
    return [
        schema.FileEditToolCallContent(type="diff", path=path, old_text="".join(old) or None, new_text="".join(new))
        for path, old, new in hunks
        if old or new
    ]


def permission_subject(request: events.PermissionRequest, cwd: Path) -> schema.ToolCallUpdate:
    return schema.ToolCallUpdate(
        tool_call_id=request.tool_call_id,
        title=request.command or request.title,
        kind=_KINDS.get(request.kind, "other"),
        status="pending",
        content=_diffs(request.diff, request.paths, cwd) if request.diff else None,
        locations=[schema.ToolCallLocation(path=path) for path in request.paths],
        raw_input=request.input | ({"command": request.command} if request.command else {}),
    )


class UpdateTranslator:
    """Turns the events of one conversation into session updates."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._paths: dict[str, list[str]] = {}
        self._output: dict[str, str] = {}
        self._message: list[str] = []
        self._message_id: str | None = None

    def anew(self, discarded: str) -> Update | None:
        """ACP cannot take text back, so what stands of the message starts another."""
        kept = "".join(self._message).removesuffix(discarded)
        self._message, self._message_id = [], str(uuid.uuid4())
        return self.of(events.TextDelta(kept)) if kept else None

    def of(self, event: events.Event) -> Update | None:
        if isinstance(event, events.ToolCall | events.Handoff):
            self._message, self._message_id = [], None
        match event:
            case events.TextDelta() | events.ThinkingDelta() | events.Plan() if event.parent_id:
                pass
            case events.TextDelta(words):
                self._message.append(words)
                return schema.AgentMessageChunk(
                    session_update="agent_message_chunk", content=text(words), message_id=self._message_id
                )
            case events.ThinkingDelta(words):
                return _thought(words)
            case events.ToolCall():
                self._paths[event.id] = event.paths
                return schema.ToolCallStart(
                    session_update="tool_call",
                    tool_call_id=event.id,
                    title=event.title or event.name,
                    kind=_KINDS.get(event.kind, "other"),
                    status="in_progress",
                    locations=[schema.ToolCallLocation(path=path) for path in event.paths],
                    raw_input=event.input,
                )
            case events.ToolUpdate(id, output):  # An update replaces the content, so it carries all so far.
                self._output[id] = (self._output.get(id, "") + output)[-LONGEST_OUTPUT:]
                return progress(id, "in_progress", fenced(self._output[id]))
            case events.ToolResult(id, status, output, diff):
                paths, streamed = self._paths.pop(id, []), self._output.pop(id, "")
                content = _diffs(diff, paths, self._cwd) if diff else fenced(output or streamed)
                return progress(id, "completed" if status == "completed" else "failed", content)
            case events.Plan(steps):
                entries = [schema.PlanEntry(content=s.text, priority="medium", status=s.status) for s in steps]
                return schema.AgentPlanUpdate(session_update="plan", entries=entries)
            case events.UsageUpdate(_, int(used), int(size)):
                return schema.UsageUpdate(session_update="usage_update", used=used, size=size)
            case events.Done(events.Result(stop_reason="denied")):  # ACP's "refusal" would erase the editor's turn.
                return self.of(events.TextDelta(CUT_SHORT["denied"]))
            # Stable ACP has no update for these, and they are no part of the answer.
            case events.Handoff(from_agent, to_agent, cause):
                return _thought(f"\n\n{to_agent} takes over from {from_agent}. {cause}\n\n")
            case events.Retry(reason):
                return _thought(f"\n\nTrying again: {reason}\n\n")
            case events.Check(command):
                return _thought(f"\n\nThe check `{command}` {'passed' if event.passed else 'failed'}.\n\n")
            case events.Notice(words, "warning"):
                return _thought(f"\n\n{words}\n\n")
            case events.PermissionRequest() | events.Question() | events.Unknown():
                pass
            case events.UsageUpdate() | events.Done() | events.Notice():
                pass
            case _:
                assert_never(event)
        return None


def _thought(words: str) -> Update:
    return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text(words))


def progress(id: str, status: Literal["in_progress", "completed", "failed"], content: list[Any]) -> Update:
    return schema.ToolCallProgress(
        session_update="tool_call_update", tool_call_id=id, status=status, content=content or None
    )


def running(id: str) -> Update:
    return progress(id, "in_progress", [])
