"""Qwen Code over ACP."""

import contextlib
import re
from collections.abc import Awaitable, Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from ..._acp import wire
from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._driver import mentions, shell_switch
from ..._driver.driver import Drift, Json, Launch, Parts, Setup
from ..._driver.sink import Sink, settled
from ..._events import Notice, Question
from ..._options import McpServer
from ..._permissions import Decision
from .launch import LAST_MESSAGE, TOOLS, Start, is_saved_output, is_skill, settings_put_back
from .replies import KEPT, Replies
from .retries import report_retries

_NO_MESSAGE = "[no response text]"
#: Qwen attaches, unasked, an image in `cwd` that is mentioned by its full path.
_MENTION = re.compile(r"(?<!\\)@(?=((?:/|[A-Za-z]:)(?:\\.|[^\\,\s;!?()\[\]{}.]|\.(?=\S)){1,4096}))")


class _Tokens(Struct, rename="camel"):
    input_tokens: int
    output_tokens: int
    cached_read_tokens: int | None = None


class _UpdateMeta(Struct, rename="camel"):
    qwen_discrete_message: Any = None
    usage: _Tokens | None = None


class _Choice(Struct):
    label: str
    description: str | None = None


class _Question(Struct, rename="camel"):
    question: str
    options: list[_Choice]
    multi_select: bool | None = None


class _CallMeta(Struct, rename="camel"):
    tool_name: str | None = None
    phase: Any = None
    qwen_questions: list[_Question] | None = None


class _Asking(Struct, rename="camel"):
    tool_call_id: str
    meta: _CallMeta | None = field(default=None, name="_meta")


class _Stop(Struct):
    last_assistant_message: str


class Qwen(AcpDriver):
    asides = ("Background ",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._notice: Notice | None = None
        self._replies: Replies | None = None

    def blocks(self, parts: Parts) -> list[Json]:
        cwd = self.options.cwd
        return super().blocks(
            [mentions.defuse(each, cwd, _MENTION) if isinstance(each, str) else each for each in parts]
        )

    async def open(self) -> None:
        with settings_put_back(self.options.cwd):
            await super().open()

    def launch(self) -> Launch:
        start = Start(self)
        self._notice, self._replies = start.notice(), start.replies
        return start.launch()

    def servers(self) -> dict[str, McpServer]:
        return {}  # Given this way, their tools would be hidden behind a search that does not name them.

    async def configure(self) -> None:
        """The model and the effort were set at launch."""

    def note_settings(self, state: Json) -> None:
        super().note_settings(state)
        self.model = self.model and _model_name(self.model)

    async def models(self) -> list[str]:
        return [_model_name(each) for each in await super().models()]

    async def set_model(self, model: str) -> None:
        await self.restart_with(model)

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        if self._notice:
            self.turn.emit(self._notice)
            self._notice = None
        (self.scratch / LAST_MESSAGE).unlink(missing_ok=True)
        if self._replies:
            self._replies.clear()
        self.background(report_retries(self, self.turn))
        await super().prompt(parts, schema)

    def finished(self, result: Json) -> None:
        """Qwen may go on from a reply that broke off, or ask for it anew, and its stream does not show which."""
        with contextlib.suppress(OSError, Drift):
            text = msgspec.json.decode((self.scratch / LAST_MESSAGE).read_bytes(), type=_Stop).last_assistant_message
            if text != _NO_MESSAGE and not self.turn.cancelling:
                self.turn.restart()
                self.turn.text(text)
        if self._replies:
            is_complete = msgspec.convert(result, wire.TurnEnd).stop_reason == "end_turn"
            if is_complete and (cut := self._replies.stop_reason(self.session_id or "")):
                result = result | {"stopReason": cut}
            self._replies.clear()
        super().finished(result)

    def update(self, update: Json) -> bool:
        meta = msgspec.convert(update.get("_meta") or {}, _UpdateMeta)
        if meta.qwen_discrete_message:
            self.turn.emit(Notice(msgspec.convert(update, wire.Chunk).content.text))
            return True
        if meta.usage:
            self.tally(meta.usage.input_tokens, meta.usage.cached_read_tokens, None, meta.usage.output_tokens)
            if self._replies:
                self._replies.clear(keep=KEPT)
        return super().update(update)

    def describe(self, call: Call) -> bool:
        meta = msgspec.convert(call.meta, _CallMeta)
        call.tool = meta.tool_name or call.tool
        call.identify(call.tool, TOOLS)
        if mcp := re.fullmatch(r"mcp__(.+?)__(.+)", call.name):
            call.from_server(*mcp.groups())
        elif call.kind == "shell" and call.edits and self.options.sandbox:
            call.kind = "edit"  # It carries out a simple `sed -i` in its own process.
        return bool(meta.phase != "preparing")

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        """It moves long results into files, and tells the model to read them there. A skill is only words too."""
        saved = (is_saved_output(path, self.setup.env, self.options.cwd) for path in call.paths)
        if call.kind == "read" and call.paths and all(saved):
            return settled(Decision(True))
        if call.name == "skill" and is_skill(str(call.input.get("skill")), self.setup):
            return settled(Decision(True))
        return super().decide(call, turn)

    def ran_confined(self, command: str, runs: Sequence[Sequence[str]]) -> bool:
        return super().ran_confined(shell_switch.unwrapped(command), runs)

    def on_request(self, method: str, params: Json) -> Any:
        if method == "_qwencode/start_turn":  # A command has ended in the background, and it would act on that.
            return {"accepted": False}
        if method == "session/request_permission":
            asking = msgspec.convert(params.get("toolCall"), _Asking)
            if asking.meta and asking.meta.qwen_questions:
                return self._answer_questions(asking.tool_call_id, asking.meta.qwen_questions)
        return super().on_request(method, params)

    async def _answer_questions(self, id: str, questions: list[_Question]) -> Json:
        turn, answers = self.turn, {}
        for number, each in enumerate(questions):
            options = [option.label for option in each.options]
            about = {option.label: option.description for option in each.options if option.description}
            question = Question(f"{id}:{number}", each.question, options, bool(each.multi_select), descriptions=about)
            if (answer := await turn.question(question)) is not None:
                answers[str(number)] = ", ".join(answer)
        return {"outcome": {"outcome": "selected", "optionId": "proceed_once"}, "answers": answers}

    def on_notification(self, method: str, params: Json) -> None:
        if not method.lstrip("_").startswith("qwen"):
            super().on_notification(method, params)


def _model_name(id: str) -> str:
    """Its ids look like `name(openai)` or `$runtime|openai|name(openai)`."""
    return re.sub(r"^\$runtime\|[^|]*\||\([\w-]+\)$", "", id)
