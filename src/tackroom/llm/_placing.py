"""Checks what a model reports against the files: which one it means, which lines, and whether its fix can be used."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pydantic

from .._workspace.comparison import SAMPLE, is_text
from .._workspace.copies import TrackedFiles
from . import _diff
from ._bot import Bot
from ._findings import Category, Finding, Severity
from ._sarif import fingerprint

_FENCED = re.compile(r"\s*```\w*\n(.*?)\n[ \t]*```\s*", re.DOTALL)
#: The start of a row, as the model was shown it.
_ROW = re.compile(r" *\d+ [+ ]")
#: A file's name in one layer of what models put around it: the words of its heading, quotes, a remark or a line.
_WRAPPED = re.compile(
    r"""\s*File: (.*)|\s+(.*)|(.*)\s|[`'"*](.*)[`'"*]|(.*) \(renamed from .*\)|(.*) \([^()]*\)"""
    r"|(.*)(?::|#L)\d+(?:-L?\d+)?",
    re.DOTALL | re.IGNORECASE,
)
_LONGEST_WRAPPED = 1000
#: How many files of a diff are compared to tell from which folder it counts.
_MOST_COMPARED = 20


class Reported(pydantic.BaseModel, title="Finding"):
    file: str
    line: int | None = pydantic.Field(description="The first line at fault.")
    end_line: int | None = pydantic.Field(None, description="The last one, if there are several.")
    category: Category = "bug"
    severity: Severity
    reason: str = pydantic.Field(description="What goes wrong, and when.")
    fix: str | None = pydantic.Field(
        None, description="Only if replacing exactly those lines mends it: their new text, indented, with no numbers."
    )


class Tree:
    """The files that a finding can be in: those of the diff, and the others of the version that it leads to."""

    def __init__(self, files: Sequence[_diff.File], cwd: Path, tracked: TrackedFiles, revision: str | None) -> None:
        self._tracked, self._on_disk = tracked, revision is None
        self._here = Path(os.path.relpath(cwd.resolve(), tracked.root.resolve()))
        self._shown: dict[str, dict[int, str]] = {}
        for file in files:  # A series of patches can touch one file twice.
            self._shown[file.path] = self._shown.get(file.path, {}) | file.lines
            self._shown.setdefault(file.old_path, {})

    def has(self, path: str) -> bool:
        if path in self._shown or path in self._tracked:
            return True
        inside = not Path(path).anchor and ".." not in Path(path).parts
        return self._on_disk and inside and os.path.isfile(self._tracked.root / path)

    async def why_unreadable(self, file: _diff.File) -> str | None:
        if not file.fits:
            return (
                f"It has a line of about {_diff.LARGEST_PART:,} characters or more. If a program wrote it, exclude it, "
                "or mark it `linguist-generated` in the base's .gitattributes."
            )
        if file.cut:
            return "The diff names it, but lacks its changes. Make it with `git diff --submodule=short` or `diff -ruN`."
        if file.binary and file.path in self._tracked:
            contents = await self._tracked.read(file.path, SAMPLE)
            if contents and is_text(contents):
                return "It is text, but the diff calls it binary. Name a branch or range, or use `git diff --text`."
        return None

    async def placed(self, found: Reported, bot: Bot, sent: Sequence[str]) -> Finding:
        """`sent` are the files that the model was answering about."""
        path = self._meant(bot.with_real_paths(found.file)) or self._only_one(sent, found.line)
        known, lines = await self._lines(path)
        line = found.line if found.line in known and found.line in self._shown.get(path, known) else None
        end, fix = line, None
        if line:
            span = range(line, (found.end_line or line) + 1)
            if span and all(number in known for number in span):
                end, fix = span[-1], _usable(found.fix, [known[number] for number in span])
        reason = bot.with_real_paths(found.reason.strip())
        mark = fingerprint(lines, line or 1)
        return Finding(path, line, found.severity, reason, [bot.name], end, fix, found.category, mark)

    async def _lines(self, path: str) -> tuple[dict[int, str], list[str]]:
        """The known lines by number, and all of them. A file that disagrees with the diff gives way to that."""
        shown = self._shown.get(path, {})
        if path in self._tracked:
            known, lines = await _numbered(self._tracked, path)
            if shown.items() <= known.items():
                return known, lines
        # No file is this long. A hunk's header can claim any number, and each line before it would be made up here.
        shown = {number: text for number, text in shown.items() if number <= _diff.LARGEST}
        return shown, [shown.get(number, "") for number in range(1, max(shown, default=0) + 2)]

    def _meant(self, named: str) -> str:
        """A model writes a path from the top or from its folder, in full or in part, and in any case."""
        plains = [each.replace("\\", "/") for each in _unwrapped(named)]
        spellings = []
        for name, plain in zip(_unwrapped(named), plains, strict=True):
            spellings += [name] if name in self._shown or name in self._tracked else []
            spellings += [posixpath.normpath(plain), posixpath.normpath(f"{self._here.as_posix()}/{plain}")]
            spellings += [plain[cut.end() :] for cut in re.finditer("/" if Path(plain).anchor else "^[ab]/", plain)]
        if path := next(filter(self.has, spellings), None):
            return path
        ending, loose = f"/{plains[-1]}", {each.casefold() for each in spellings}
        for paths in (self._shown, self._tracked):
            for fitting in (
                [path for path in paths if path.endswith(ending)],
                [path for path in paths if path.strip().casefold() in loose],
                [path for path in paths if path.strip().casefold().endswith(ending.casefold())],
            ):
                if len(fitting) == 1:
                    return fitting[0]
        return named.strip()

    def _only_one(self, sent: Sequence[str], line: int | None) -> str:
        """For a finding that names no file."""
        fitting = {path for path in sent if line in self._shown[path]} or set(sent)
        return fitting.pop() if len(fitting) == 1 else ""


def _unwrapped(name: str) -> Iterator[str]:
    """The name as it is, and then with one layer less each time."""
    yield name
    while len(name) <= _LONGEST_WRAPPED and (wrapped := _WRAPPED.fullmatch(name)):
        yield (name := "".join(filter(None, wrapped.groups())))


async def from_the_top(files: list[_diff.File], cwd: Path, tracked: TrackedFiles, *, if_even: bool) -> list[_diff.File]:
    """`git diff --relative` counts paths from `cwd`. That shows in where more files have the diff's lines."""
    here = Path(os.path.relpath(cwd.resolve(), tracked.root.resolve())).as_posix()
    if here == "." or here.partition("/")[0] == "..":
        return files

    async def agreeing(some: list[_diff.File]) -> int:
        compared = [file for file in some if file.lines][:_MOST_COMPARED]
        return sum([file.lines.items() <= (await _numbered(tracked, file.path))[0].items() for file in compared])

    moved = [file.below(here) for file in files]
    if not (below := await agreeing(moved)):
        return files
    return moved if below + if_even > await agreeing(files) else files


async def _numbered(tracked: TrackedFiles, path: str) -> tuple[dict[int, str], list[str]]:
    data = await tracked.read(path, _diff.LARGEST) if path in tracked else b""
    lines = re.split(r"\r?\n", data.decode(errors="replace"))
    return dict(enumerate(lines if lines[-1] else lines[:-1], 1)), lines


def _usable(fix: str | None, old: list[str]) -> str | None:
    """Models fence a fix, copy the rows' numbers, and leave it blank or unchanged to say that they have none."""
    fix = (fix or "").replace("\r\n", "\n")
    if (fenced := _FENCED.fullmatch(fix)) and "```" not in old[0]:
        fix = fenced[1]
    lines = fix.removesuffix("\n").split("\n")
    if all(map(_ROW.match, lines)) and not any(map(_ROW.match, old)):
        lines = [_ROW.sub("", line, count=1) for line in lines]
    return "\n".join(lines) if fix.strip() and lines != old else None
