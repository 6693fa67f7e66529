"""Gemini CLI's stream-json. It cannot ask, so a policy of ours says which tools it has."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..._driver import failures, mentions
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json, Launch, Parts, Setup
from ..._driver.oneshot import OneShotDriver, Run, text_of
from ..._errors import TackroomError
from ..._events import Notice, Retry, StopReason, ToolCall, ToolResult, Unknown, Usage
from ..._process.process import Process
from . import policy, replies
from .driver import survey
from .launch import Start

NOT_LOGGED_IN = 41
_RETRY = re.compile(r"^Attempt (\d{1,6}) failed\b(.*)", re.MULTILINE)
#: For a mention of nothing, such as a decorator, Gemini would attach the first file whose name holds that word.
_NO_LOOKALIKES = {"context": {"fileFiltering": {"enableRecursiveFileSearch": False}}}
_MENTION = re.compile(r"""(?<!\\)@(?="([^"\n]{1,4096})"|([^\s,;!?()\[\]{}"'`]{0,4096}[^\s,;!?()\[\]{}"'`.]))""")


class _Text(Struct, gc=False):
    type: Literal["message"]
    role: Literal["assistant"]
    content: str


class _Init(Struct, tag="init"):
    session_id: str


class _Echo(Struct, tag="message"):
    role: Literal["user"]


class _ToolUse(Struct, tag="tool_use"):
    tool_id: str
    tool_name: str
    parameters: Json


class _Failure(Struct):
    type: str | None = None
    message: str | None = None


class _ToolEnd(Struct, tag="tool_result"):
    tool_id: str
    status: str
    output: str | None = None
    error: _Failure | None = None


class _Complaint(Struct, tag="error"):
    message: str


class _End(Struct, tag="result"):
    """Its details are decoded apart, so that odd ones do not keep the turn from ending."""

    status: Any = None
    error: Any = None
    stats: Any = None


class _Stats(Struct):
    total_tokens: int
    input_tokens: int
    cached: int | None = None


_Message = _Init | _Echo | _ToolUse | _ToolEnd | _Complaint | _End
_decode_text = msgspec.json.Decoder(_Text).decode


class GeminiExec(OneShotDriver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._start: Start | None = None
        self._warned = False

    async def run(self, parts: Parts) -> Run:
        options = self.options
        self._complaint = ""
        self._begun = self.session_id  # Gemini keeps a new session only once the model has replied in it.
        self._has_history = bool(self.session_id)
        self._calls: dict[str, ToolCall] = {}
        #: The text since the last tool call.
        self._said: list[str] = []
        if self.session_id and (self.session_id.isdigit() or self.session_id == "latest"):
            raise self.not_found()  # It takes these for places in a list.
        workspace = await survey(self.setup, options)
        if not self._warned and (notice := workspace.notice()):
            self._warned = True
            self.turn.emit(notice)
        preface = "" if self.session_id else workspace.instructions()
        text = mentions.defuse(text_of([preface, *parts] if preface else parts), options.cwd, _MENTION)
        self._start = Start(self, workspace, policy.unasked, _NO_LOOKALIKES if "@" in text else None)
        args = ["--output-format", "stream-json", *self._start.launch.args]
        args += ["--approval-mode", "yolo" if options.permissions == "allow" else "default"]
        args += [f"--model={self.model}"] if self.model else []
        args += [f"--resume={self.session_id}"] if self.session_id else []
        return Run(replace(self._start.launch, args=args), f" {text}" if text.startswith("/") else text)

    async def spawn(self, launch: Launch) -> None:
        await super().spawn(launch)
        assert self.process
        self.process.on_note = self._noted

    def _noted(self, stderr: bytes) -> None:
        """It retries for minutes, and says so only here."""
        for attempt, rest in _RETRY.findall(self.setup.secrets.mask(stderr.decode(errors="replace"))):
            reason = f"The call failed{rest}"
            self.turn.emit(Retry(reason, int(attempt), failures.wait_in(reason), failures.status_in(reason)))

    def handle_fast(self, line: bytes) -> bool:
        text = _decode_text(line).content
        self.turn.text(text)
        self._said.append(text)
        self.session_id = self._begun
        return True

    def handle(self, message: Json) -> None:
        match msgspec.convert(message, _Message):
            case _Init(session_id):
                self._begun = session_id
            case _ToolUse() as use:
                self.session_id, self._has_history = self._begun, True
                self._said.clear()
                self._calls[use.tool_id] = call = self._describe(use)
                self.turn.emit(call)
            case _ToolEnd() as end:
                begun = self._calls.pop(end.tool_id, None)
                self.turn.emit(_result(begun, end) if begun else Unknown(message))
            case _Complaint(text):
                self._complaint = self.setup.secrets.mask(text)
                self.turn.emit(Notice(self._complaint, "warning"))
            case _End() as end:
                self._end(end)

    def _end(self, end: _End) -> None:
        reply = replies.take_last(self._start.replies if self._start else None)
        error = None
        reason: StopReason = "done"
        if reply and reply.stop_reason != "done" and not end.error:
            reason = reply.stop_reason
        elif end.status != "success":
            said = end.error.get("message") if isinstance(end.error, dict) else None
            error = self.failure(str(said or self._complaint or "no reason given"))
        elif reply and reply.fault:
            error = self.failure(reply.fault, 502)
        elif (
            isinstance(end.stats, dict)
            and end.stats.get("total_tokens") == 0
            and not (reply or self._said or self._complaint)
        ):
            error = self.failure("the prompt is too long for the model")  # It then sends nothing, and says nothing.
        if reply and not error and reply.text != (streamed := "".join(self._said)) and streamed.endswith(reply.text):
            self.turn.restart()  # The stream does not show where a broken reply ends and its replacement begins.
            self.turn.text(reply.text)
        if end.status != "success" and not self._has_history:
            self.session_id = None  # It has erased the prompt that failed, and cannot resume a session that is empty.
        self.finish(error, reason)
        if end.stats and (stats := msgspec.convert(end.stats, _Stats)).total_tokens:
            taken = stats.input_tokens  # Only the total has the reasoning.
            self.turn.usage(Usage(taken, stats.cached, None, stats.total_tokens - taken))

    def _describe(self, use: _ToolUse) -> ToolCall:
        id, name, args = use.tool_id, use.tool_name, use.parameters
        if name.startswith("mcp_"):
            name = name.removeprefix("mcp_").replace("_", "/", 1)
            return ToolCall(id, "mcp", name, name, args)
        kind = policy.TOOLS.get(name, "other")
        if kind not in ("read", "search", "edit"):
            return ToolCall(id, kind, name, str(args.get("command", name)), args)
        path = str(args.get("file_path") or args.get("dir_path") or ".")
        return ToolCall(id, kind, name, f"{name} {args.get('pattern', path)}", args, [str(self.options.cwd / path)])

    def exited(self, process: Process) -> None:
        try:
            if self._start:
                self._start.keep_tokens()
        finally:
            super().exited(process)

    def explain_exit(self, process: Process) -> TackroomError:
        if "Error resuming session" in process.stderr:
            return self.not_found()
        if process.exit_code == NOT_LOGGED_IN:
            return self.failure(process.stderr.strip().rpartition("\n")[2], 401)
        return super().explain_exit(process)


class _Edit(Struct):
    old_string: str | None = None
    new_string: str | None = None
    content: str = ""


def _result(call: ToolCall, end: _ToolEnd) -> ToolResult:
    if end.status != "success":
        error = end.error or _Failure()
        # A tool that the policy denies outright is taken off the list.
        unlisted = error.type == "tool_not_registered" and call.name in (*policy.TOOLS, *policy.NEVER)
        refused = unlisted or error.type == "policy_violation"
        return ToolResult(call.id, "denied" if refused else "failed", error.message or "")
    diff = None
    if call.kind == "edit":
        edit = msgspec.convert(call.input, _Edit)
        diff = unified_diff(
            call.paths[0], edit.old_string, edit.content if edit.new_string is None else edit.new_string
        )
    return ToolResult(call.id, "completed", end.output or "", diff)
