"""One response of a relay, as Pydantic AI streams it."""

from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from pydantic_ai import messages as m
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.usage import RequestUsage

from .._events import Retry, TextDelta, ThinkingDelta, Usage
from ._failures import as_model_errors
from ._relay import SYSTEM, Piece, TurnRelay

_FINISHES: dict[str, m.FinishReason] = {
    "max_tokens": "length",
    "max_turns": "length",
    "refusal": "content_filter",
    "denied": "error",
}


class AgentResponse(StreamedResponse):
    """It is `complete` once it has been read to its end."""

    def __init__(self, parameters: ModelRequestParameters, relay: TurnRelay, name: str, ignored: Sequence[str]) -> None:
        super().__init__(parameters)
        self._relay, self._name, self._ignored = relay, name, ignored
        self.session = relay.session
        self._pieces = relay.respond()
        self._first: Piece | None = None
        self._began = datetime.now(UTC)
        #: The deltas of each text part, by the id that it has in the parts manager.
        self._texts: list[list[str]] = []
        self.complete = False

    async def wait_for_start(self) -> None:
        """A failure that comes before any content must be raised on entry, where another model can take over."""
        self._first = await anext(self._pieces, None)
        self._update_details()

    async def close_stream(self) -> None:
        await self._relay.close()

    async def _get_event_iterator(self) -> AsyncIterator[m.ModelResponseStreamEvent]:
        parts, piece, called, in_text = self._parts_manager, self._first, False, False
        with as_model_errors(self._name):
            while piece is not None:
                if isinstance(piece, TextDelta):
                    if not in_text:
                        self._texts.append([])
                    self._texts[-1].append(piece.text)
                    events = parts.handle_text_delta(vendor_part_id=len(self._texts) - 1, content=piece.text)
                elif isinstance(piece, Retry):
                    events = self._take_back(len(piece.discarded))
                elif isinstance(piece, ThinkingDelta):
                    events = parts.handle_thinking_delta(vendor_part_id=None, content=piece.text)
                else:
                    called = called or isinstance(piece, m.ToolCallPart)
                    events = iter([parts.handle_part(vendor_part_id=None, part=piece)])
                for event in events:
                    yield event
                in_text = isinstance(piece, TextDelta) or (in_text and isinstance(piece, Retry))
                piece = await anext(self._pieces, None)
        self._update_details()
        relay = self._relay
        self._usage = _since(relay.reported, relay.used)
        relay.reported = relay.used
        if result := relay.result:
            self._usage_received = result.usage.input_tokens is not None
        self.finish_reason = "tool_call" if called else _FINISHES.get(result.stop_reason if result else "", "stop")
        self.complete = True

    def _take_back(self, length: int) -> Iterator[m.ModelResponseStreamEvent]:
        """Cut the end off the text. In Pydantic AI, a part that starts again replaces the one with its index."""
        changed = []
        for id in reversed(range(len(self._texts))):
            if length > 0:
                text = "".join(self._texts[id])
                self._texts[id], length = [text[:-length]], length - len(text)
                changed.append(id)
        for id in reversed(changed):
            yield self._parts_manager.handle_part(vendor_part_id=id, part=m.TextPart(self._texts[id][0]))

    def _update_details(self) -> None:
        result = self._relay.result
        details = {
            "session_id": self._relay.session.id,
            "ignored_settings": list(self._ignored) or None,
            "agent": result and result.agent,
            "model": result and result.model,
            "stop_reason": result and result.stop_reason,
            "changed_files": result and result.changed_files,
        }
        self.provider_details = {key: value for key, value in details.items() if value is not None}

    @property
    def model_name(self) -> str:
        return self._name

    @property
    def provider_name(self) -> str:
        return SYSTEM

    @property
    def provider_url(self) -> None:
        return None

    @property
    def timestamp(self) -> datetime:
        return self._began


def _since(before: Usage, now: Usage) -> RequestUsage:
    """An agent counts for its whole turn, and Pydantic AI adds up the responses."""

    def more(figure: str) -> int:
        return max(0, (getattr(now, figure) or 0) - (getattr(before, figure) or 0))

    return RequestUsage(
        input_tokens=more("input_tokens"),
        cache_read_tokens=more("cached_tokens"),
        cache_write_tokens=more("cache_write_tokens"),
        output_tokens=more("output_tokens"),
        cost=None if now.cost_usd is None else Decimal(str(now.cost_usd)) - Decimal(str(before.cost_usd or 0)),
    )
