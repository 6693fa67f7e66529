"""OpenTelemetry spans, by the GenAI conventions. A program that has set no tracer provider gets none.

To set one, a program has imported OpenTelemetry. So we never have to import it to find out.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self, TypeAlias

if TYPE_CHECKING:
    from opentelemetry import trace

Attributes: TypeAlias = Mapping[str, str | int | float | list[str] | None]

#: The variable with which OpenTelemetry's own instrumentations are asked for content.
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
#: The most characters of one prompt, answer or output. A collector drops a whole batch that is too large.
LONGEST_CONTENT = 32_000

#: The spans of the running turn's tool calls, by their ids.
tool_calls: ContextVar[Mapping[str, "Span"]] = ContextVar("tool_calls")


def is_on() -> bool:
    api = sys.modules.get("opentelemetry.trace")
    if api is None or not hasattr(api, "get_tracer_provider"):  # Another thread may be importing it for mcp.
        return False
    return not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider | api.NoOpTracerProvider)


def wants_content() -> bool:
    return os.environ.get(CAPTURE, "").strip().lower() in ("true", "span_only", "span_and_event")


class Span:
    """A child of `parent`, or else of the current span. `since` is its start, as `time.time_ns` gives it.

    In a `with` block it is the current span, and ends with the block.
    """

    def __init__(
        self,
        name: str,
        attributes: Attributes,
        *,
        parent: "Span | None" = None,
        since: int | None = None,
        is_client: bool = False,
    ) -> None:
        self._span: trace.Span | None = None
        self._stack = contextlib.ExitStack()
        if is_on():
            from opentelemetry import trace as api

            self._span = api.get_tracer("tackroom").start_span(
                name,
                api.set_span_in_context(parent._span) if parent and parent._span else None,
                api.SpanKind.CLIENT if is_client else api.SpanKind.INTERNAL,
                {key: value for key, value in attributes.items() if value is not None},
                start_time=since,
            )

    @property
    def takes_content(self) -> bool:
        return bool(self._span and self._span.is_recording() and wants_content())

    def set(self, attributes: Attributes) -> None:
        if self._span and self._span.is_recording():
            self._span.set_attributes({key: value for key, value in attributes.items() if value is not None})

    def fail(self, kind: str, message: str | None = None) -> None:
        """The message counts as content, since it may quote a model, a command or an agent's stderr."""
        if self._span and self._span.is_recording():
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", kind)
            self._span.set_status(StatusCode.ERROR, message if self.takes_content else None)

    def end(self, error: BaseException | None = None) -> None:
        """A cancel is no failure. Only the first call counts."""
        if isinstance(error, Exception):
            self.fail(type(error).__name__, str(error))
        if self._span and self._span.is_recording():
            self._span.end()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        if self._span is None:
            yield
            return
        from opentelemetry.trace import use_span

        with use_span(self._span, record_exception=False, set_status_on_exception=False):
            yield

    def __enter__(self) -> Self:
        self._stack.enter_context(self.current())
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._stack.close()
        self.end(error)


def workflow(name: str, attributes: Attributes | None = None) -> Span:
    """The span of work that takes several agents or turns."""
    conventional = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": name}
    return Span(f"invoke_workflow {name}", {**conventional, **(attributes or {})})


def in_tool_call(id: str) -> contextlib.AbstractContextManager[None]:
    """Makes that call's span the current one, for the function that carries it out."""
    span = tool_calls.get({}).get(id)
    return span.current() if span else contextlib.nullcontext()
