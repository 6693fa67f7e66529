"""How a request and a question look."""

import json
from collections.abc import Mapping
from pathlib import Path

from rich.console import Group
from rich.padding import Padding
from rich.text import Text

from .._events import PermissionRequest, Question
from . import _lines
from ._text import one_line, printable, spelled_out

_ASKS = {
    "shell": "Allow this command?",
    "edit": "Allow this edit to {}?",
    "read": "Allow reading {}?",
    "fetch": "Allow fetching {}?",
}
_KEYS = "bold cyan"


def description(request: PermissionRequest, cwd: Path) -> Group:
    """All that would be approved, with nothing cut or hidden."""
    subject = spelled_out(_lines.subject(request, cwd))
    ask = _ASKS.get(request.kind, "Allow {}?").format(subject.replace("\n", "\\n"))
    head = Text.assemble(("? ", "bold yellow"), (ask, "bold"), overflow="fold")
    if request.diff and request.kind != "shell":
        return Group(head, *_lines.diff(request.diff, cwd, most=None))
    if request.kind == "shell":
        return Group(head, Padding(Text(subject, "cyan", overflow="fold"), (0, 0, 0, 4), expand=False))
    if request.input and request.kind != "read":
        detail = spelled_out(json.dumps(request.input, indent=2, ensure_ascii=False, default=str))
        return Group(head, Padding(Text(detail, "dim", overflow="fold"), (0, 0, 0, 2), expand=False))
    return Group(head)


def choices(scope: str) -> Text:
    keys = ("[y]", _KEYS), " yes  ", ("[n]", _KEYS), " no  ", ("[a]", _KEYS), " always in this run "
    return prompt(*keys, (f"({one_line(scope)})", "dim"))


def question(asked: Question, options: Mapping[str, str]) -> Group:
    lines = [Text.assemble(("? ", "bold yellow"), (printable(asked.text), "bold"))]
    for number, option in options.items():
        about = f"  {asked.descriptions[option]}" if option in asked.descriptions else ""
        lines.append(Text.assemble((f"  {number} ", _KEYS), printable(option), (printable(about), "dim")))
    return Group(*lines)


def prompt(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble("  ", *parts, (" > ", _KEYS))
