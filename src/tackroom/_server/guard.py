"""What every request passes first: the Host and Origin checks, the token, and the limit on its size."""

import hashlib
import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .problems import Problem
from .settings import MAX_BODY

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
# Any port, since a tunnel may change it. Another name could be a stranger's that resolves to loopback.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::(\d+))?", re.IGNORECASE)
_TOO_LARGE = f"The request is over the limit of {MAX_BODY // 2**20} MiB."


class Guard:
    """Middleware that refuses a request unless it is for this host, from our own origin, and has the token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token
        self._cookie = hmac.new(token.encode(), b"cookie", hashlib.sha256).hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MAX_BODY:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        return await (self._instead(HTTPConnection(scope)) or self._app)(scope, counting, with_headers)

    def _instead(self, request: HTTPConnection) -> Response | None:
        """The response that the request gets in place of the one it asked for."""
        host = request.headers.get("host", "")
        if not (address := _LOOPBACK.fullmatch(host)):
            return Problem(403, "forbidden", "This server answers only to 127.0.0.1 and localhost.").response()
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return Problem(403, "forbidden", "Pages from another origin may not call this server.").response()

        cookie = f"tackroom_{address[1] or 80}"  # Browsers share cookies between the ports of one host.
        if request.scope["path"] == "/" and _same(request.query_params.get("token"), self._token):
            welcome = RedirectResponse("/", 303)
            welcome.set_cookie(cookie, self._cookie, httponly=True, samesite="strict")
            return welcome
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if not (scheme.lower() == "bearer" and _same(bearer, self._token)):
            if not _same(request.cookies.get(cookie), self._cookie):
                if "text/html" in request.headers.get("accept", ""):
                    return PlainTextResponse("Open the link that `tackroom serve` printed.", 401)
                message = "Send the server's token as `Authorization: Bearer TOKEN`."
                return Problem(401, "invalid_api_key", message, {"WWW-Authenticate": "Bearer"}).response()
            if request.scope["method"] not in ("GET", "HEAD") and "origin" not in request.headers:
                return Problem(
                    403, "forbidden", "A write with the cookie must come from this server's page."
                ).response()

        if int(request.headers.get("content-length") or 0) > MAX_BODY:
            return Problem(413, "too_large", _TOO_LARGE, {"Connection": "close"}).response()
        return None


def _same(given: str | None, secret: str) -> bool:
    return given is not None and hmac.compare_digest(given.encode(errors="replace"), secret.encode())
