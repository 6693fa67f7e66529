"""Code as HTML, with a class for each kind of token. `static/diff.css` colours them."""

import re
from functools import lru_cache

from markupsafe import Markup, escape
from pygments import lexers, token
from pygments.lexer import Lexer
from pygments.util import ClassNotFound

#: Some of Pygments's patterns take quadratic time on a long line, such as one of minified code.
LONGEST_LINE = 1_000

#: The first that a token belongs to decides.
_CLASSES = (
    (token.Comment, "t-comment"),
    (token.String, "t-string"),
    (token.Number, "t-number"),
    (token.Keyword.Constant, "t-number"),
    (token.Keyword, "t-keyword"),
    (token.Operator.Word, "t-keyword"),
    (token.Name.Tag, "t-keyword"),
    (token.Name.Function, "t-name"),
    (token.Name.Class, "t-name"),
    (token.Name.Builtin, "t-name"),
    (token.Name.Decorator, "t-name"),
    (token.Name.Attribute, "t-name"),
    (token.Generic.Heading, "t-name"),
    (token.Generic.Subheading, "t-name"),
    (token.Generic.Inserted, "t-string"),
    (token.Generic.Deleted, "t-keyword"),
)
#: Controls, and the marks that hide or reorder text: whoever approves code must see them.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")


@lru_cache(maxsize=256)
def lexer_for_file(name: str) -> Lexer | None:
    try:
        return lexers.get_lexer_for_filename(name)
    except ClassNotFound:
        return None


@lru_cache(maxsize=256)
def lexer_for_language(name: str) -> Lexer | None:
    try:
        return lexers.get_lexer_by_name(name)
    except ClassNotFound:
        return None


def highlighted(lines: list[str], lexer: Lexer | None) -> list[Markup]:
    """Each line by itself, though a string or a comment may span several."""
    code = "".join(f"{line}\n" for line in lines)
    fits = all(len(line) <= LONGEST_LINE for line in lines)
    tokens = [(kind, text) for _, kind, text in lexer.get_tokens_unprocessed(code)] if lexer and fits else []
    if "".join(text for _, text in tokens) != code:  # a few lexers drop or add text
        return [Markup(_visible(line)) for line in lines]
    pieces: list[list[str]] = [[]]
    for kind, text in tokens:
        name = _class_of(kind)
        for place, part in enumerate(text.split("\n")):
            if place:
                pieces.append([])
            if part:
                pieces[-1].append(f'<span class="{name}">{_visible(part)}</span>' if name else _visible(part))
    return [Markup("".join(line)) for line in pieces[:-1]]


@lru_cache(maxsize=256)
def _class_of(kind: tuple[str, ...]) -> str | None:
    return next((name for family, name in _CLASSES if kind[: len(family)] == family), None)


def _visible(text: str) -> str:
    return _UNSEEN.sub(lambda found: f'<span class="t-unseen">U+{ord(found[0]):04X}</span>', str(escape(text)))
