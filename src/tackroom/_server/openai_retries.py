"""OpenAI's SDKs send a failed request again by themselves. An agent that has acted would then do it all twice."""

import asyncio
import contextlib
import hashlib
import logging
from collections import deque
from collections.abc import Iterator
from typing import Annotated

from fastapi import Header
from pydantic_ai import messages as m
from pydantic_ai.models import StreamedResponse

from .openai_request import ChatRequest
from .problems import Problem, problem_for

log = logging.getLogger("tackroom")

NO_RETRY = {"x-should-retry": "false"}
MOST_ABANDONED = 1024
RetryCount = Annotated[str, Header(alias="x-stainless-retry-count", include_in_schema=False)]


class RequestAttempt:
    """One try of a request. `abandoned` has those that acted and lost their client, so that no header reached it."""

    def __init__(self, request: ChatRequest, retry: bool, abandoned: deque[bytes], *, direct: bool) -> None:
        self._abandoned, self._direct = abandoned, direct
        self._key = hashlib.sha256(ascii(request.model_dump()).encode()).digest()
        # A tool's result continues a turn that began in an earlier request.
        self._acted = not direct and request.messages[-1].role == "tool"
        if self._key in abandoned:
            if retry:
                said = "An earlier try of this request was cut off after the agent had acted, so it is not run again."
                raise Problem(409, "already_acted", f"{said} Raise the client's timeout, or stream.", NO_RETRY)
            abandoned.remove(self._key)

    @contextlib.contextmanager
    def reading(self, stream: StreamedResponse) -> Iterator[None]:
        cancelled = False
        try:
            yield
        except asyncio.CancelledError:
            cancelled = True
            raise
        finally:
            calls = [part for part in stream.get().parts if isinstance(part, m.BaseToolCallPart)]
            self._acted |= not self._direct and any(call.tool_name != "handoff" for call in calls)
            if cancelled and self._acted:
                self._abandoned.append(self._key)

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._acted:
                raise
            if (problem := problem_for(error)) is None:
                log.exception("a request failed unexpectedly")
                problem = Problem(500, "internal", "The server failed.")
            problem.headers |= NO_RETRY
            raise problem from None
