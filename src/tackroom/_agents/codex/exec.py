"""`codex exec --json`. It refuses whatever would need approval, so its sandbox is the policy."""

import asyncio
import os
import re
import sys
from pathlib import Path

import msgspec
from msgspec import convert
from msgspec.structs import astuple

from ..._capabilities import Capabilities, native, unsupported
from ..._driver.driver import Json, Launch, Parts, Setup
from ..._driver.failures import status_in
from ..._driver.mcp_servers import through_launcher
from ..._driver.oneshot import CANNOT_ASK, OneShotDriver, Run, text_of
from ..._driver.spec import Transport
from ..._errors import TackroomError, Unsupported
from ..._events import Notice, Plan, PlanStep, ToolCall, Unknown, Usage
from ..._options import TOOL_SERVER, Image, McpServer
from ..._process.process import Process
from . import config, failures, items, subagents, wire
from .own import OwnConfig
from .rules import CommandRules
from .sandbox import Sandbox
from .workspace import Workspace, loads_skills

_KEY = "TACKROOM_MODEL_KEY"
_RETRY = re.compile(r"Reconnecting\.\.\. \d+/\d+ \((.*)\)", re.DOTALL)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
#: What it says as it exits, where an administrator's requirements forbid running with no sandbox.
_SANDBOX_REQUIRED = "requirements do not allow `sandbox_mode"
#: What it says as it starts, where they forbid our profile.
_OVERRULED = "`permission_profile` is disallowed by requirements"


class CodexExec(OneShotDriver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._retries = failures.Retries(self)
        #: Whether Codex has refused to run without a sandbox.
        self._confined = False
        self._has_profile = self._noticed = False
        self._own: OwnConfig
        #: What its commands can read outside the workspace, unless they may do anything.
        self._readable: list[Path] = []
        self._parts: Parts = ()
        #: The conversation as this turn began: its id, and its counts if they are known.
        self._began_as: str | None = None
        self._before: wire.ExecTokens | None = None
        #: Whether the next message adds to the last.
        self._continuing = False

    async def run(self, parts: Parts) -> Run:
        options, earlier = self.options, self.session_id or self.options.fork
        if earlier and not _UUID.fullmatch(earlier):  # It would start a new thread without a word.
            raise self.not_found()
        self._parts, self._began_as, self._continuing = parts, self.session_id, False
        self._own = own = await asyncio.to_thread(OwnConfig, options, self.setup.env)
        self._before = await asyncio.to_thread(self._spent, earlier) if earlier else wire.ExecTokens()
        workspace, rules = await asyncio.to_thread(Workspace, options, own), CommandRules(self, own)
        if workspace.notice and not self._noticed:
            self._noticed = True
            self.turn.emit(workspace.notice)
        if options.permissions != "allow" and not self._readable:
            skills = (folder.resolve() for folder in self.setup.skills)
            self._readable = [*await self._program_files(), *workspace.files_above(), *skills]
        settings, secrets = self._settings()
        # Where no level is set, a sandbox that may write makes Codex save the folder as trusted in the user's config.
        settings |= workspace.config | workspace.trust(bool(options.project_config)) | subagents.config(self, own)
        settings |= rules.hook_config(config.native_command(self.setup.command), can_ask=False)
        args = ["exec", "--json", "--skip-git-repo-check", *config.flags(settings)]
        if rules.approvals:
            args.append("--ignore-rules")  # A command that a rule allows runs outside the sandbox.
        if self.model:
            args.append(f"--model={self.model}")
        if earlier:
            args += ["resume" if self.session_id else "fork", earlier]
        for number, image in enumerate(part for part in parts if isinstance(part, Image)):
            file = self.write_file(f"{number}.{image.media_type.removeprefix('image/')}", image.data)
            args.append(f"--image={file}")
        # In a folder that it does not trust, it reads no instructions itself.
        if not earlier and not options.project_config and (instructions := workspace.instructions()):
            parts = [instructions, *parts]
        return Run(config.launch(self.setup, own, [*args, "--", "-"], secrets), text_of(parts) or "See the image.")

    async def _program_files(self) -> list[Path]:
        """Codex starts itself again inside its sandbox, and its package brings the `rg` that its models use."""
        command = config.native_command(self.setup.command)
        program = Path(command[-1]).resolve()
        if sys.platform == "linux" and (program.name != "codex" or _is_script(program)):  # A wrapper, or a shim.
            ask = ["sandbox", "-c", 'sandbox_mode="danger-full-access"', "--", "sh", "-c", "readlink /proc/$PPID/exe"]
            found = (await self.capture(Launch(ask, command=command))).stdout.strip()
            program = Path(found) if os.path.isfile(found) else program
        package = program.parent.parent
        return [package if (package / "codex-package.json").is_file() else program]

    def _settings(self) -> tuple[Json, dict[str, str]]:
        """The settings, which go in the arguments, and the variables that hold their secrets."""
        options, own, secrets = self.options, self._own, dict[str, str]()
        sandbox = Sandbox(own)
        sandboxes = sandbox.for_process() if options.permissions == "allow" else [sandbox.for_reader(self._readable)]
        settings = config.tool_config(options, own) | config.plugin_config(options)
        settings |= sandboxes[-1] if self._confined else sandboxes[0]
        self._has_profile = "default_permissions" in settings
        settings["approval_policy"] = "never"
        settings["features.shell_snapshot"] = False  # A snapshot is a copy of the variables, on disk.
        if options.effort:
            settings["model_reasoning_effort"] = options.effort
        if options.endpoint:
            settings |= config.endpoint_config(options.endpoint, _KEY)
            secrets[_KEY] = options.endpoint.api_key or ""
        servers = {} if options.permissions == "allow" else config.asking_servers(own.servers, options)
        servers |= {name: self._server(name, server, secrets) for name, server in options.mcp_servers.items()}
        settings |= {"mcp_servers": servers} if servers else {}
        return settings | {f"shell_environment_policy.set.{name}": "" for name in secrets}, secrets

    def _server(self, name: str, server: McpServer, secrets: dict[str, str]) -> Json:
        entry = config.server_config(name, server if server.url else through_launcher(self, name, server))
        for header, value in entry.pop("http_headers", {}).items():
            secrets[variable := f"TACKROOM_HEADER_TOKEN_{len(secrets)}"] = value
            entry.setdefault("env_http_headers", {})[header] = variable
        approval = "approve" if name == TOOL_SERVER or self.options.permissions == "allow" else "prompt"
        return entry | {"default_tools_approval_mode": approval, "disabled_tools": server.disabled_tools}

    def _log(self, thread: str) -> Path | None:
        logs = self._own.home.glob(f"sessions/**/rollout-*-{thread}.jsonl") if _UUID.fullmatch(thread) else ()
        return next(iter(logs), None)

    def _spent(self, thread: str) -> wire.ExecTokens | None:
        """Its counts run on across a resume or a fork, and only the thread's log says where they stood."""
        if not (file := self._log(thread)):
            return None
        try:
            with file.open("rb") as log:
                entries = [msgspec.json.decode(line) for line in log if b'"total_token_usage":{' in line]
            return convert(entries[-1]["payload"]["info"]["total_token_usage"] if entries else {}, wire.ExecTokens)
        except (OSError, ValueError, LookupError):
            return None

    def handle(self, message: Json) -> None:
        self._retries.flush()
        match type := convert(message, wire.Typed).type:
            case "thread.started":
                self.session_id = convert(message, wire.ExecThread).thread_id
            case "item.started" | "item.updated" | "item.completed":
                self._item(convert(message, wire.ItemReport).item, type == "item.completed")
            case "error":
                if retry := _RETRY.fullmatch(convert(message, wire.Said).message):
                    self._retries.add(retry[0], retry[1], status_in(retry[1]))
                    self._continuing |= failures.OUT_OF_TOKENS in retry[1]  # Codex 0.169 has the model go on.
            case "turn.failed":
                error = failures.read_error(message.get("error")).message
                if failures.OUT_OF_TOKENS in error:
                    self.finish(reason="max_tokens")
                else:
                    self.finish(self.failure(error))
            case "turn.completed":
                self.finish()
                if self._before is not None:
                    counts = zip(
                        astuple(convert(message.get("usage"), wire.ExecTokens)), astuple(self._before), strict=True
                    )
                    self.turn.usage(Usage(*(now - before for now, before in counts)))
            case _ if type != "turn.started":
                self.turn.emit(Unknown(message))

    def _item(self, item: Json, completed: bool) -> None:
        match type := convert(item, wire.Typed).type:
            case _ if call := _tool_call(type, item, str(self.options.cwd)):
                self.turn.emit(call)
                if completed:
                    self.turn.emit(items.tool_result(convert(item, wire.ExecOutcome)))
            case "todo_list":
                if not completed:  # The end of the turn repeats it.
                    todos = convert(item, wire.ExecTodoList).items
                    self.turn.emit(Plan([PlanStep(t.text, "completed" if t.completed else "pending") for t in todos]))
            case "agent_message" if completed:
                if not self._continuing:
                    self.turn.new_message()
                self._continuing = False
                self.turn.text(convert(item, wire.ExecText).text)
            case "reasoning" if completed:
                self.turn.thinking(convert(item, wire.ExecText).text)
            case "error":
                self._warning(self.setup.secrets.mask(convert(item, wire.Said).message))
            case _ if completed:
                self.turn.emit(Unknown(item))

    def _warning(self, text: str) -> None:
        if self._has_profile and _OVERRULED in text:  # The administrator's default may be wider than ours.
            problem = f"Codex cannot keep to this policy without a permission profile of ours: {text}"
            self.turn.abort(
                Unsupported(
                    f"{problem} Have the profile allowed, or use the default transport.", options=["permissions"]
                )
            )
        else:
            self.turn.emit(Notice(text, "warning"))

    def exited(self, process: Process) -> None:
        if not (self._confined or self.finished) and _SANDBOX_REQUIRED in process.stderr:
            self._confined = True
            self.prompt_again(self._parts)
            return
        if not (self.finished or self._began_as or self._log(self.session_id or "")):
            self.session_id = None  # It was ended before it had saved the thread.
        super().exited(process)

    def explain_exit(self, process: Process) -> TackroomError:
        return self.not_found() if "no rollout found" in process.stderr else super().explain_exit(process)


def _is_script(program: Path) -> bool:
    with program.open("rb") as file:
        return file.read(2) == b"#!"


def _tool_call(type: str, item: Json, cwd: str) -> ToolCall | None:
    match type:
        case "command_execution":
            command = convert(item, wire.Command)
            return items.command_call(command.id, command.command, cwd, None)
        case "file_change":
            edit = convert(item, wire.ExecFileChange)
            paths = [change.path for change in edit.changes]
            return ToolCall(edit.id, "edit", "apply_patch", f"Edit {', '.join(paths)}", {}, paths)
        case "mcp_tool_call":
            return items.mcp_call(convert(item, wire.McpCall), None)
        case "web_search":
            return items.search_call(convert(item, wire.WebSearch), None)
        case "collab_tool_call":
            call = convert(item, wire.Subagent)
            return ToolCall(call.id, "subagent", call.tool or "", call.tool or "", {"prompt": call.prompt})
    return None


_SANDBOX = native("its read-only sandbox")

EXEC = Transport(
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
        sandbox=unsupported("it cannot ask before it edits a file or starts another shell"),
        token_budget=native("it reports tokens only when a turn ends"),
        unasked={"shell": "it runs any command in a sandbox that only reads `cwd` and the system's programs"},
        differences=config.DIFFERENCES,
        tool_timeout=config.TOOL_TIMEOUT,
    ),
    config.refuses,
    loads_skills,
)
