"""`goose run`, which also runs recipes. It either runs every tool or none, so the only policy is "allow"."""

import re
import secrets

import msgspec

from ..._capabilities import Capabilities, emulated, native, unsupported
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json, Launch, Parts
from ..._driver.mentions import JOINER
from ..._driver.oneshot import CANNOT_ASK, OneShotDriver, Run, text_of
from ..._driver.spec import Transport
from ..._errors import InvalidInput, NotAuthenticated, TackroomError
from ..._events import ToolCall, ToolResult, Unknown, Usage
from ..._process.process import Process
from . import setup as goose_setup

_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_write_input_tokens", "output_tokens")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class GooseExec(OneShotDriver):
    async def run(self, parts: Parts) -> Run:
        self._message_id, self._complaint = "", ""
        self._diffs: dict[str, str] = {}
        args = ["run", "--quiet", "--output-format", "stream-json"]
        # The stream never gives the session's id, so a new one is known by a name of ours.
        self._name = self.session_id or f"tackroom-{secrets.token_hex(8)}"
        which = f"--session-id={self._name}" if re.fullmatch(r"\d{8}_\d+", self._name) else f"--name={self._name}"
        self._before = await self._spent(which) if self.session_id else {}
        args += [which, "--resume"] if self.session_id else [which]
        args += [f"--model={self.model}"] if self.model else []
        args += ["--provider=openai"] if self.options.endpoint else []
        text = text_of(parts)
        if text.lstrip().startswith("/"):  # It would run `/clear` and the like, even after a space.
            text = JOINER + text
        if self.options.recipe:
            return Run(self._launch(*args, f"--recipe={self.write_file('recipe.json', await self._recipe(text))}"))
        return Run(self._launch(*args, "--instructions", "-"), text)

    def _launch(self, *args: str) -> Launch:
        env = goose_setup.environment(self) | {"GOOSE_MODE": "auto"}
        return Launch(args, env, goose_setup.program(self))

    async def _spent(self, which: str) -> Json:
        """Its counts run on across a resume."""
        exported = await self.capture(self._launch("session", "export", which, "--format", "json"))
        if exported.exit_code:
            raise self.not_found()
        return dict(msgspec.json.decode(exported.stdout).get("accumulated_usage") or {})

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
        match message["type"]:
            case "message":
                for block in message["message"]["content"]:
                    self._block(block, message["message"])
            case "error":
                self._complaint = str(message["error"])
            case "complete":
                self.finish(self.failure(self._complaint) if self._complaint else None)
                if message.get("input_tokens") is not None:
                    self.turn.usage(Usage(*((message.get(k) or 0) - (self._before.get(k) or 0) for k in _COUNTS)))
            case type if type != "notification":
                self.turn.emit(Unknown(message))

    def _block(self, block: Json, message: Json) -> None:
        match block["type"]:
            case "text" if message["role"] == "assistant":
                # A failed model call is reported as a message that no model wrote.
                if block["text"].startswith("Ran into this error: ") and "inference" not in message["metadata"]:
                    self._complaint = block["text"].removeprefix("Ran into this error: ").partition("\n\n")[0]
                    return
                if message["id"] != self._message_id:
                    self._message_id = message["id"]
                    self.turn.new_message()
                self.turn.text(block["text"])
            case "thinking":
                self.turn.thinking(str(block["thinking"]))
            case "error":
                self._complaint = block["message"].removeprefix("Ran into this error: ").partition("\n\n")[0]
            case "toolRequest":
                self.turn.emit(self._describe(block["id"], block["toolCall"]["value"]))
            case "toolResponse":
                value = block["toolResult"].get("value") or {"isError": True}
                output = "".join(each.get("text", "") for each in value.get("content", ()))
                diff = self._diffs.pop(block["id"], None)
                if value.get("isError"):
                    self.turn.emit(ToolResult(block["id"], "failed", output or str(block["toolResult"].get("error"))))
                else:
                    self.turn.emit(ToolResult(block["id"], "completed", output, diff))
            case type if type != "text":
                self.turn.emit(Unknown(block))

    def _describe(self, id: str, call: Json) -> ToolCall:
        name, args = call["name"], call.get("arguments") or {}
        if "__" in name:
            name = name.replace("__", "/", 1)
            return ToolCall(id, "mcp", name, name, args)
        kind = goose_setup.TOOLS.get(name, "other")
        if kind not in ("read", "search", "edit"):
            return ToolCall(id, kind, name, str(args.get("command", name)), args)
        path = str(self.options.cwd / args.get("path", "."))
        if kind == "edit":
            self._diffs[id] = unified_diff(path, args.get("before"), args.get("after", args.get("content", "")))
        return ToolCall(id, kind, name, f"{name} {args.get('path', '.')}", args, [path])

    def explain_exit(self, process: Process) -> TackroomError:
        if "No provider configured" in process.stderr:
            return NotAuthenticated(f"Goose has no provider. Run `{self.setup.login}`.")
        return self.failure(self._complaint) if self._complaint else super().explain_exit(process)


_ALL_OR_NOTHING = unsupported('it runs every tool or none; pass permissions="allow"')
_BY_RECIPE = unsupported("list them in a recipe, or use the default transport")

TRANSPORT = Transport(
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
        project_config=emulated("a workspace with plug-ins is refused"),
        mcp_servers=_BY_RECIPE,
        tools=unsupported("use the default transport"),
        token_budget=native("it reports tokens only when a turn ends"),
    ),
    goose_setup.refuses,
)
