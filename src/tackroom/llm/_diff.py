"""Reads a unified diff, and lays it out in parts that a model can take, with the number of every line."""

import codecs
import re
from collections.abc import Container, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace
from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from .._errors import InvalidInput

#: The most bytes of a diff, and the most characters of the part of it that goes into one request.
LARGEST = 10 * 2**20
LARGEST_PART = 80_000

_FIRST_HEADER = re.compile(r"^(?:diff |--- ).*", re.MULTILINE)
_GIT_HEADER = re.compile(
    r"^diff --git (.*)\n((?:(?:(?:old|new|new file|deleted file) mode|(?:copy|rename) (?:from|to)"
    r"|(?:(?:dis)?similarity )?index|---|\+\+\+|Binary files|GIT binary) .*\n)*)",
    re.MULTILINE,
)
#: The usual prefixes of a file's two names, and those of `diff.mnemonicPrefix`.
_PREFIX = re.compile(r"[abciow12]/")
#: The header's line for new contents, unless they are none, or those of an empty file in SHA-1 or SHA-256.
_NEW_CONTENTS = re.compile(r"^index \w+\.\.(?!0{7}|e69de29|473a0f4)", re.MULTILINE)
_OLD_ID = re.compile(r"^index (\w{7,})\.\.", re.MULTILINE)
#: The lines that stand in place of a change: those of `git diff --submodule=log`, and of `diff -r`.
_SUBMODULE = re.compile(r"^Submodule (.+?) (?:[\da-f]{4,}\.{2,3}[\da-f]{4,}\b|contains modified content)")
_NOT_COMPARED = re.compile(
    r"^(?:Only in (.+?)/?: (.+?)|File .+ while file (.+) is a .+|(?:Files|Symbolic links) .+ and (.+) differ)\r?$"
)
_LONGEST_HEADER, _LONGEST_NAMING = 10_000, 1000
_NOWHERE = "/dev/null"


class File(Struct, frozen=True):
    """`lines` are those that the diff shows, by their number in the new version.

    It is `cut` where the diff says that its text changed, and no change follows. `old_id` starts git's name for its
    contents before the change, and is empty where the header has none.
    """

    path: str
    old_path: str
    heading: str
    rows: list[str]
    lines: dict[int, str]
    binary: bool
    cut: bool
    added: bool
    old_id: str

    @property
    def fits(self) -> bool:
        return all(len(self.heading) + len(row) + 2 <= LARGEST_PART for row in self.rows)

    def below(self, folder: str) -> "File":
        path, old_path = f"{folder}/{self.path}", f"{folder}/{self.old_path}"
        notes = self.heading.removeprefix(f"File: {self.path}").replace(f"from {self.old_path}", f"from {old_path}")
        return replace(self, path=path, old_path=old_path, heading=f"File: {path}{notes}")


class Part(Struct):
    """What goes into one request."""

    paths: list[str] = []
    text: str = ""


def read(diff: str) -> list[File]:
    files = [_file(patch) for patch in parse(diff)]
    places = {f"{file.path}/" for file in files}
    for path in _only_named(diff):
        if _PREFIX.match(path) and f"\n+++ {path[:2]}" in diff and not any(p.startswith(path[:2]) for p in places):
            path = path[2:]
        if not any(place.startswith(f"{path}/") for place in places):
            files.append(File(path, path, f"File: {path} (not shown)", [], {}, False, True, False, ""))
    return files


def _only_named(diff: str) -> list[str]:
    """Among git's patches, a line like those of `diff -r` is part of a commit's message."""
    lines = [line for line in diff.encode(errors="replace").decode().split("\n") if len(line) <= _LONGEST_NAMING]
    patterns = [_SUBMODULE] if _GIT_HEADER.search(diff) else [_SUBMODULE, _NOT_COMPARED]
    found = (match for line in lines for pattern in patterns if (match := pattern.match(line)))
    return list(dict.fromkeys("/".join(filter(None, match.groups())).replace("\0", "\u2400") for match in found))


def parse(diff: str) -> PatchSet:
    if len(diff.encode(errors="replace")) > LARGEST:
        raise InvalidInput("The diff is over the limit of 10 MiB. Review it in pieces, or leave generated files out.")
    diff = diff.removeprefix("\ufeff").encode(errors="replace").decode().replace("\0", "\u2400")
    # A diff that was saved with CRLF has it on its headers. One that git made of a CRLF file has not.
    if (header := _FIRST_HEADER.search(diff)) and header[0].endswith("\r"):
        diff = diff.replace("\r\n" if "\n" in diff else "\r", "\n")
    if re.search(r"^diff --(?:cc|combined) ", diff, re.MULTILINE):
        raise InvalidInput("This is the combined diff of a merge. Compare the merge with one of its parents.")
    try:
        patches = PatchSet(_GIT_HEADER.sub(_plain_header, diff if diff.endswith("\n") else diff + "\n"))
    except InvalidInput:
        raise
    except (UnidiffParseError, ValueError) as error:
        said = str(error).strip()[:200]
        raise InvalidInput(f"The diff is damaged or cut short ({said}). Make it again with `git diff`.") from None
    if diff.strip() and not patches and not _only_named(diff):
        raise InvalidInput("This is not a unified diff. Make one with `git diff --no-color`.")
    return patches


def paths(patch: PatchedFile) -> tuple[str, str]:
    """A file's old and new path, which differ only if it was renamed or copied."""
    return _without_prefixes(*(_unquoted(name.rstrip()) for name in (patch.source_file, patch.target_file)))


def too_large(diff: str) -> bool:
    return len(diff.encode(errors="replace")) > LARGEST


def outline(diff: str, whole: Container[str] = ()) -> str:
    """A diff of git's with only the header of each file, but for those that stay `whole`."""
    sections = re.split(r"^(?=diff --git )", diff, flags=re.MULTILINE)
    for index, section in enumerate(sections):
        if section.startswith("diff --git "):
            header = section.partition("\n@@ ")[0].partition("\nGIT binary patch")[0].removesuffix("\n") + "\n"
            sections[index] = section if whole and read(header)[0].path in whole else header
    return "".join(sections)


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


def _plain_header(header: re.Match[str]) -> str:
    """A file's header with the usual prefixes, and with names in which unidiff can mistake nothing for a separator."""
    lines = [line.rstrip(" \r") for line in header[2].split("\n")[:-1]]
    old, new = (_quoted(prefix + name) for prefix, name in zip(("a/", "b/"), _names(header[1], lines), strict=True))
    for index, line in enumerate(lines):
        if line.startswith(("--- ", "+++ ")) and line[4:].rstrip() != _NOWHERE:
            lines[index] = f"--- {old}" if line[0] == "-" else f"+++ {new}"
    return "".join(f"{line}\n" for line in [f"diff --git {old} {new}", *lines])


def _names(both: str, lines: Sequence[str]) -> tuple[str, str]:
    """The old and the new path. `both` has them with a space between, and they may have any prefix, or none."""

    def after(*starts: str) -> str:
        found = (line.removeprefix(start) for line in lines for start in starts if line.startswith(start))
        return _unquoted(next(found, "").partition("\t")[0])

    if (old := after("rename from ", "copy from ")) and (new := after("rename to ", "copy to ")):
        return old, new
    if len(both) > _LONGEST_HEADER:
        raise ValueError("a file's name is too long")
    for text in (both.rstrip(), both):
        pairs = ((text[: space.start()], text[space.end() :]) for space in re.finditer(" (?! )", text))
        for old, new in (map(_unquoted, pair) for pair in pairs if pair[0].endswith('"') == pair[1].endswith('"')):
            if old == new:
                return old, new
            if (path := old.partition("/")[2]) and path == new.partition("/")[2]:
                return path, path
    if (old := after("--- ")) and (new := after("+++ ")):  # `--no-index` compares files of different names.
        return _without_prefixes(old, new)
    old, _, new = both.rstrip().rpartition(" ")
    return _without_prefixes(_unquoted(old), _unquoted(new))


def _without_prefixes(old: str, new: str) -> tuple[str, str]:
    """For a file that one side lacks, both are the path that it has on the other."""
    prefixed = old[:2] != new[:2] and all(_PREFIX.match(name) for name in (old, new) if name != _NOWHERE)
    old, new = (new if old == _NOWHERE else old), (old if new == _NOWHERE else new)
    return (old[2:], new[2:]) if prefixed else (old, new)


def _file(patch: PatchedFile) -> File:
    source, target = (_unquoted(name.rstrip()) for name in (patch.source_file, patch.target_file))
    old_path, path = paths(patch)
    notes = {
        "new": patch.is_added_file or source == _NOWHERE,
        "deleted": target == _NOWHERE,
        f"renamed from {old_path}": old_path != path,
        f"mode {patch.target_mode}": patch.target_mode not in (None, patch.source_mode, "100644"),
        "binary, not shown": patch.is_binary_file,
    }
    said = ", ".join(note for note, holds in notes.items() if holds)
    rows, lines = [], {}
    for hunk in patch:
        rows.append(f"@@ {hunk.section_header}".rstrip())
        for line in hunk:
            text = line.value.removesuffix("\n")
            if line.target_line_no:
                lines[line.target_line_no] = text.removesuffix("\r")
            if line.line_type:
                rows.append(f"{line.target_line_no or '':>6} {line.line_type}{text}")
    heading = f"File: {path}" + (f" ({said})" if said else "")
    cut = not (rows or patch.is_binary_file) and bool(_NEW_CONTENTS.search(str(patch.patch_info)))
    old_id = "".join(_OLD_ID.findall(str(patch.patch_info))[-1:])
    return File(path, old_path, heading, rows, lines, patch.is_binary_file, cut, notes["new"], old_id)


def _quoted(path: str) -> str:
    return '"' + re.sub(rb"[^\w./-]", lambda byte: b"\\%03o" % ord(byte[0]), path.encode()).decode() + '"'


def _unquoted(path: str) -> str:
    """git writes a path with unusual characters as a C string, byte by byte."""
    if not (len(path) > 1 and path[0] == path[-1] == '"'):
        return path
    try:
        return codecs.decode(path[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="replace")
    except UnicodeError:
        raise InvalidInput(f"The diff has the malformed path {path[:200]}. Make it again with `git diff`.") from None
