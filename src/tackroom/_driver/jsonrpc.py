"""JSON-RPC over a driver's pipes."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, TypeVar, overload

import msgspec
from msgspec import UNSET, Struct

from .._errors import ProtocolError, TackroomError
from .._events import Unknown
from .driver import Drift, Driver, Json, Setup

T = TypeVar("T")

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602


class RpcError(Exception):
    """An error response. Raise it from `on_request` to send one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data


class _Message(Struct):
    id: Any = None
    method: str | None = None
    params: Any = None
    result: Any = UNSET
    error: Any = UNSET


class _Error(Struct):
    code: int
    message: str
    data: Any = None


class JsonRpcDriver(Driver):
    """A driver whose agent speaks JSON-RPC, one message a line."""

    #: The members that every message of ours carries.
    envelope: ClassVar[Json] = {"jsonrpc": "2.0"}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._requests = 0
        self._waiting: dict[str, tuple[str, Callable[[Any], object], Callable[[TackroomError], object]]] = {}

    def on_notification(self, method: str, params: Json) -> None:
        self.turn.emit(Unknown({"method": method, "params": params}))

    def on_request(self, method: str, params: Json) -> Any:
        """The result, or an awaitable of it. Requests that wait do not hold up the stream."""
        raise RpcError(METHOD_NOT_FOUND, "Method not found")

    def explain(self, method: str, error: RpcError) -> TackroomError:
        """The typed error for the agent's refusal of one of our requests."""
        return ProtocolError(f"{self.setup.name} refused {method}: {error.message} ({error.code}).")

    def request_id(self, number: int) -> int | str:
        return number

    def call(
        self, method: str, params: Json, on_result: Callable[[Any], object], on_error: Callable[[TackroomError], object]
    ) -> None:
        """Send a request whose response is handled in the order of the stream."""
        self._requests += 1
        id = self.request_id(self._requests)
        self._waiting[str(id)] = (method, on_result, on_error)
        self.send({**self.envelope, "id": id, "method": method, "params": params})

    @overload
    async def request(self, method: str, params: Json) -> Any: ...
    @overload
    async def request(self, method: str, params: Json, type: type[T]) -> T: ...
    async def request(self, method: str, params: Json, type: Any = Any) -> Any:
        """Send a request, and decode its result as `type`."""
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.call(
            method,
            params,
            lambda result: reply.done() or reply.set_result(result),  # type: ignore[func-returns-value]
            lambda error: reply.done() or reply.set_exception(error),  # type: ignore[func-returns-value]
        )
        return msgspec.convert(await reply, type)

    def notify(self, method: str, params: Json) -> None:
        self.send({**self.envelope, "method": method, "params": params})

    def handle(self, message: Json) -> None:
        read = msgspec.convert(message, _Message)
        if read.method is None:
            self._settle(read)
        elif read.id is None:
            self.on_notification(read.method, msgspec.convert(read.params or {}, Json))
        else:
            try:
                result = self.on_request(read.method, msgspec.convert(read.params or {}, Json))
            except RpcError as error:
                self._refuse(read.id, error)
            except Drift:
                self._refuse(read.id, RpcError(INVALID_PARAMS, "Invalid params"))
                raise
            else:
                if inspect.isawaitable(result):
                    self.background(self._answer(read.id, result))
                else:
                    self.send({**self.envelope, "id": read.id, "result": result})

    def _settle(self, response: _Message) -> None:
        if (response.result is UNSET and response.error is UNSET) or str(response.id) not in self._waiting:
            raise Drift("neither a request nor the response to one")
        method, on_result, on_error = self._waiting.pop(str(response.id))
        try:
            if response.error in (None, UNSET):
                on_result(None if response.result is UNSET else response.result)
            else:
                error = msgspec.convert(response.error, _Error)
                on_error(self.explain(method, RpcError(error.code, error.message, error.data)))
        except Drift as cause:
            on_error(self.unreadable(cause))  # No other response will come, so whoever waits must hear of it.

    async def _answer(self, id: object, result: Awaitable[Any]) -> None:
        try:
            self.send({**self.envelope, "id": id, "result": await result})
        except RpcError as error:
            self._refuse(id, error)

    def _refuse(self, id: object, error: RpcError) -> None:
        self.send({**self.envelope, "id": id, "error": {"code": error.code, "message": error.message}})
