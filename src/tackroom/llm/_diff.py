"""Reads a unified diff, and lays it out in parts that a model can take, with the number of every line."""

import codecs
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from .._errors import InvalidInput

#: The most bytes of a diff, and the most characters of the part of it that goes into one request.
LARGEST = 10 * 2**20
LARGEST_PART = 80_000

_FIRST_HEADER = re.compile(r"^(?:diff |--- ).*", re.MULTILINE)


class File(Struct, frozen=True):
    """`numbers` are the lines that the diff shows, counted in the new version."""

    path: str
    heading: str
    rows: list[str]
    numbers: frozenset[int]
    binary: bool

    @property
    def fits(self) -> bool:
        return all(len(self.heading) + len(row) + 2 <= LARGEST_PART for row in self.rows)


class Part(Struct):
    paths: list[str] = []
    text: str = ""


def read(diff: str) -> list[File]:
    if len(diff.encode(errors="replace")) > LARGEST:
        raise InvalidInput("The diff is over the limit of 10 MiB. Review it in pieces, or leave generated files out.")
    diff = diff.removeprefix("\ufeff").encode(errors="replace").decode()
    # A diff that was saved with CRLF has it on its headers. One that git made of a CRLF file has not.
    if (header := _FIRST_HEADER.search(diff)) and header[0].endswith("\r"):
        diff = diff.replace("\r\n" if "\n" in diff else "\r", "\n")
    if re.search(r"^diff --(?:cc|combined) ", diff, re.MULTILINE):
        raise InvalidInput("This is the combined diff of a merge. Compare the merge with one of its parents.")
    try:
        patches = PatchSet(diff if diff.endswith("\n") else diff + "\n")
    except (UnidiffParseError, ValueError) as error:
        said = str(error).strip()[:200]
        raise InvalidInput(f"The diff is damaged or cut short ({said}). Make it again with `git diff`.") from None
    if diff.strip() and not patches:
        raise InvalidInput("This is not a unified diff. Make one with `git diff --no-color`.")
    return [_file(patch) for patch in patches]


def split(files: Sequence[File]) -> list[Part]:
    """Files stay whole where they can. Every line of a file that `fits` is in exactly one part."""
    parts: list[Part] = []
    for file in files:
        for piece in _pieces(file):
            if not parts or len(parts[-1].text) + len(piece) > LARGEST_PART:
                parts.append(Part())
            parts[-1].paths.append(file.path)
            parts[-1].text += piece
    return parts


def _pieces(file: File) -> Iterator[str]:
    piece = heading = file.heading + "\n"
    for row in file.rows:
        if len(piece) + len(row) + 1 > LARGEST_PART:
            yield piece
            piece = heading
        piece += row + "\n"
    yield piece


def _file(patch: PatchedFile) -> File:
    path = _unquoted(patch.path)
    notes = {
        "new": patch.is_added_file,
        "deleted": patch.is_removed_file,
        f"renamed from {_unquoted(patch.source_file).removeprefix('a/')}": patch.is_rename,
        f"mode {patch.target_mode}": patch.target_mode not in (None, patch.source_mode, "100644"),
        "binary, not shown": patch.is_binary_file,
    }
    said = ", ".join(note for note, holds in notes.items() if holds)
    rows, numbers = [], set()
    for hunk in patch:
        rows.append(f"@@ {hunk.section_header}".rstrip())
        for line in hunk:
            if line.target_line_no:
                numbers.add(line.target_line_no)
            if line.line_type:
                text = line.value.removesuffix("\n")
                rows.append(f"{line.target_line_no or '':>6} {line.line_type}{text}")
    heading = f"File: {path}" + (f" ({said})" if said else "")
    return File(path, heading, rows, frozenset(numbers), patch.is_binary_file)


def _unquoted(path: str) -> str:
    """git writes a path with unusual characters as a C string, byte by byte."""
    if not (len(path) > 1 and path[0] == path[-1] == '"'):
        return path
    try:
        return codecs.decode(path[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="replace")
    except UnicodeError:
        raise InvalidInput(f"The diff has the malformed path {path[:200]}. Make it again with `git diff`.") from None
