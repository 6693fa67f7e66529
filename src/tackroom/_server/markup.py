"""Agents' and users' text as HTML. Nothing in it becomes a tag, a script or a request."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from markdown_it import MarkdownIt
from markupsafe import Markup
from msgspec.structs import replace

from .._events import PermissionRequest, ToolCall, ToolResult
from .._transcript import Entry
from ..board import Attempt, Request
from .highlighting import highlighted, lexer_for_language

#: Longer code has no colours, which would be worked out anew for each piece of it that arrives.
MOST_COLOURED = 20_000

# Without the image rule, `![alt](url)` is a link: a remote image would tell its server what the agent had read.
_markdown = MarkdownIt("commonmark", {"html": False, "breaks": True})
_markdown.enable(["table", "strikethrough"]).disable("image")


def _link(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> Any:
    """Agents link to files by their paths, which lead nowhere in a browser."""
    attributes = tokens[index].attrs
    if attributes["href"].lower().startswith(("http://", "https://", "mailto:")):
        attributes |= {"rel": "noopener noreferrer nofollow", "target": "_blank"}
    else:
        attributes["title"] = _markdown.normalizeLinkText(attributes.pop("href"))
    return renderer.renderToken(tokens, index, options, env)


def _cell(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> Any:
    """The content security policy forbids inline styles, so alignment becomes a class."""
    if style := tokens[index].attrs.pop("style", None):
        tokens[index].attrs["class"] = style.removeprefix("text-align:")
    return renderer.renderToken(tokens, index, options, env)


def _code(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
    text, language = tokens[index].content.removesuffix("\n"), [*tokens[index].info.lower().split(), ""][0]
    lexer = lexer_for_language(language) if language and len(text) <= MOST_COLOURED else None
    code = "\n".join(highlighted(text.split("\n"), lexer))
    copy = '<button type="button" data-copy data-harmless>Copy</button>'
    return f'<div class="code">{copy}<pre tabindex="0"><code>{code}</code></pre></div>\n'


_markdown.add_render_rule("fence", _code)
_markdown.add_render_rule("code_block", _code)
_markdown.add_render_rule("table_open", lambda *_: '<table tabindex="0">\n')
_markdown.add_render_rule("link_open", _link)
_markdown.add_render_rule("th_open", _cell)
_markdown.add_render_rule("td_open", _cell)


def markdown(text: str) -> Markup:
    """A plan, a verdict or another answer that is one JSON object is code, whose strings must not be read as markup."""
    if text.lstrip().startswith("{"):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            text = f"```json\n{msgspec.json.format(text)}\n```"
    return Markup(_markdown.render(text))


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{int(seconds // length)} {unit} ago"
    return "just now"


def relative(entries: Iterable[Entry], cwd: str | None) -> Iterator[Entry]:
    """Shortens the paths in titles and in a diff's headers. A command, and what an edit writes, stay as they are."""
    folder = f"{(cwd or '').rstrip('/')}/"
    for entry in entries:
        item = entry.item
        if cwd and isinstance(item, ToolCall | PermissionRequest):
            title = item.title if item.kind == "shell" else item.title.replace(f" {folder}", " ")
            item = replace(item, title=title, paths=[path.removeprefix(folder) for path in item.paths])
        if cwd and isinstance(item, ToolResult | PermissionRequest) and item.diff:
            item = replace(item, diff=_relative_diff(item.diff, folder))
        yield entry if item is entry.item else replace(entry, item=item)


def relative_requests(requests: Iterable[Request], attempts: Iterable[Attempt]) -> Iterator[Request]:
    """Likewise for what a team's members ask, each from its task's worktree."""
    folders = {attempt.task_id: f"{attempt.worktree}/" for attempt in attempts if attempt.worktree}
    for request in requests:
        if request.kind == "permission" and request.task_id and (folder := folders.get(request.task_id)):
            paths = [path.removeprefix(folder) for path in request.detail.get("paths", ())]
            diff = _relative_diff(request.detail.get("diff") or "", folder)
            yield replace(request, detail=request.detail | {"paths": paths, "diff": diff})
        else:
            yield request


def _relative_diff(diff: str, folder: str) -> str:
    return re.sub(rf"(?m)^(--- |\+\+\+ ){re.escape(folder)}", r"\1", diff)
