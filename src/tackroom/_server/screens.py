"""What every screen of the web page is made with: the templates, the frame around them, and paging."""

from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

import jinja2
import msgspec
from fastapi import Depends, Request
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from .._agents.quota import in_words
from .._events import to_json
from . import assets, markup
from .attention import attention
from .diffs import layout
from .parts import Parts
from .state import ServerState

templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


class Screen:
    """One request for a screen, or for an update to it."""

    def __init__(self, request: Request) -> None:
        self.state: ServerState = request.app.state.tackroom
        self.parts = Parts(self.state.views.take(request.headers.get("tackroom-view", "")))
        self._query = dict(request.query_params)

    def number(self, name: str, default: int) -> int:
        """A number in the address, such as how many rows of a list are shown."""
        given = self._query.get(name, "")
        return int(given) if given.isdecimal() and len(given) < 10 else default

    def text(self, name: str) -> str:
        """Words in the address, such as a search."""
        return " ".join(self._query.get(name, "").replace("\0", " ").split()[:100])[:200]

    def address(self, **changes: object) -> str:
        """This screen's address, with other values in its query."""
        return "?" + urlencode({name: value for name, value in (self._query | changes).items() if value != ""})

    def render(self, name: str, status: int = 200, **context: Any) -> Response:
        """This reads the board, so it runs on a thread."""
        state = self.state
        context |= {"settings": state.settings, "attention": attention(state)}
        token = _screen.set(self)
        try:
            page = templates.get_template(f"{name}.html").render(context)
        finally:
            _screen.reset(token)
        page = self.parts.fill(page).replace("<body>", f'<body data-view="{state.views.keep(self.parts.digests)}">', 1)
        return HTMLResponse(page.encode(errors="replace"), status)


async def _asked_for(request: Request) -> Screen:
    return Screen(request)


Page = Annotated[Screen, Depends(_asked_for)]

#: Macros that a template imports see no context, and find the request here.
_screen: ContextVar[Screen] = ContextVar("screen")


def _part(key: str, version: object = None, *, caller: Any) -> Markup:
    return _screen.get().parts.part(key, version, caller=caller)


templates.globals |= {
    "static": assets.ADDRESS,
    "part": _part,
    "address": lambda **changes: _screen.get().address(**changes),
}
templates.filters |= {
    "markdown": markup.markdown,
    "diff_layout": layout,
    "clock": in_words,
    "json": to_json,
    "ago": markup.ago,
    "kind": lambda block: type(block).__name__,
    "words": lambda name: name.replace("_", " ").capitalize().replace("Todo", "To do"),
    "pretty": lambda value: msgspec.json.format(to_json(value)).decode(),
}
