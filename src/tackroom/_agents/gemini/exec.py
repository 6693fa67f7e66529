"""Gemini CLI's stream-json. It cannot ask, so a policy file of ours says which tools it has."""

import re
from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec import Struct

from ..._capabilities import Capabilities, emulated, native, unsupported
from ..._driver import failures, mentions
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json, Launch, Parts
from ..._driver.oneshot import CANNOT_ASK, OneShotDriver, Run, text_of
from ..._driver.spec import Transport
from ..._errors import TackroomError
from ..._events import Notice, Retry, ToolCall, ToolResult, Unknown, Usage
from ..._options import Options
from ..._process.process import Process
from . import setup as gemini_setup

NOT_LOGGED_IN = 41
_RETRY = re.compile(r"^Attempt (\d+) failed\b(.*)", re.MULTILINE)
_MENTION = re.compile(r"""(?<!\\)@(?="([^"\n]{1,4096})"|([^\s,;!?()\[\]{}"'`]{0,4096}[^\s,;!?()\[\]{}"'`.]))""")


class _Text(Struct, gc=False):
    type: Literal["message"]
    role: Literal["assistant"]
    content: str


_decode_text = msgspec.json.Decoder(_Text).decode


def _policy(options: Options) -> str:
    """These outrank standing approvals. Through plan mode, Gemini 0.72 would grant itself everything."""
    kinds = options.allowed_tools
    if options.permissions == "allow" and kinds is None:
        return gemini_setup.rule("*", "allow", 990) + gemini_setup.rule(gemini_setup.NEVER, "deny", 999)
    permitted = gemini_setup.TOOLS.values() if options.permissions == "allow" else ("read", "search")
    kept = [name for name, kind in gemini_setup.TOOLS.items() if kind in permitted and (kinds is None or kind in kinds)]
    return gemini_setup.rule("*", "deny", 990) + gemini_setup.rule([*kept, *gemini_setup.BOOKKEEPING], "allow", 991)


class GeminiExec(OneShotDriver):
    async def run(self, parts: Parts) -> Run:
        options = self.options
        self._complaint = "no reason given"
        self._begun = self.session_id  # Gemini keeps a new session only once the model has replied in it.
        self._calls: dict[str, ToolCall] = {}
        args = ["--output-format", "stream-json", "--policy", str(self.write_file("policy.toml", _policy(options)))]
        args += ["--approval-mode", "yolo" if options.permissions == "allow" else "default"]
        args += [f"--model={self.model}"] if self.model else []
        if self.session_id:
            if self.session_id.isdigit() or self.session_id == "latest":  # It takes these for places in a list.
                raise self.not_found()
            args.append(f"--resume={self.session_id}")
        text = mentions.defuse(text_of(parts), options.cwd, _MENTION)
        return Run(Launch(args, gemini_setup.environment(self)), f" {text}" if text.startswith("/") else text)

    async def spawn(self, launch: Launch) -> None:
        await super().spawn(launch)
        assert self.process
        self.process.on_note = self._warned

    def _warned(self, stderr: bytes) -> None:
        """It retries for minutes, and says so only here."""
        for attempt, rest in _RETRY.findall(self.setup.secrets.mask(stderr.decode(errors="replace"))):
            reason = f"The call failed{rest}"
            reset = failures.reset_in(reason)
            delay = (reset - datetime.now(UTC)).total_seconds() if reset else None
            self.turn.emit(Retry(reason, int(attempt), delay, failures.status_in(reason)))

    def handle_fast(self, line: bytes) -> bool:
        self.turn.text(_decode_text(line).content)
        self.session_id = self._begun
        return True

    def handle(self, message: Json) -> None:
        match message["type"]:
            case "init":
                self._begun = message["session_id"]
            case "message" if message["role"] == "user":
                pass
            case "tool_use":
                self.session_id = self._begun
                self._calls[message["tool_id"]] = call = self._describe(message)
                self.turn.emit(call)
            case "tool_result":
                self.turn.emit(_result(self._calls.pop(message["tool_id"]), message))
            case "error":
                self._complaint = self.setup.secrets.mask(message["message"])
                self.turn.emit(Notice(self._complaint, "warning"))
            case "result":
                failed = message["status"] != "success"
                self.finish(self._explain(message.get("error") or {}) if failed else None)
                if (stats := message.get("stats")) and stats["total_tokens"]:
                    taken = stats["input_tokens"]  # Only the total has the reasoning.
                    self.turn.usage(Usage(taken, stats["cached"], None, stats["total_tokens"] - taken))
            case _:
                self.turn.emit(Unknown(message))

    def _explain(self, error: Json) -> TackroomError:
        return self.failure(str(error.get("message") or self._complaint))

    def _describe(self, use: Json) -> ToolCall:
        id, name, args = use["tool_id"], use["tool_name"], use["parameters"]
        if name.startswith("mcp_"):
            name = name.removeprefix("mcp_").replace("_", "/", 1)
            return ToolCall(id, "mcp", name, name, args)
        kind = gemini_setup.TOOLS.get(name, "other")
        if kind not in ("read", "search", "edit"):
            return ToolCall(id, kind, name, str(args.get("command", name)), args)
        path = args.get("file_path") or args.get("dir_path") or "."
        return ToolCall(id, kind, name, f"{name} {args.get('pattern', path)}", args, [str(self.options.cwd / path)])

    def explain_exit(self, process: Process) -> TackroomError:
        if "Error resuming session" in process.stderr:
            return self.not_found()
        if process.exit_code == NOT_LOGGED_IN:
            return self.failure(process.stderr.strip().rpartition("\n")[2], 401)
        return super().explain_exit(process)


def _result(call: ToolCall, result: Json) -> ToolResult:
    if result["status"] != "success":
        error = result.get("error") or {}
        # A tool that the policy denies outright is taken off the list.
        unlisted = error.get("type") == "tool_not_registered" and call.name in (
            *gemini_setup.TOOLS,
            *gemini_setup.NEVER,
        )
        refused = unlisted or error.get("type") == "policy_violation"
        return ToolResult(call.id, "denied" if refused else "failed", error.get("message", ""))
    diff = None
    if call.kind == "edit":
        diff = unified_diff(
            call.paths[0], call.input.get("old_string"), call.input.get("new_string", call.input.get("content", ""))
        )
    return ToolResult(call.id, "completed", result.get("output") or "", diff)


def _refuses(options: Options) -> dict[str, str]:
    file = gemini_setup.TRUST.objection(options)
    return {"project_config": f"it runs only if it may obey {file}: pass project_config=True"} if file else {}


_POLICY = native("it has only its tools for reading")
_BY_SETTINGS = unsupported("it takes MCP servers only from its settings; use the default transport")

TRANSPORT = Transport(
    GeminiExec,
    Capabilities(
        streaming=native(),
        usage=native(),
        model=native(),
        set_model=native(),
        endpoint=native(),
        allowed_tools=native(),
        resume=native(),
        thinking=unsupported("it is left out of the stream"),
        deny=_POLICY,
        read_only=_POLICY,
        edit=unsupported("its policies cannot follow a link to a protected file"),
        ask=CANNOT_ASK,
        project_config=emulated("a workspace that has any is refused"),
        allow=native("its file tools stay in `cwd`"),
        mcp_servers=_BY_SETTINGS,
        tools=_BY_SETTINGS,
        token_budget=native("it reports tokens only when a turn ends"),
    ),
    _refuses,
)
