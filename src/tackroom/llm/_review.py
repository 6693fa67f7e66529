"""Has one or several engines review a diff, and checks what they find against it."""

import asyncio
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack

import pydantic

from .._errors import InvalidInput, InvalidOutput, ModelError, TackroomError, TurnTimeout
from .._events import Usage
from .._options import SessionOptions, check_options
from .._workspace.comparison import SAMPLE, is_text
from .._workspace.copies import TrackedFiles
from . import _diff
from ._bot import Bot, Bots, Notify, quoted
from ._engines import Engine
from ._findings import Finding, Gap, Review, Severity, merged

#: How many parts of a large diff one engine works on at a time.
AT_ONCE = 3

_INSTRUCTIONS = (
    "You review a change to a code base. Report the defects that it introduces: wrong behaviour, security holes, lost "
    "data, races, and missing handling of errors. Leave out style, praise and guesses; no findings is a good answer "
    "for a sound change. Each row of the diff starts with its line number in the new version of the file. Give that "
    "number, and for a removed line the number of a line next to it. Severity: critical for a breach or lost data, "
    "high for a failure in ordinary use, medium for a failure in rare cases, and low for the rest. Where the change "
    "breaks a file that is not in the diff, report that too, with its path from the top of the repository."
)


class _Finding(pydantic.BaseModel, title="Finding"):
    file: str
    line: int | None
    severity: Severity
    reason: str = pydantic.Field(description="What goes wrong, and when.")


class _Findings(pydantic.BaseModel, title="Findings"):
    findings: list[_Finding]


async def review(
    diff: str,
    *,
    engine: Engine | None = None,
    engines: Sequence[Engine] = (),
    revision: str | None = None,
    on_notice: Notify | None = None,
    **options: Unpack[SessionOptions],
) -> Review:
    """Review a unified diff with `engine` (by default `"auto"`), or with all of `engines` at once.

    An agent reads the files of `revision`, the commit that the diff leads to, or else the tracked files as they are.
    Where only some of it could be reviewed, the result is not `complete`. Where none could, the error is raised.
    """
    if not isinstance(diff, str):
        raise InvalidInput(f"A diff is text, not {type(diff).__name__}.")
    if isinstance(engines, str) or (engines and engine is not None):
        raise InvalidInput("Pass either one `engine`, or a list as `engines`.")
    if revision is not None and not isinstance(revision, str):
        raise InvalidInput(f"`revision` is the name of a commit, not {revision!r}.")
    files = await asyncio.to_thread(_diff.read, diff)
    cwd = check_options({"cwd": options.get("cwd")}).cwd
    async with Bots(options, on_notice, revision) as opener:
        tracked = await opener.tracked(cwd)
        tree = _Tree(files, cwd, tracked if isinstance(tracked, TrackedFiles) else TrackedFiles(cwd, {}), revision)
        gaps = [Gap(file.path, why) for file in files if (why := await tree.why_unreadable(file))]
        tally, readable = _Tally(gaps), [file for file in files if file.fits]
        bots = [await opener.open(each) for each in engines or [engine or "auto"]] if readable else []
        queues = {bot: _diff.split(tally.allowed(bot, readable)) for bot in bots}
        async with asyncio.TaskGroup() as group:
            for bot in bots * AT_ONCE:
                group.create_task(tally.work_through(bot, queues[bot]))
    if tally.errors and not tally.answers:
        raise tally.errors[0]
    tally.answers.sort(key=lambda answer: bots.index(answer[0]))

    found = [await tree.placed(each, bot) for bot, answer, _ in tally.answers for each in answer.findings]
    return Review(
        findings=merged(each for each in found if tree.has(each.file)),
        complete=not tally.gaps,
        gaps=list(dict.fromkeys(tally.gaps)),
        discarded=[each for each in found if not tree.has(each.file)],
        binary_files=[file.path for file in files if file.binary],
        usage=Usage() if tally.errors else sum((usage for *_, usage in tally.answers), Usage.ZERO),
    )


class _Tally:
    """What the engines have answered so far, and what they have missed."""

    def __init__(self, gaps: list[Gap]) -> None:
        self.gaps = gaps
        self.answers: list[tuple[Bot, _Findings, Usage]] = []
        self.errors: list[TackroomError] = []

    def allowed(self, bot: Bot, files: Iterable[_diff.File]) -> list[_diff.File]:
        """A file that a deny rule keeps back is a gap, or a branch could hide one behind a rule of its own."""
        kept = []
        for file in files:
            if why := bot.denials.of_reading(file.path) or bot.denials.of_reading(file.old_path):
                self.gaps.append(Gap(file.path, why, bot.name))
            else:
                kept.append(file)
        return kept

    async def work_through(self, bot: Bot, queue: list[_diff.Part]) -> None:
        while queue:
            lost = [part := queue.pop(0)]
            try:
                self.answers.append((bot, *await bot.ask(_INSTRUCTIONS, quoted("diff", part.text), _Findings)))
            except TackroomError as error:
                if not isinstance(error, InvalidOutput | ModelError | TurnTimeout):  # The rest would fail alike.
                    lost += queue
                    queue.clear()
                self.errors.append(error)
                self.gaps += [Gap(path, str(error), bot.name) for each in lost for path in each.paths]


class _Tree:
    """The files that a finding can be in: those of the diff, and the others of the version that it leads to."""

    def __init__(self, files: Sequence[_diff.File], cwd: Path, tracked: TrackedFiles, revision: str | None) -> None:
        self._tracked, self._on_disk = tracked, revision is None
        self._here = Path(os.path.relpath(cwd.resolve(), tracked.root.resolve()))
        self._shown: dict[str, frozenset[int]] = {}
        for file in files:  # A series of patches can touch one file twice.
            self._shown[file.path] = self._shown.get(file.path, frozenset()) | file.numbers
            self._shown.setdefault(file.old_path, frozenset())

    def has(self, path: str) -> bool:
        if path in self._shown or path in self._tracked:
            return True
        inside = not Path(path).anchor and ".." not in Path(path).parts
        return self._on_disk and inside and os.path.isfile(self._tracked.root / path)

    async def why_unreadable(self, file: _diff.File) -> str | None:
        if not file.fits:
            return f"It has a line of about {_diff.LARGEST_PART:,} characters or more."
        if file.cut:
            return "The diff has its header, but not its changes. Make it again with `git diff`."
        if file.binary and file.path in self._tracked:
            contents = await self._tracked.read(file.path, SAMPLE)
            if contents and is_text(contents):
                return "It is text, but the diff calls it binary. Name a branch or range, or use `git diff --text`."
        return None

    async def placed(self, found: _Finding, bot: Bot) -> Finding:
        path = self._meant(bot.with_real_paths(found.file.strip()))
        lines: frozenset[int] | range = self._shown.get(path, frozenset())
        if path not in self._shown and path in self._tracked:
            lines = range(1, len((await self._tracked.read(path, _diff.LARGEST)).splitlines()) + 1)
        line = found.line if found.line in lines else None
        return Finding(path, line, found.severity, bot.with_real_paths(found.reason.strip()), [bot.name])

    def _meant(self, named: str) -> str:
        """A model writes a path from the top or from its folder, in full or in part, and may add a prefix or line."""
        plain = re.sub(r"(?::\d+(?:-\d+)?)+$", "", named).replace("\\", "/")
        spellings = [named, posixpath.normpath(plain), posixpath.normpath(f"{self._here.as_posix()}/{plain}")]
        spellings += [plain[slash.end() :] for slash in re.finditer("/" if Path(plain).anchor else "^[ab]/", plain)]
        if path := next(filter(self.has, spellings), None):
            return path
        for paths in (self._shown, self._tracked):
            if len(ending := [path for path in paths if path.endswith(f"/{plain}")]) == 1:
                return ending[0]
        return named
