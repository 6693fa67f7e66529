"""Cursor's `--print`. It is written from Cursor's documents, and has never met the real program."""

import os

import msgspec

from ..._capabilities import Capabilities, native, unsupported
from ..._driver.driver import Json, Launch, Parts
from ..._driver.oneshot import CANNOT_ASK, OneShotDriver, Run, text_of
from ..._driver.spec import Transport
from ..._errors import InvalidInput, ModelError, TackroomError
from ..._events import ToolCall, ToolKind, ToolResult, Unknown, Usage
from ..._process.process import Process
from . import wire, workspace

#: Bytes. The prompt is an argument, and Linux takes none over 128 KiB.
LONGEST_PROMPT = 100_000
KINDS: dict[str, ToolKind] = {
    "read": "read",
    "shell": "shell",
    "mcp": "mcp",
    **dict.fromkeys(("write", "edit", "delete"), "edit"),
    **dict.fromkeys(("grep", "glob", "ls"), "search"),
}


class CursorExec(OneShotDriver):
    """A process for each turn, which takes the prompt as an argument."""

    async def run(self, parts: Parts) -> Run:
        prompt = text_of(parts)
        if len(prompt.encode()) > LONGEST_PROMPT or "\0" in prompt:
            raise InvalidInput(
                "This transport takes a prompt of at most 100 kB, with no NUL. Use Cursor's default one."
            )
        await workspace.refuse_leaks(self.options)
        args = ["--print", "--output-format", "stream-json", "--stream-partial-output"]
        args += ["--trust", "--workspace", str(self.options.cwd)]
        args += ["--force"] if self.options.permissions == "allow" else ["--mode", "ask"]
        args += ["--model", self.model] if self.model else []
        args += ["--resume", self.session_id] if self.session_id else []
        # A prompt of one word could be taken for a subcommand, such as `logout`.
        return Run(Launch([*args, "--", prompt if " " in prompt else f"{prompt} "], {"NO_OPEN_BROWSER": "1"}))

    def handle(self, message: Json) -> None:
        line = msgspec.convert(message, wire.Line)
        match line.type, line.subtype:
            case "system", "init":
                id = msgspec.convert(message, wire.Init).session_id
                if self.session_id in (None, id):
                    self.session_id = id
                else:  # It answers an unknown id with a new chat.
                    self.turn.abort(self.not_found())
            case "assistant", _:
                said = msgspec.convert(message, wire.Assistant)
                # The others repeat the text so far: before a tool call, and at the end.
                if said.timestamp_ms is not None and said.model_call_id is None:
                    self.turn.text("".join(block.text for block in said.message.content))
            case "thinking", "delta":
                self.turn.thinking(msgspec.convert(message, wire.Text).text)
            case "tool_call", "started" | "completed":
                self._tool(msgspec.convert(message, wire.ToolLine), line.subtype == "completed")
            case "result", _:
                self._end(msgspec.convert(message, wire.End))
            case ("user", _) | ("thinking", "completed"):
                pass
            case _:
                self.turn.emit(Unknown(message))

    def _tool(self, line: wire.ToolLine, completed: bool) -> None:
        key = next((key for key in line.tool_call if key.endswith("ToolCall")), "function")
        tool = msgspec.convert(line.tool_call.get(key), wire.Tool)
        name = tool.name if key == "function" else key.removesuffix("ToolCall")
        kind, args = KINDS.get(name, "other"), tool.args or {}
        title, paths = name, []
        if kind == "mcp":
            called = msgspec.convert(args, wire.McpArguments)
            title = name = f"{called.provider_identifier}/{called.tool_name}"
            args = called.args or {}
        elif kind == "shell":
            title = msgspec.convert(args, wire.Arguments).command or name
        elif kind != "other":
            given = msgspec.convert(args, wire.Arguments)
            paths = [os.path.normpath(self.options.cwd / (given.path or given.target_directory or "."))]
            title = f"{name} {paths[0]}"
        self.turn.emit(ToolCall(line.call_id, kind, name, title, args, paths))
        if completed:
            self.turn.emit(_result(line.call_id, tool.result or {"success": {}}))

    def _end(self, end: wire.End) -> None:
        self.finish(self.failure(str(end.result)) if end.is_error else None)
        if end.usage:
            tokens = msgspec.convert(end.usage, wire.Tokens)
            read, written = tokens.cache_read_tokens, tokens.cache_write_tokens
            self.turn.usage(Usage(tokens.input_tokens + read + written, read, written, tokens.output_tokens))

    def explain_exit(self, process: Process) -> TackroomError:
        failure = self.failure(process.stderr[-1000:])
        unexplained = type(failure) is ModelError and failure.status is None
        return super().explain_exit(process) if unexplained else failure


def _result(id: str, result: Json) -> ToolResult:
    if result.get("success") is not None:
        success = msgspec.convert(result["success"], wire.Success)
        content = success.content if isinstance(success.content, str) else ""
        output = (success.stdout or "") + (success.stderr or "") or content
        return ToolResult(id, "completed", output, success.diff_string)
    refused = any(key == "rejected" or key.endswith("ermissionDenied") for key in result)
    return ToolResult(id, "denied" if refused else "failed", msgspec.json.encode(result).decode())


EXEC = Transport(
    CursorExec,
    Capabilities(
        streaming=native(),
        thinking=native(),
        usage=native(),
        model=native(),
        set_model=native(),
        allow=native(),
        deny=native("its ask mode"),
        read_only=unsupported("no test has proven its ask mode"),
        edit=unsupported("it would also run the commands on the user's allowlist"),
        ask=CANNOT_ASK,
        resume=native("in the same `cwd`"),
        token_budget=native("it reports tokens only when a turn ends"),
        unasked={"read": "it may read outside `cwd`"},
        verified=False,
    ),
    loads_skills=workspace.loads_skills,
)
