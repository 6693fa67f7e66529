"""`goose run`, which also runs recipes. It either runs every tool or none, so the only policy is "allow"."""

import re
import secrets

import msgspec
from msgspec import convert
from msgspec.structs import astuple

from ..._capabilities import Capabilities, native, unsupported
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json, Launch, Parts, Setup
from ..._driver.mentions import as_no_command
from ..._driver.oneshot import CANNOT_ASK, OneShotDriver, Run, text_of
from ..._driver.spec import Transport
from ..._errors import InvalidInput, NotAuthenticated, TackroomError, Unsupported
from ..._events import Notice, StopReason, ToolCall, ToolResult, Unknown, Usage
from ..._process.process import Process
from . import remarks, wire
from .launch import Launcher
from .workspace import PROJECT_CONFIG, loads_skills, refuses

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_NOT_STARTED = re.compile(r"Failed to start extension '([^'\n]*)'")


class GooseExec(OneShotDriver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._launcher: Launcher
        self._noticed = False
        self._name = ""
        self._before = wire.Totals()
        self._message_id: str | None = None
        self._diffs: dict[str, str] = {}
        #: How this turn ends, if not with an answer.
        self._ending: TackroomError | StopReason = "done"

    async def run(self, parts: Parts) -> Run:
        self._message_id, self._diffs, self._ending = None, {}, "done"
        self._launcher = await Launcher.prepare(self, relays_hints=False)
        if (notice := self._launcher.workspace.notice) and not self._noticed:
            self._noticed = True
            self.turn.emit(notice)
        args = ["run", "--quiet", "--output-format", "stream-json"]
        # The stream never gives the session's id, so a new one is known by a name of ours.
        self._name = self.session_id or f"tackroom-{secrets.token_hex(8)}"
        which = f"--session-id={self._name}" if re.fullmatch(r"\d{8}_\d+", self._name) else f"--name={self._name}"
        self._before = await self._resuming(which) if self.session_id else wire.Totals()
        args += [which, "--resume"] if self.session_id else [which]
        args += [f"--model={self.model}"] if self.model else []
        args += ["--provider=openai"] if self.options.endpoint else []
        text = as_no_command(text_of(parts))
        if self.options.recipe:
            return Run(self._launch(*args, f"--recipe={self.write_file('recipe.json', await self._recipe(text))}"))
        return Run(self._launch(*args, "--instructions", "-"), text)

    def _launch(self, *args: str) -> Launch:
        return self._launcher.launch(*args, mode="auto")

    async def _resuming(self, which: str) -> wire.Totals:
        """The session's counts, which run on across a resume."""
        exported = await self.capture(self._launch("session", "export", which, "--format", "json"))
        if exported.exit_code:
            raise self.not_found()
        session = msgspec.json.decode(exported.stdout, type=wire.Exported)
        stored, unsafe = session.extension_data.enabled, self._launcher.workspace.unsafe_skills
        has_skills = stored and wire.Named("skills") in stored.extensions  # It comes back with those that it had.
        if unsafe and has_skills and not await self._launcher.hide_unsafe_skills():
            raise Unsupported(
                f"{unsafe[0]} leads out of the repository, and this session of Goose's would load it."
                " Remove it, start a new session, or pass project_config=True.",
                options=["project_config"],
            )
        return session.accumulated_usage or wire.Totals()

    async def _recipe(self, prompt: str) -> str:
        """Goose takes a recipe or a prompt, never both. So it fills in the recipe, and the prompt joins the copy."""
        path = self.options.recipe
        params = [f"--params={key}={value}" for key, value in self.options.recipe_params.items()]
        rendered = await self.capture(self._launch("run", f"--recipe={path}", *params, "--render-recipe"))
        if rendered.exit_code:
            problem = (rendered.stderr or rendered.stdout).strip().removeprefix("Error: ").rstrip(".")
            raise InvalidInput(f"Goose cannot use the recipe {path}: {problem}. Check it and `recipe_params`.")
        recipe = msgspec.yaml.decode(rendered.stdout)
        recipe.pop("parameters", None)
        opening = None if self.session_id else recipe.get("prompt")
        recipe["prompt"] = f"{opening}\n\n{prompt}" if opening else prompt
        # The copy is a template too, in which a brace must stay text.
        return _STRING.sub(lambda string: string[0].replace("{", "\\u007b"), msgspec.json.encode(recipe).decode())

    def handle(self, message: Json) -> None:
        self.session_id = self._name
        match convert(message, wire.Typed).type:
            case "message":
                said = convert(message, wire.Said).message
                for block in said.content:
                    self._block(block, said)
                if said.metadata.output_token_limit_reached:
                    self._ending = "max_tokens"
            case "error":
                self._ending = remarks.failure(self, str(message.get("error")))
            case "complete":
                self._complete(message)
            case type if type != "notification":
                self.turn.emit(Unknown(message))

    def _complete(self, message: Json) -> None:
        if isinstance(self._ending, TackroomError):
            self.finish(self._ending)
        else:
            self.finish(reason=self._ending)
        if (totals := convert(message, wire.Totals)).input_tokens is not None:
            counts = zip(astuple(totals), astuple(self._before), strict=True)
            self.turn.usage(Usage(*((now or 0) - (before or 0) for now, before in counts)))

    def _block(self, block: Json, message: wire.Message) -> None:
        match convert(block, wire.Typed).type:
            case "text" if message.role == "assistant":
                self._text(convert(block, wire.Text).text, message)
            case "thinking":
                self.turn.thinking(convert(block, wire.Thinking).thinking)
            case "error":
                self._ending = remarks.failure(self, str(block.get("message")))
            case "systemNotification":
                note = convert(block, wire.Notification)
                if note.notification_type == "creditsExhausted":
                    self._ending = self.failure(note.msg, 402)
                elif note.notification_type == "inlineMessage" and not self._remark(note.msg):
                    self.turn.emit(Notice(self.setup.secrets.mask(note.msg)))
            case "toolRequest":
                request = convert(block, wire.ToolRequest)
                self.turn.emit(self._describe(request.id, request.tool_call.value or wire.Function("unknown")))
            case "toolResponse":
                self.turn.emit(self._result(convert(block, wire.ToolResponse)))
            case type if type != "text":
                self.turn.emit(Unknown(block))

    def _text(self, text: str, message: wire.Message) -> None:
        if message.metadata.inference is None and self._remark(text):
            return
        if message.id != self._message_id:
            self._message_id = message.id
            self.turn.new_message()
            if self._ending == "max_tokens":  # That was an earlier reply, whose tool call was cut off.
                self._ending = "done"
        self.turn.text(text)

    def _remark(self, text: str) -> bool:
        meant = remarks.meaning(self, text)
        if isinstance(meant, str):
            self.turn.emit(Notice(self.setup.secrets.mask(text), "warning"))
        self._ending = meant or self._ending
        return meant is not None

    def _describe(self, id: str, function: wire.Function) -> ToolCall:
        name, args = function.name, function.arguments or {}
        if "__" in name:
            name = name.replace("__", "/", 1)
            return ToolCall(id, "mcp", name, name, args)
        kind = wire.TOOLS.get(name, "other")
        if kind not in ("read", "search", "edit"):
            return ToolCall(id, kind, name, wire.argument(args, "command") or name, args)
        given = wire.argument(args, "path") or "."
        path = str(self.options.cwd / given)
        if kind == "edit":
            before, after, content = (wire.argument(args, name) for name in ("before", "after", "content"))
            self._diffs[id] = unified_diff(path, before, after or content or "")
        return ToolCall(id, kind, name, f"{name} {given}", args, [path])

    def _result(self, response: wire.ToolResponse) -> ToolResult:
        value, diff = response.tool_result.value, self._diffs.pop(response.id, None)
        output = "".join(block.text or "" for block in value.content) if value else ""
        if value is None or value.is_error:
            return ToolResult(response.id, "failed", output or str(response.tool_result.error or ""))
        return ToolResult(response.id, "completed", output, diff)

    def exited(self, process: Process) -> None:
        self._launcher.keep_new_files()
        for name in dict.fromkeys(_NOT_STARTED.findall(process.stderr)):
            self.turn.emit(Notice(f"The MCP server {name!r} failed to start.", "warning"))
        super().exited(process)

    def explain_exit(self, process: Process) -> TackroomError:
        if "No provider configured" in process.stderr:
            return NotAuthenticated(f"Goose has no provider. Run `{self.setup.login}`.")
        return self._ending if isinstance(self._ending, TackroomError) else super().explain_exit(process)


_ALL_OR_NOTHING = unsupported('it runs every tool or none; pass permissions="allow"')
_BY_RECIPE = unsupported("list them in a recipe, or use the default transport")

EXEC = Transport(
    GooseExec,
    Capabilities(
        streaming=native(),
        thinking=native(),
        usage=native(),
        model=native(),
        set_model=native(),
        endpoint=native(),
        allow=native(),
        resume=native(),
        recipe=native(),
        deny=_ALL_OR_NOTHING,
        read_only=_ALL_OR_NOTHING,
        edit=_ALL_OR_NOTHING,
        ask=CANNOT_ASK,
        sandbox=unsupported("it cannot ask before it edits a file"),
        project_config=PROJECT_CONFIG,
        mcp_servers=_BY_RECIPE,
        tools=unsupported("use the default transport"),
        token_budget=native("it reports tokens only when a turn ends"),
    ),
    refuses,
    loads_skills,
)
