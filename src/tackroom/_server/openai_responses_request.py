"""A request of OpenAI's Responses API, and the chat completion request that means the same."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, TypeAdapter

from .._errors import InvalidInput
from . import openai_request as chat
from .problems import Problem
from .wire import Text


class InputText(BaseModel):
    type: Literal["input_text", "output_text", "text"]
    text: Text


class InputRefusal(BaseModel):
    type: Literal["refusal"]
    refusal: Text


class InputImage(BaseModel):
    type: Literal["input_image"]
    image_url: Text | None = Field(default=None, description="A `data:` URL. The server fetches nothing.")


Content: TypeAlias = Text | list[Annotated[InputText | InputRefusal | InputImage, Field(discriminator="type")]]


class MessageItem(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(BaseModel):
    type: Literal["function_call"]
    call_id: Text
    name: chat.ToolName
    arguments: Text = "{}"


class CallOutputItem(BaseModel):
    type: Literal["function_call_output"]
    call_id: Text
    output: Content


class ReasoningItem(BaseModel):
    type: Literal["reasoning"]


class ItemReference(BaseModel):
    id: Text


def _kind(item: Any) -> str:
    """A message and a reference may leave their `type` out."""
    fields = item if isinstance(item, dict) else getattr(item, "__dict__", {})
    return str(fields.get("type") or ("item_reference" if "id" in fields and "role" not in fields else "message"))


Item: TypeAlias = Annotated[
    Annotated[MessageItem, Tag("message")]
    | Annotated[CallItem, Tag("function_call")]
    | Annotated[CallOutputItem, Tag("function_call_output")]
    | Annotated[ReasoningItem, Tag("reasoning")]
    | Annotated[ItemReference, Tag("item_reference")],
    Discriminator(_kind),
]
ITEMS: TypeAdapter[list[Item]] = TypeAdapter(list[Item])


class ResponsesTool(BaseModel):
    type: Text = Field(description="Only `function`.")
    name: chat.ToolName | None = None
    description: Text | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    def as_chat(self) -> chat.ChatTool:
        if self.type != "function":
            said = f"The tool type {self.type!r} cannot be honoured. Only `function` can: an agent has its own tools."
            raise Problem(400, "unsupported_parameter", said)
        if not self.name:
            raise InvalidInput("A function needs its `name` beside its `type`.")
        function = chat.Function(name=self.name, description=self.description, parameters=self.parameters)
        return chat.ChatTool(type="function", function=function)


class TextFormat(chat.NamedSchema):
    type: Literal["text", "json_object", "json_schema"]


class TextOptions(BaseModel):
    format: TextFormat | None = None
    verbosity: Text | None = None


class ReasoningOptions(BaseModel):
    effort: chat.Effort | None = None


class ResponsesRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: chat.ModelName
    input: Text | list[Item] = []
    instructions: Text | None = None
    previous_response_id: Text | None = None
    store: bool | None = True
    stream: bool | None = False
    tools: list[ResponsesTool] | None = None
    tool_choice: Literal["auto", "none", "required"] | ResponsesTool | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    metadata: dict[Text, Text] | None = None

    def items(self) -> list[Item]:
        return [MessageItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input

    def as_chat(self, conversation: list[chat.ChatMessage]) -> chat.ChatRequest:
        system = [chat.ChatMessage(role="system", content=self.instructions)] if self.instructions else []
        if not system and not conversation:
            raise InvalidInput("`input` is empty. Say what the agent should do.")
        choice, shape = self.tool_choice, self.text and self.text.format
        # OpenAI's `max_tool_calls` counts its own tools. It is no attempt to set our option of that name.
        others = {name: each for name, each in (self.model_extra or {}).items() if each != []}
        others.pop("max_tool_calls", None)
        for name in ("background", "conversation", "prompt"):
            if others.pop(name, None):
                said = f"`{name}` cannot be honoured, and would change the answer."
                raise Problem(400, "unsupported_parameter", said)
        if taken := sorted(others.keys() & chat.ChatRequest.model_fields.keys() - {"stream_options"}):
            raise Problem(400, "unsupported_parameter", f"`{taken[0]}` belongs to /v1/chat/completions.")
        return chat.ChatRequest.model_validate(
            others
            | {
                "model": self.model,
                "messages": [*system, *conversation],
                "stream": self.stream,
                "stream_options": None,
                "tools": [tool.as_chat() for tool in self.tools or []],
                "tool_choice": choice.as_chat() if isinstance(choice, ResponsesTool) else choice,
                "response_format": shape and chat.ResponseFormat(type=shape.type, json_schema=shape),
                "reasoning_effort": self.reasoning and self.reasoning.effort,
            }
        )

    def ignored(self) -> list[str]:
        """Besides those that its chat completion request names."""
        given = {
            "max_tool_calls": (self.model_extra or {}).get("max_tool_calls"),
            "text.verbosity": self.text and self.text.verbosity,
        }
        return [name for name, value in given.items() if value is not None]


def as_messages(items: Sequence[Item]) -> list[chat.ChatMessage]:
    """Calls join the assistant's message before them, as they were one reply. Reasoning is not told again."""
    messages: list[chat.ChatMessage] = []
    for item in items:
        match item:
            case MessageItem(role="assistant") if messages and messages[-1].tool_calls:
                messages[-1].content = "\n\n".join(filter(None, [messages[-1].text(), _message(item).text()]))
            case MessageItem():
                messages.append(_message(item))
            case CallItem():
                if not messages or messages[-1].role != "assistant":
                    messages.append(chat.ChatMessage(role="assistant"))
                function = chat.CalledFunction(name=item.name, arguments=item.arguments)
                call = chat.ChatToolCall(id=item.call_id, function=function)
                messages[-1].tool_calls = messages[-1].tool_calls or []
                messages[-1].tool_calls.append(call)
            case CallOutputItem():
                messages.append(chat.ChatMessage(role="tool", content=_content(item.output), tool_call_id=item.call_id))
    return messages


def _message(item: MessageItem) -> chat.ChatMessage:
    return chat.ChatMessage(role=item.role, content=_content(item.content))


def _content(content: Content) -> str | list[chat.TextPart | chat.ImagePart]:
    if isinstance(content, str):
        return content
    return [
        chat.ImagePart(type="image_url", image_url=chat.ImageUrl(url=part.image_url or ""))
        if isinstance(part, InputImage)
        else chat.TextPart(type="text", text=part.text if isinstance(part, InputText) else part.refusal)
        for part in content
    ]
