"""Errors as HTTP responses. Every route answers in OpenAI's shape, so one client can read them all."""

import json
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from .. import _errors as errors
from .._events import to_json
from .._transcript import Failed
from ..board import BoardError
from ..history._store import Busy, NotSaved
from ..terminal._stops import CUT_SHORT

#: The Retry-After of a 429 whose end nobody has named.
RETRY_SECONDS = 30

# An agent's missing login is 503: a 401 would tell the client that its own token is wrong.
_STATUS: dict[type[errors.TackroomError], int] = {
    errors.InvalidInput: 400,
    errors.Unsupported: 400,
    errors.ContextOverflow: 400,
    errors.SessionNotFound: 404,
    errors.RateLimited: 429,
    errors.BudgetExceeded: 429,
    errors.NotInstalled: 503,
    errors.NotAuthenticated: 503,
    errors.AgentStalled: 504,
    errors.TurnTimeout: 504,
    Busy: 409,
    NotSaved: 507,
}
_BOARD_STATUS = {"not_found": 404, "invalid": 422, "limit": 413, "unavailable": 503, "version": 503}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str
    error: str | None
    agent: str | None
    partial: dict[str, Any] | None
    reset_at: datetime | None


class ErrorBody(BaseModel):
    error: ErrorDetail


class Problem(Exception):
    """What a request is refused with: an HTTP status, and the `failure` that its body describes."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.failure = status, Failed(code, message.encode(errors="replace").decode())
        self.headers = ({"Retry-After": str(RETRY_SECONDS)} if status == 429 else {}) | dict(headers or {})

    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
        kind = kinds.get(self.status, "invalid_request_error" if self.status < 500 else "api_error")
        return {"error": json.loads(to_json(self.failure)) | {"type": kind, "param": None}}

    def response(self) -> Response:
        return Response(json.dumps(self.body()), self.status, self.headers, "application/json")


def cut_short(stop_reason: str) -> Problem:
    """For an API that could only call such a turn a success."""
    return Problem(403 if stop_reason == "denied" else 502, stop_reason, CUT_SHORT[stop_reason])


def problem_for(error: BaseException) -> Problem | None:
    """`None` for a fault of our own."""
    match error:
        case Problem():
            return error
        case errors.TackroomError():
            failure = Failed.of(error)
            problem = Problem(_STATUS.get(type(error), 502), failure.code, failure.message)
            problem.failure = failure
            if isinstance(error, errors.RateLimited) and error.reset_at:
                problem.headers["Retry-After"] = str(
                    max(1, math.ceil((error.reset_at - datetime.now(UTC)).total_seconds()))
                )
            return problem
        case BoardError():
            return Problem(_BOARD_STATUS.get(error.rule, 409), error.rule, f"{error.reason}.")
        case RequestValidationError():
            faults = (
                f"{'.'.join(map(str, fault['loc'][1:] or fault['loc']))}: {fault['msg']}"
                for fault in error.errors()[:5]
            )
            return Problem(422, "invalid_input", "; ".join(faults))
        case HTTPException():
            code = {404: "not_found", 413: "too_large"}.get(error.status_code, "invalid_input")
            return Problem(error.status_code, code, str(error.detail), error.headers)
    return None
