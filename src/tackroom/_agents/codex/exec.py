"""`codex exec --json`. It refuses whatever would need approval, so its sandbox is the policy."""

import asyncio
import re
import sys
from pathlib import Path

import msgspec

from ..._capabilities import Capabilities, native, unsupported
from ..._driver import failures, homes, instruction_files, mcp_launcher
from ..._driver.driver import Json, Launch, Parts
from ..._driver.oneshot import CANNOT_ASK, OneShotDriver, Run, text_of
from ..._driver.spec import Transport
from ..._errors import TackroomError
from ..._events import Notice, Plan, PlanStep, Retry, ToolCall, ToolResult, Unknown, Usage
from ..._options import TOOL_SERVER, Image, McpServer
from ..._process.process import Process
from . import config as codex_config
from . import items as codex_items

_KEY = "TACKROOM_MODEL_KEY"
_COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
_RETRY = re.compile(r"Reconnecting\.\.\. (\d+)/\d+ \((.*)\)", re.DOTALL)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class CodexExec(OneShotDriver):
    async def run(self, parts: Parts) -> Run:
        options, earlier = self.options, self.session_id or self.options.fork
        if earlier and not _UUID.fullmatch(earlier):  # It would start a new thread without a word.
            raise self.not_found()
        self._before = await asyncio.to_thread(self._spent, earlier) if earlier else {}
        config, secret = self._config()
        args = ["exec", "--json", "--skip-git-repo-check", *codex_config.flags(config)]
        if options.permissions != "allow":
            args.append("--ignore-rules")  # A command that a rule allows runs outside the sandbox.
        if self.model:
            args.append(f"--model={self.model}")
        if earlier:
            args += ["resume" if self.session_id else "fork", earlier]
        for number, image in enumerate(part for part in parts if isinstance(part, Image)):
            file = self.write_file(f"{number}.{image.media_type.removeprefix('image/')}", image.data)
            args.append(f"--image={file}")
        launch = Launch([*args, "--", "-"], secret, codex_config.native_command(self.setup.command))
        if not earlier and not options.project_config:  # In a folder that it does not trust, it reads none itself.
            notes = instruction_files.read(options.cwd, ["AGENTS.md", "AGENTS.override.md"])
            parts = [notes, *parts] if notes else parts
        return Run(launch, text_of(parts) or "See the image.")

    def _config(self) -> tuple[Json, dict[str, str]]:
        """The settings, which go in the arguments, and the variables that hold their secrets."""
        options, secret = self.options, dict[str, str]()
        config = codex_config.tool_config(options) | {
            "approval_policy": "never",
            "sandbox_mode": "danger-full-access" if options.permissions == "allow" else "read-only",
            "features.shell_snapshot": False,  # A snapshot is a copy of the variables, on disk.
            "model_reasoning_summary": "auto",
        }
        # Where no level is set, a sandbox that may write makes Codex save the folder as trusted in the user's config.
        trust = {"trust_level": "trusted" if options.project_config else "untrusted"}
        folders = instruction_files.repository_folders(options.cwd)
        config["projects"] = {str(path): trust for folder in folders for path in (folder, folder.resolve())}
        if options.effort:
            config["model_reasoning_effort"] = options.effort
        if options.endpoint:
            config |= codex_config.endpoint_config(options.endpoint, _KEY)
            secret[_KEY] = options.endpoint.api_key or ""
        servers = {name: self._server(name, server, secret) for name, server in options.mcp_servers.items()}
        config |= {"mcp_servers": servers} if servers else {}
        return config | {f"shell_environment_policy.set.{name}": "" for name in secret}, secret

    def _server(self, name: str, server: McpServer, secret: dict[str, str]) -> Json:
        if not server.url:
            file = self.write_file(f"mcp/{name.encode().hex()}.json", msgspec.json.encode(server))
            server = McpServer(sys.executable, ["-I", "-S", mcp_launcher.__file__, str(file)])
        entry = codex_config.server_config(name, server)
        for header, value in entry.pop("http_headers", {}).items():
            secret[variable := f"TACKROOM_HEADER_TOKEN_{len(secret)}"] = value
            entry.setdefault("env_http_headers", {})[header] = variable
        approved = name == TOOL_SERVER or self.options.permissions == "allow"
        return entry | {"default_tools_approval_mode": "approve" if approved else "prompt"}

    def _spent(self, thread: str) -> Json | None:
        """Its counts run on across a resume or a fork, and only the thread's log says where they stood."""
        home = Path(self.setup.env.get("CODEX_HOME") or homes.user_home(self.setup.env) / ".codex")
        try:
            with next(home.glob(f"sessions/**/rollout-*-{thread}.jsonl")).open("rb") as log:
                entries = [msgspec.json.decode(line) for line in log if b'"total_token_usage":{' in line]
            return dict(entries[-1]["payload"]["info"]["total_token_usage"]) if entries else {}
        except (StopIteration, OSError, ValueError, LookupError):
            return None

    def handle(self, message: Json) -> None:
        match message["type"]:
            case "thread.started":
                self.session_id = message["thread_id"]
            case "item.started" | "item.updated" | "item.completed":
                self._item(message["item"], message["type"] == "item.completed")
            case "error":
                if retry := _RETRY.fullmatch(self.setup.secrets.mask(message["message"])):
                    self.turn.emit(Retry(retry[2], int(retry[1]), status=(status := failures.status_in(retry[2]))))
                    if status == 429:  # It waits for as long as the server asks, and does not say how long that is.
                        self.turn.abort(self.failure(retry[2], status))
            case "turn.failed":
                self.finish(self.failure(message["error"]["message"]))
            case "turn.completed":
                self.finish()
                if (before := self._before) is not None:
                    self.turn.usage(Usage(*(message["usage"].get(key, 0) - before.get(key, 0) for key in _COUNTS)))
            case type if type != "turn.started":
                self.turn.emit(Unknown(message))

    def _item(self, item: Json, completed: bool) -> None:
        if call := _tool_call(item, str(self.options.cwd)):
            self.turn.emit(call)
            if completed:
                self.turn.emit(_tool_result(item))
        elif item["type"] == "todo_list":
            if not completed:  # The end of the turn repeats it.
                self.turn.emit(
                    Plan([PlanStep(s["text"], "completed" if s["completed"] else "pending") for s in item["items"]])
                )
        elif item["type"] == "agent_message" and completed:
            self.turn.new_message()
            self.turn.text(str(item["text"]))
        elif item["type"] == "reasoning" and completed:
            self.turn.thinking(str(item["text"]))
        elif item["type"] == "error":
            self.turn.emit(Notice(self.setup.secrets.mask(item["message"]), "warning"))
        elif completed:
            self.turn.emit(Unknown(item))

    def explain_exit(self, process: Process) -> TackroomError:
        return self.not_found() if "no rollout found" in process.stderr else super().explain_exit(process)


def _tool_call(item: Json, cwd: str) -> ToolCall | None:
    match item["type"]:
        case "command_execution":
            return codex_items.command_call(item["id"], item["command"], cwd, None)
        case "file_change":
            paths = [change["path"] for change in item["changes"]]
            return ToolCall(item["id"], "edit", "apply_patch", f"Edit {', '.join(paths)}", {}, paths)
        case "mcp_tool_call":
            name = f"{item['server']}/{item['tool']}"
            return ToolCall(item["id"], "mcp", name, name, item.get("arguments") or {})
        case "web_search":
            return ToolCall(item["id"], "fetch", "web_search", f"Web search {item['query']}", {"query": item["query"]})
        case "collab_tool_call":
            return ToolCall(item["id"], "subagent", item["tool"], item["tool"], {"prompt": item.get("prompt")})
    return None


def _tool_result(item: Json) -> ToolResult:
    blocks = (item.get("result") or {}).get("content", ())
    output = item.get("aggregated_output") or (item.get("error") or {}).get("message")
    output = output or "\n".join(block["text"] for block in blocks if block.get("type") == "text")
    status = item.get("status")
    return ToolResult(
        item["id"], "denied" if status == "declined" else "failed" if status == "failed" else "completed", output
    )


_SANDBOX = native("its read-only sandbox")

TRANSPORT = Transport(
    CodexExec,
    Capabilities(
        thinking=native(),
        plan=native(),
        usage=native(),
        model=native(),
        set_model=native(),
        effort=native(),
        endpoint=native(),
        images=native(),
        allow=native(),
        project_config=native(),
        mcp_servers=native(),
        tools=native(),
        resume=native(),
        fork=native(),
        streaming=unsupported("each message arrives whole"),
        deny=_SANDBOX,
        read_only=_SANDBOX,
        edit=unsupported("its sandbox would let commands run, and edit protected files"),
        ask=CANNOT_ASK,
        token_budget=native("it reports tokens only when a turn ends"),
        unasked={
            "read": "it reads any file",
            "shell": "it runs any command in its sandbox",
            "mcp": "it calls the tools that the user's own config approves",
        },
        tool_timeout=codex_config.TOOL_TIMEOUT,
    ),
)
