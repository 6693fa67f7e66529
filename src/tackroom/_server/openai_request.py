"""OpenAI's chat completion request, and what it means in Pydantic AI's terms. The Responses API comes through it."""

import base64
import binascii
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai import messages as m
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from .._errors import InvalidInput
from .._options import SessionOptions
from .._tools.output import OutputType
from .problems import Problem
from .wire import Text

#: Parameters that would change the answer's shape, each with the values that change nothing.
_SHAPING: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "modalities": (["text"],),
    "audio": (),
    "functions": ([],),
    "function_call": ("none",),
}
#: What a direct API honours and an agent does not, under Pydantic AI's names.
_SETTINGS = {name: name for name in ("temperature", "top_p", "max_tokens", "seed", "presence_penalty")} | {
    "frequency_penalty": "frequency_penalty",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "parallel_tool_calls": "parallel_tool_calls",
    "stop": "stop_sequences",
}
_DATA_URL = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.*)", re.DOTALL | re.IGNORECASE)
ToolName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")]
ModelName = Annotated[Text, Field(max_length=200, description="An agent's id, or an engine listed at start.")]
Effort = Annotated[Text, Field(max_length=200, description="The agent's `effort`, where it takes that level.")]


class TextPart(BaseModel):
    type: Literal["text"]
    text: Text


class ImageUrl(BaseModel):
    url: str = Field(description="A `data:` URL. The server fetches nothing.")


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: ImageUrl


class CalledFunction(BaseModel):
    name: ToolName
    arguments: Text = "{}"


class ChatToolCall(BaseModel):
    id: Text
    function: CalledFunction


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text | list[Annotated[TextPart | ImagePart, Field(discriminator="type")]] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: Text | None = None

    def parts(self) -> list[str | m.BinaryContent]:
        if not isinstance(self.content, list):
            return [self.content] if self.content else []
        return [part.text if isinstance(part, TextPart) else _image(part.image_url.url) for part in self.content]

    def text(self) -> str:
        parts = self.parts()
        if not all(isinstance(part, str) for part in parts):
            raise InvalidInput(f"A {self.role} message holds only text. Put the image in a user message.")
        return "\n".join(map(str, parts))


class Function(BaseModel):
    name: ToolName
    description: Text | None = None
    parameters: dict[str, Any] | None = None


class ChatTool(BaseModel):
    type: Literal["function"]
    function: Function


class NamedSchema(BaseModel):
    name: ToolName = "answer"
    description: Text | None = None
    schema_: dict[str, Any] = Field(default={"type": "object"}, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema = NamedSchema()


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: ModelName
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    tools: list[ChatTool] | None = None
    tool_choice: Literal["auto", "none", "required"] | ChatTool | None = None
    response_format: ResponseFormat | None = None
    reasoning_effort: Effort | None = None

    def settings(self, *, direct: bool) -> tuple[ModelSettings, list[str]]:
        """The settings that the engine takes, and the names of the parameters that it must ignore."""
        settings: dict[str, Any] = {}
        ignored = []
        for name, value in (self.model_extra or {}).items():
            if value is None or value in _SHAPING.get(name, ()):
                continue
            if name in _SHAPING:
                raise Problem(
                    400, "unsupported_parameter", f"`{name}` cannot be honoured, and would change the answer."
                )
            if name in SessionOptions.__annotations__ or name == "command":
                raise Problem(403, "forbidden", f"A request cannot choose `{name}`. It is set when the server starts.")
            if direct and name in _SETTINGS:
                settings[_SETTINGS[name]] = [value] if name == "stop" and isinstance(value, str) else value
            else:
                ignored.append(re.sub(r"[^a-zA-Z0-9_]", "_", name[:40]))  # They go in a header.
        return ModelSettings(**settings), ignored[:50]  # type: ignore[typeddict-item]

    def history(self, first: int | None = None) -> list[m.ModelMessage]:
        """All of it, which must leave something to answer, or its `first` so many messages."""
        messages: list[m.ModelMessage] = []
        called: dict[str, str] = {}
        for message in self.messages[:first]:
            part: m.ModelRequestPart
            if message.role == "assistant":
                calls = [m.ToolCallPart(c.function.name, c.function.arguments, c.id) for c in message.tool_calls or []]
                called |= {call.tool_call_id: call.tool_name for call in calls}
                messages.append(m.ModelResponse([*([m.TextPart(message.text())] if message.content else []), *calls]))
                continue
            if message.role == "tool":
                if (id := message.tool_call_id or "") not in called:
                    raise InvalidInput(f"The tool's result for {id!r} follows no call with that id.")
                is_text = all(isinstance(each, str) for each in message.parts())
                part = m.ToolReturnPart(called[id], message.text() if is_text else message.parts(), id)
            elif message.role == "user":
                if not any(not isinstance(each, str) or each.strip() for each in message.parts()):
                    raise InvalidInput("A user message is empty. Say what the agent should do.")
                part = m.UserPromptPart(message.parts())
            else:
                part = m.SystemPromptPart(message.text())
            if messages and isinstance(last := messages[-1], m.ModelRequest):
                last.parts = [*last.parts, part]
            else:
                messages.append(m.ModelRequest([part]))
        if first is None and isinstance(messages[-1], m.ModelResponse):
            raise InvalidInput("The last message must not be the assistant's: an answer cannot be begun for it.")
        return messages

    def parameters(self) -> ModelRequestParameters:
        tools = [
            ToolDefinition(
                name=tool.function.name,
                description=tool.function.description,
                parameters_json_schema={"type": "object", **OutputType(tool.function.parameters or {}).schema},
            )
            for tool in self.tools or []
            if self.tool_choice != "none"
            and (not isinstance(self.tool_choice, ChatTool) or self.tool_choice.function.name == tool.function.name)
        ]
        if self.tool_choice not in (None, "auto", "none"):
            if not tools:
                raise InvalidInput("`tool_choice` asks for a tool that is not in `tools`.")
            return ModelRequestParameters(output_tools=tools, output_mode="tool", allow_text_output=False)
        if self.response_format is None or self.response_format.type == "text":
            return ModelRequestParameters(function_tools=tools)
        named = self.response_format.json_schema
        output = OutputObjectDefinition(OutputType(named.schema_).schema, named.name, named.description)
        return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=output)


def _image(url: str) -> m.BinaryContent:
    if not (match := _DATA_URL.fullmatch(url)):
        raise InvalidInput("An image must be a base64 `data:` URL of a PNG, JPEG, GIF or WebP. No address is fetched.")
    try:
        return m.BinaryContent(base64.b64decode(match[2], validate=True), media_type=match[1].lower())
    except (binascii.Error, ValueError):
        raise InvalidInput("An image's `data:` URL is not valid base64.") from None
