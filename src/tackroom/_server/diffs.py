"""A unified diff, laid out for `templates/diff.html`: its files, and each line with its numbers and colours."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

from markupsafe import Markup
from msgspec import Struct
from pygments.lexer import Lexer
from unidiff.patch import Hunk, PatchedFile

from .._errors import InvalidInput
from ..llm._diff import parse, paths
from .highlighting import highlighted, lexer_for_file

#: Past this many lines, files start folded and have no colours. Past the second figure, they are only named.
MOST_OPEN, MOST_SHOWN = 3_000, 50_000

Kind = Literal["added", "removed", "same", "hunk", "note"]
_KINDS: dict[str, Kind] = {"+": "added", "-": "removed", " ": "same"}
_GIT_FILE = re.compile(r"^(?=diff --git )", re.MULTILINE)
_NOWHERE = "/dev/null"


class Row(Struct, frozen=True):
    """`old` and `new` are its numbers in each version of the file."""

    kind: Kind
    code: Markup
    old: int | None = None
    new: int | None = None


class File(Struct, frozen=True):
    """`notes` say what no row does, such as that it is new or was renamed."""

    path: str
    notes: list[str]
    added: int
    removed: int
    rows: list[Row]
    is_open: bool


@lru_cache(maxsize=32)
def layout(diff: str) -> list[File]:
    """No change goes unseen: a part that does not parse, as where a long diff was cut, is shown as it is."""
    files: list[File] = []
    shown = 0
    for part in filter(str.strip, _GIT_FILE.split(diff)):
        patches: Sequence[PatchedFile | None] = _patches(part)
        for patch in patches or [None]:
            files.append(_as_it_is(part, shown) if patch is None else _file(patch, shown))
            shown += len(files[-1].rows)
    return files


def _patches(part: str) -> list[PatchedFile]:
    try:
        patches = list(parse(part))
    except InvalidInput:
        return []
    # unidiff passes over the lines that a hunk's header has not counted.
    headers = 2 * sum(map(bool, patches))
    changes = sum(patch.added + patch.removed for patch in patches)
    return patches if len(re.findall(r"^[-+]", part, re.MULTILINE)) == headers + changes else []


def _file(patch: PatchedFile, shown: int) -> File:
    old_path, path = paths(patch)
    size, modes = sum(map(len, patch)), (patch.source_mode, patch.target_mode)
    is_open, fits = shown + size <= MOST_OPEN, shown + size <= MOST_SHOWN
    notes = {
        "new": patch.source_file == _NOWHERE,
        "deleted": patch.target_file == _NOWHERE,
        f"renamed from {old_path}": old_path != path,
        f"mode {modes[1]}": modes[1] not in (None, modes[0]) and modes != (None, "100644"),
        "binary": patch.is_binary_file,
        "too long to show": not fits,
    }
    lexer = lexer_for_file(posixpath.basename(path)) if is_open else None
    rows = [row for hunk in patch for row in _rows(hunk, lexer)] if fits else []
    return File(path, [note for note, holds in notes.items() if holds], patch.added, patch.removed, rows, is_open)


def _rows(hunk: Hunk, lexer: Lexer | None) -> Iterator[Row]:
    place = f"@@ -{hunk.source_start},{hunk.source_length} +{hunk.target_start},{hunk.target_length} @@"
    yield Row("hunk", highlighted([f"{place} {hunk.section_header}".strip()], None)[0])
    texts = [line.value.removesuffix("\n") for line in hunk]
    # Where only some lines end in CR, that may be the very change.
    if all(text.endswith("\r") for text, line in zip(texts, hunk, strict=True) if line.line_type in _KINDS):
        texts = [text.removesuffix("\r") for text in texts]

    def version(sign: str) -> Iterator[Markup]:
        own = [text for text, line in zip(texts, hunk, strict=True) if line.line_type in (sign, " ")]
        return iter(highlighted(own, lexer))

    before, after = version("-"), version("+")
    for line in hunk:
        if kind := _KINDS.get(line.line_type):
            old = next(before) if kind != "added" else Markup()
            yield Row(kind, old if kind == "removed" else next(after), line.source_line_no, line.target_line_no)
        elif line.line_type == "\\":
            yield Row("note", Markup("No newline at the end of the file"))


def _as_it_is(part: str, shown: int) -> File:
    lines = part.removesuffix("\n").split("\n")
    kinds = [_KINDS.get(line[:1], "note") for line in lines]
    kept = lines[: max(MOST_SHOWN - shown, 0)]
    texts = [line if kind == "note" else line[1:] for line, kind in zip(kept, kinds, strict=False)]
    rows = [Row(kind, code) for code, kind in zip(highlighted(texts, None), kinds, strict=False)]
    name = next((line[4:].removeprefix("b/") for line in lines[:10] if line.startswith("+++ ")), "Changes")
    notes = ["cut short or damaged", *([] if kept == lines else [f"{len(lines) - len(kept):,} lines are not shown"])]
    return File(name, notes, kinds.count("added"), kinds.count("removed"), rows, shown + len(rows) <= MOST_OPEN)
