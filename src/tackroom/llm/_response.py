"""One response of a relay, as Pydantic AI streams it."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from pydantic_ai import messages as m
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.usage import RequestUsage

from .._events import TextDelta, ThinkingDelta, Usage
from ._failures import as_model_errors
from ._relay import SYSTEM, Piece, Relay

_FINISHES: dict[str, m.FinishReason] = {"max_tokens": "length", "max_turns": "length", "refusal": "content_filter"}


class AgentResponse(StreamedResponse):
    def __init__(self, parameters: ModelRequestParameters, relay: Relay, name: str, ignored: Sequence[str]) -> None:
        super().__init__(parameters)
        self._relay, self._name, self._ignored = relay, name, ignored
        self._pieces = relay.respond()
        self._first: Piece | None = None
        self._began = datetime.now(UTC)
        self.complete = False

    async def wait_for_start(self) -> None:
        """A failure that comes before any content must be raised on entry, where another model can take over."""
        self._first = await anext(self._pieces, None)
        self._take_stock()

    async def close_stream(self) -> None:
        await self._relay.close()

    async def _get_event_iterator(self) -> AsyncIterator[m.ModelResponseStreamEvent]:
        parts, piece, called = self._parts_manager, self._first, False
        with as_model_errors(self._name):
            while piece is not None:
                if isinstance(piece, TextDelta):
                    for event in parts.handle_text_delta(vendor_part_id=None, content=piece.text):
                        yield event
                elif isinstance(piece, ThinkingDelta):
                    for event in parts.handle_thinking_delta(vendor_part_id=None, content=piece.text):
                        yield event
                else:
                    called = called or isinstance(piece, m.ToolCallPart)
                    yield parts.handle_part(vendor_part_id=None, part=piece)
                piece = await anext(self._pieces, None)
        self._take_stock()
        relay = self._relay
        self._usage = _since(relay.reported, relay.used)
        relay.reported = relay.used
        if result := relay.result:
            self._usage_received = result.usage.input_tokens is not None
        self.finish_reason = "tool_call" if called else _FINISHES.get(result.stop_reason if result else "", "stop")
        self.complete = True

    def _take_stock(self) -> None:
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
