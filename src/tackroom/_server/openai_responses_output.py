"""A response of OpenAI's Responses API as it grows, and the events that tell of it."""

import secrets
import time
from collections.abc import Iterator
from typing import Any, Literal

from pydantic_ai import messages as m

from .._errors import InvalidInput
from .._events import to_json
from .openai_call import Piece
from .openai_responses_request import ResponsesRequest
from .problems import Problem

Json = dict[str, Any]

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def response_of(item_id: str) -> str:
    """An item's id holds its response's."""
    return "resp_" + item_id.partition("_")[2].partition("_")[0]


class Output:
    """`response` is the object so far. Each method changes it, and gives the events for that."""

    def __init__(self, request: ResponsesRequest) -> None:
        self._key = secrets.token_hex(20)
        self._items: list[Json] = []
        #: The index and the deltas of the message, and of the reasoning, that is being written.
        self._open: dict[Literal["text", "thought"], tuple[int, list[str]]] = {}
        self._events = 0
        echoed = {"model", "instructions", "previous_response_id", "metadata", "reasoning", "text", "tools"}
        given = request.model_dump(by_alias=True, exclude_none=True, include=echoed | {"tool_choice"})
        self.response: Json = {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "output": self._items,
            "store": request.store is not False,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "text": {"format": {"type": "text"}},
            "metadata": {},
            **dict.fromkeys(["error", "incomplete_details", "usage", "instructions", "previous_response_id"]),
            **dict.fromkeys(["temperature", "top_p"]),
        } | given
        try:
            to_json(given)
        except UnicodeError:
            raise InvalidInput("A schema holds a lone surrogate, which is not valid Unicode. Remove it.") from None

    def begin(self) -> bytes:
        return b"".join(self._event(kind, response=self.response) for kind in ("created", "in_progress"))

    def add(self, piece: Piece) -> Iterator[bytes]:
        kind, text = piece
        if kind == "pause":
            yield from self._end_thought()
            if "text" in self._open:
                yield from self._say("\n\n")  # Clients join the text of all messages with nothing between.
                yield from self._end_message("commentary")
        elif kind == "thought" and text:
            yield from self._think(text)
        elif text:
            # A thought does not end a message: clients take the last message alone for the answer.
            yield from self._end_thought()
            yield from self._say(text)

    def finish(self, whole: m.ModelResponse) -> Iterator[bytes]:
        """A response with no call ends in an answer, if an empty one. Clients would else ask again."""
        cut = None if whole.tool_calls else _INCOMPLETE.get(whole.finish_reason or "")
        yield from self._end_thought()
        if not whole.tool_calls:
            yield from self._say("")
            yield from self._end_message("final_answer", "incomplete" if cut else "completed")
        elif "text" in self._open:
            yield from self._end_message("commentary")
        for call in whole.tool_calls:
            index, arguments = len(self._items), call.args_as_json_str()
            yield self._add("fc", type="function_call", call_id=call.tool_call_id, name=call.tool_name, arguments="")
            yield self._about(index, "function_call_arguments.delta", delta=arguments)
            yield self._about(index, "function_call_arguments.done", name=call.tool_name, arguments=arguments)
            yield self._done(index, arguments=arguments)
        self.response |= {
            "status": "incomplete" if cut else "completed",
            "incomplete_details": cut and {"reason": cut},
            "usage": _usage(whole),
        }

    def end(self) -> bytes:
        return self._event(self.response["status"], response=self.response)

    def fail(self, problem: Problem) -> bytes:
        """OpenAI's SDKs raise for an event that has `error`. Other clients read the fields beside it."""
        code = "rate_limit_exceeded" if problem.status == 429 else "server_error"
        self.response |= {"status": "failed", "error": {"code": code, "message": problem.failure.message}}
        fields = {"code": problem.failure.code, "message": problem.failure.message, "param": None}
        return self._frame("error", fields | problem.body()) + self.end()

    def _say(self, text: str) -> Iterator[bytes]:
        if "text" not in self._open:
            self._open["text"] = len(self._items), []
            yield self._add("msg", type="message", role="assistant", content=[])
            yield self._about(len(self._items) - 1, "content_part.added", content_index=0, part=_text(""))
        index, deltas = self._open["text"]
        if text:
            deltas.append(text)
            yield self._about(index, "output_text.delta", content_index=0, delta=text, logprobs=[])

    def _end_message(self, phase: str, status: str = "completed") -> Iterator[bytes]:
        index, deltas = self._open.pop("text")
        part = _text("".join(deltas))
        yield self._about(index, "output_text.done", content_index=0, text=part["text"], logprobs=[])
        yield self._about(index, "content_part.done", content_index=0, part=part)
        yield self._done(index, content=[part], phase=phase, status=status)

    def _think(self, text: str) -> Iterator[bytes]:
        if "thought" not in self._open:
            self._open["thought"] = len(self._items), []
            yield self._add("rs", type="reasoning", summary=[])
            yield self._about(len(self._items) - 1, "reasoning_summary_part.added", summary_index=0, part=_summary(""))
        index, deltas = self._open["thought"]
        deltas.append(text)
        yield self._about(index, "reasoning_summary_text.delta", summary_index=0, delta=text)

    def _end_thought(self) -> Iterator[bytes]:
        if "thought" in self._open:
            index, deltas = self._open.pop("thought")
            part = _summary("".join(deltas))
            yield self._about(index, "reasoning_summary_text.done", summary_index=0, text=part["text"])
            yield self._about(index, "reasoning_summary_part.done", summary_index=0, part=part)
            yield self._done(index, summary=[part])

    def _add(self, prefix: str, **item: Any) -> bytes:
        index = len(self._items)
        self._items.append({"id": f"{prefix}_{self._key}_{index}", "status": "in_progress", **item})
        return self._event("output_item.added", output_index=index, item=self._items[index])

    def _done(self, index: int, **changes: Any) -> bytes:
        self._items[index] |= {"status": "completed"} | changes
        return self._event("output_item.done", output_index=index, item=self._items[index])

    def _about(self, index: int, kind: str, **fields: Any) -> bytes:
        return self._event(kind, item_id=self._items[index]["id"], output_index=index, **fields)

    def _event(self, kind: str, **fields: Any) -> bytes:
        return self._frame(f"response.{kind}", fields)

    def _frame(self, type: str, fields: Json) -> bytes:
        data, self._events = {"type": type, "sequence_number": self._events, **fields}, self._events + 1
        return b"event: %s\ndata: %s\n\n" % (type.encode(), to_json(data))


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def _usage(response: m.ModelResponse) -> Json | None:
    """`None` where the agent gave no figures: a 0 would be a claim."""
    usage = response.usage
    if not usage.total_tokens:
        return None
    cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": cached,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.details.get("reasoning_tokens", 0)},
        "total_tokens": usage.total_tokens,
    }
