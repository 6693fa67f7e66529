"""A model server on loopback that plays a script to any agent or SDK."""

from __future__ import annotations

import contextlib
import json
import secrets
import select
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import unquote, urlsplit

from ._dialects import Dialect, dialect_for
from ._request import ModelRequest, Part, Tokens
from ._script import Action, Choose, StreamedFail, failure
from ._scripted import Scripted
from ._side_requests import stock_answer
from ._steps import Break, Fail, Hold, MaxTokens, Pause, Stall, Step

if TYPE_CHECKING:
    from tackroom import Endpoint

_POLL = 0.02
#: Seconds in which the client takes in what was sent. Some drop what they find together with the break.
_BEFORE_A_BREAK = 0.2


class ModelServer(Scripted):
    """Plays `script` over the Anthropic, OpenAI and Gemini APIs. Use it as a `with` block, also in async code.

    The script is a list of steps, played in order whoever asks, or a function that is given each request with a new
    prompt and returns the steps for that turn. A function inside a list is called when its place is reached.
    """

    def __init__(self, script: Iterable[Step | Choose] | Choose = ()) -> None:
        self.api_key = f"sk-scripted-{secrets.token_hex(8)}"
        self.side_requests: list[ModelRequest] = []
        """The requests that agents made for themselves, such as for a title."""
        self._load(script)
        self._closing = threading.Event()
        self._errors: list[Exception] = []
        self._http: _Http | None = None

    def __enter__(self) -> Self:
        self._closing.clear()
        self._http = _Http(self)
        threading.Thread(target=self._http.serve_forever, args=(_POLL,), name="model-server", daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        assert self._http
        self._closing.set()
        self._http.close()
        # A script's own exception is the cause of whatever else went wrong.
        if self._errors:
            raise self._errors[0]

    @property
    def url(self) -> str:
        if self._http is None:
            raise RuntimeError("The model server has not started. Use it in a `with` block.")
        return f"http://127.0.0.1:{self._http.server_address[1]}"

    @property
    def endpoint(self) -> Endpoint:
        from tackroom import Endpoint

        return Endpoint(self.url, self.api_key)

    def _answer(self, request: ModelRequest) -> tuple[list[Action], Tokens]:
        with self._lock:
            if answer := stock_answer(request):
                self.side_requests.append(request)
                # Some agents add these calls to the turn's usage, which would then differ from agent to agent.
                return [answer], Tokens(0, 0, 0, 0)
            self.requests.append(request)
            try:
                actions = self._script.reply(request)
                return actions, Tokens(exhausted=isinstance(actions[-1], MaxTokens))
            except Exception as error:
                self._errors.append(error)
                return [Fail(400, f"The script raised {error!r}")], Tokens()

    @contextlib.contextmanager
    def _hold(self) -> Iterator[None]:
        with self._lock:
            self._held += 1
            self.holding.set()
        try:
            yield
        finally:
            with self._lock:
                self._held -= 1
                if not self._held:
                    self.holding.clear()


class _Http(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model: ModelServer) -> None:
        self.model = model
        self.connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", 0), _Handler)

    def close(self) -> None:
        self.shutdown()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that hangs up is ordinary here: that is how a turn is cancelled.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Http

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_HEAD(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_GET(self) -> None:
        if urlsplit(self.path).path.endswith("/models"):
            model = {"id": "scripted", "object": "model", "created": 0, "owned_by": "tackroom"}
            self._send(200, {"object": "list", "data": [model], "models": [], "has_more": False})
        else:
            self._send(404, {"error": {"message": f"The scripted model server has no {self.path}"}})

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        if path.endswith(("/count_tokens", "/input_tokens", ":countTokens")):
            return self._send(200, {"input_tokens": Tokens.input, "totalTokens": Tokens.input})
        dialect = dialect_for(path)
        if dialect is None:
            return self._send(404, {"error": {"message": f"The scripted model server has no {path}"}})
        try:
            body = json.loads(raw)
            conversation = dialect.parse(path, body)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            self.close_connection = True
            return self._send(400, dialect.error(400, f"Not a valid {dialect.NAME} request: {error!r}"))
        request = ModelRequest(dialect.NAME, path, dict(self.headers), body, conversation)
        actions, tokens = self.server.model._answer(request)
        if fail := failure(actions):
            list(self._perform(actions[:-1]))
            if isinstance(fail, StreamedFail) and conversation.stream:
                return self._stream([dialect.error_event(fail.body or {})])
            return self._fail(dialect, fail)
        if conversation.stream:
            return self._stream(dialect.stream(self._perform(actions), request.model, tokens))
        return self._send(200, dialect.whole(self._perform(actions), request.model, tokens))

    def _perform(self, actions: list[Action]) -> Iterator[Part]:
        """The reply's parts, each when its time has come."""
        model = self.server.model
        for action in actions:
            match action:
                case Pause(seconds):
                    deadline = time.monotonic() + seconds
                    while (left := deadline - time.monotonic()) > 0:
                        self._wait(min(left, _POLL))
                case Hold() | Stall():
                    with model._hold():
                        while isinstance(action, Stall) or not model._releases.acquire(blocking=False):
                            self._wait(_POLL)
                case Fail() | Break():
                    self._wait(_BEFORE_A_BREAK)
                    raise ConnectionAbortedError
                case MaxTokens():
                    pass
                case _:
                    yield action

    def _wait(self, seconds: float) -> None:
        # A client sends nothing while it waits for a reply, so a readable socket is one that was closed.
        if self.server.model._closing.wait(seconds) or select.select([self.connection], [], [], 0)[0]:
            raise ConnectionAbortedError

    def _fail(self, dialect: Dialect, fail: Fail) -> None:
        headers = {} if fail.retry_after is None else {"Retry-After": f"{fail.retry_after:.10g}"}
        self._send(fail.status, fail.body or dialect.error(fail.status, fail.message), {**headers, **fail.headers})

    def _send(self, status: int, body: Mapping[str, Any], headers: Mapping[str, str] | None = None) -> None:
        data = json.dumps(body).encode()
        self._start(status, {"Content-Type": "application/json", "Content-Length": str(len(data)), **(headers or {})})
        self.wfile.write(data)

    def _stream(self, events: Iterable[str]) -> None:
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            data = event.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _start(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
