"""Markdown that arrives in pieces. Each finished block is drawn once, so a long answer costs no more per line."""

from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from ._text import printable

#: An unfinished block is split where it can be past this many lines, and anywhere past this many characters.
MOST_LINES, MOST_CHARACTERS = 40, 16_000

# Without `html`, rich would drop `<T>` and anything else that looks like a tag.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
# The terminal's own palette and background, so that light and dark themes both work.
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none", "markdown.h1": "bold underline"})


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n")
        yield Padding(Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True), (0, 0, 0, 2))


class _Rule(markdown.HorizontalRule):
    new_line = True  # With a blank line of its own instead, as rich has it, two would come before a list.

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text("─" * min(options.max_width, 40), "dim")


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"  # A narrow screen must not cut the answer.
            yield table


class _Item(markdown.ListItem):
    def render_number(self, console: Console, options: ConsoleOptions, number: int, last_number: int) -> RenderResult:
        width = len(str(last_number)) + 2
        lines = console.render_lines(self.elements, options.update(width=options.max_width - width), style=self.style)
        for index, line in enumerate(lines):
            yield Segment(("" if index else f"{number}. ").rjust(width), console.get_style("markdown.item.number"))
            yield from (*line, Segment.line())


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "hr": _Rule,
        "table_open": _Table,
        "list_item_open": _Item,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)  # A link shows its address, and cannot hide it.
        self.parsed = _PARSER.parse(text)
        for child in (child for token in self.parsed for child in token.children or ()):
            if child.type == "softbreak":  # Agents write lines, and mean them.
                child.type = "hardbreak"


def draw(console: Console, text: str) -> list[Text]:
    """The lines that show this Markdown, without padding around them."""
    with console.use_theme(_THEME):
        drawn = console.render_lines(_Markdown(printable(text)), pad=False)
    # A character reference can spell a control, so the drawn text is cleaned again.
    lines = [Text.assemble(*((printable(part.text), part.style or "") for part in line)) for line in drawn]
    for line in lines:
        line.rstrip()
    while lines and not lines[0]:
        del lines[0]
    while lines and not lines[-1]:
        del lines[-1]
    return lines


class Blocks:
    """Cuts growing Markdown into the pieces that can no longer change, and the `rest`."""

    def __init__(self) -> None:
        self.rest = ""
        #: Whether the rest is the remainder of a block that was split, and so takes no blank line before it.
        self.continues = False

    def take(self) -> Iterator[tuple[str, bool]]:
        """Each finished piece, with whether it continues the one before."""
        while cut := _cut(self.rest):
            end, reopening, splits = cut
            piece, self.rest = self.rest[:end], reopening + self.rest[end:]
            continued, self.continues = self.continues, splits
            yield piece, continued


def _cut(text: str) -> tuple[int, str, bool] | None:
    """Where to cut, what reopens the block after the cut, and whether the cut is inside a block."""
    # An incomplete line may yet become anything, so it decides nothing.
    lines = [line + "\n" for line in text[:MOST_CHARACTERS].split("\n")[:-1]]
    tokens = [token for token in _PARSER.parse("".join(lines).replace("\r", " ")) if token.map]
    blocks = [token for token in tokens if token.level == 0]

    def before(line: int) -> int:
        return sum(map(len, lines[:line]))

    if len(blocks) > 1 and blocks[-1].map:
        return before(blocks[-1].map[0]), "", False
    too_long = len(text) > MOST_CHARACTERS
    if blocks and blocks[0].map and (too_long or len(lines) > MOST_LINES):
        block, (first, last) = blocks[0], blocks[0].map
        items = [token.map[0] for token in tokens if token.type == "list_item_open" and token.level == 1 and token.map]
        if len(items) > 1:
            return before(items[-1]), "", True
        if block.type == "fence":
            # Not at a blank line, which would be lost, nor at the last, which may close the fence.
            places = (n for n in range(last - 2, first + 1, -1) if lines[n].strip() and lines[n - 1].strip())
            if place := next(places, None):
                return before(place), lines[first], True
        if block.type == "table_open" and too_long and last - first > 3:
            return before(last - 1), lines[first] + lines[first + 1], False
    if too_long:
        head = text[:MOST_CHARACTERS]
        return (head.rfind("\n") + 1) or (head.rfind(" ") + 1) or MOST_CHARACTERS, "", True
    return None
