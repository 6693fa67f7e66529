"""Markdown that is drawn in pieces reads the same as when it is drawn whole."""

import io

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rich.console import Console

from tackroom.terminal._markdown import MOST_CHARACTERS, Blocks, draw

CONSOLE = Console(file=io.StringIO(), width=60, force_terminal=True)
BLOCKS = [
    "Some **bold** words\nand a second line",
    "Title\n===",
    "## Heading",
    "1. one\n\n2. two\n   - inner",
    "> quoted\nlazily",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "```python\nx = 1\n\n\n# not a heading\n```",
    "~~~\n" + "".join(f"row {n}\n\n" if n % 7 else f"row {n}\n" for n in range(40)) + "end\n~~~",
    "\n".join(f"- item {n}" for n in range(50)),
    "---",
]


def pieces(text, size):
    blocks = Blocks()
    for start in range(0, len(text), size):
        blocks.rest += text[start : start + size]
        yield from blocks.take()
        assert len(blocks.rest) <= MOST_CHARACTERS
    yield blocks.rest, blocks.continues


def plain(text):
    return [line.plain for line in draw(CONSOLE, text)]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=4, unique=True), st.integers(3, 200))
@example(["---", "1. one\n\n2. two\n   - inner"], 3)
@example(["---", "| a | b |\n|---|---|\n| 1 | 2 |", "---", "> quoted\nlazily"], 3)
def test_pieces_look_like_the_whole(blocks, size):
    text, lines = "\n\n".join(blocks), []
    for piece, continued in pieces(text, size):
        lines += ([""] if lines and not continued else []) + plain(piece)
    assert lines == plain(text)


@pytest.mark.parametrize(
    "text",
    ["word " * 9000, "```\n" + "word\n\n" * 9000, "| a |\n|---|\n" + "| word |\n" * 9000, "> word\n" * 9000],
    ids=["paragraph", "fence", "table", "quote"],
)
def test_one_endless_block_is_split_and_loses_nothing(text):
    assert sum(piece.count("word") for piece, _ in pieces(text, 5000)) == 9000
