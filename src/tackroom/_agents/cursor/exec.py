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
    async def run(self, parts: Parts) -> Run:
        prompt = text_of(parts)
        if len(prompt.encode()) > LONGEST_PROMPT or "\0" in prompt:
            raise InvalidInput(
                "This transport takes a prompt of at most 100 kB, with no NUL. Use Cursor's default one."
            )
        args = ["--print", "--output-format", "stream-json", "--stream-partial-output"]
        args += ["--trust", "--workspace", str(self.options.cwd)]
        args += ["--force"] if self.options.permissions == "allow" else ["--mode", "ask"]
        args += ["--model", self.model] if self.model else []
        args += ["--resume", self.session_id] if self.session_id else []
        # A prompt of one word could be taken for a subcommand, such as `logout`.
        return Run(Launch([*args, "--", prompt if " " in prompt else f"{prompt} "], {"NO_OPEN_BROWSER": "1"}))

    def handle(self, message: Json) -> None:
        match message["type"], message.get("subtype"):
            case "system", "init":
                if self.session_id in (None, message["session_id"]):
                    self.session_id = message["session_id"]
                else:  # It answers an unknown id with a new chat.
                    self.turn.abort(self.not_found())
            case "assistant", _:
                # The others repeat the text so far: before a tool call, and at the end.
                if "timestamp_ms" in message and "model_call_id" not in message:
                    self.turn.text("".join(block.get("text", "") for block in message["message"]["content"]))
            case "thinking", "delta":
                self.turn.thinking(str(message["text"]))
            case "tool_call", "started" | "completed":
                self._tool(message["call_id"], message["tool_call"], message["subtype"] == "completed")
            case "result", _:
                self.finish(self.failure(str(message.get("result"))) if message.get("is_error") else None)
                if usage := message.get("usage"):
                    read, written = usage["cacheReadTokens"], usage["cacheWriteTokens"]
                    self.turn.usage(Usage(usage["inputTokens"] + read + written, read, written, usage["outputTokens"]))
            case ("user", _) | ("thinking", "completed"):
                pass
            case _:
                self.turn.emit(Unknown(message))

    def _tool(self, id: str, call: Json, completed: bool) -> None:
        key = next((key for key in call if key.endswith("ToolCall")), "function")
        body = call[key]
        name = body["name"] if key == "function" else key.removesuffix("ToolCall")
        kind, args = KINDS.get(name, "other"), body.get("args") or {}
        paths = []
        if kind in ("read", "edit", "search"):
            paths = [os.path.normpath(self.options.cwd / (args.get("path") or args.get("targetDirectory") or "."))]
        elif kind == "mcp":
            name, args = f"{args.get('providerIdentifier')}/{args.get('toolName')}", args.get("args") or {}
        title = args["command"] if kind == "shell" else " ".join([name, *paths])
        self.turn.emit(ToolCall(id, kind, name, title, args, paths))
        if completed:
            self.turn.emit(_result(id, body.get("result") or {"success": {}}))

    def explain_exit(self, process: Process) -> TackroomError:
        failure = self.failure(process.stderr[-1000:])
        return super().explain_exit(process) if isinstance(failure, ModelError) else failure


def _result(id: str, result: Json) -> ToolResult:
    if (success := result.get("success")) is not None:
        output = success.get("stdout") or success.get("content")
        return ToolResult(id, "completed", output if isinstance(output, str) else "", success.get("diffString"))
    refused = any(key == "rejected" or key.endswith("ermissionDenied") for key in result)
    return ToolResult(id, "denied" if refused else "failed", msgspec.json.encode(result).decode())


TRANSPORT = Transport(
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
)
