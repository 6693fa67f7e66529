"""Has one or several engines review a diff, and checks what they find against it."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Unpack

import pydantic

from .._errors import InvalidInput, InvalidOutput, ModelError, TackroomError, TurnTimeout
from .._events import Usage
from .._options import SessionOptions
from . import _diff
from ._bot import Bot, Notify, open_bot, quoted
from ._engines import Engine
from ._findings import Finding, Gap, Review, Severity, merged

#: How many parts of a large diff one engine works on at a time.
AT_ONCE = 3

_INSTRUCTIONS = (
    "You review a change to a code base. Report the defects that it introduces: wrong behaviour, security holes, lost "
    "data, races, and missing handling of errors. Leave out style, praise and guesses; no findings is a good answer "
    "for a sound change. Each row of the diff starts with its line number in the new version of the file. Give that "
    "number, and for a removed line the number of a line next to it. Severity: critical for a breach or lost data, "
    "high for a failure in ordinary use, medium for a failure in rare cases, and low for the rest."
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
    on_notice: Notify | None = None,
    **options: Unpack[SessionOptions],
) -> Review:
    """Review a unified diff with `engine` (by default `"auto"`), or with all of `engines` at once.

    Where only some of it could be reviewed, the result is not `complete`. Where none could, the error is raised.
    """
    if not isinstance(diff, str):
        raise InvalidInput(f"A diff is text, not {type(diff).__name__}.")
    if isinstance(engines, str) or (engines and engine is not None):
        raise InvalidInput("Pass either one `engine`, or a list as `engines`.")
    files = await asyncio.to_thread(_diff.read, diff)
    too_long = f"It has a line of about {_diff.LARGEST_PART:,} characters or more."
    tally = _Tally([Gap(file.path, too_long) for file in files if not file.fits])
    if parts := _diff.split([file for file in files if file.fits]):
        async with contextlib.AsyncExitStack() as stack:
            chosen = engines or [engine or "auto"]
            bots = [await stack.enter_async_context(open_bot(each, options, on_notice)) for each in chosen]
            queues = {bot: list(parts) for bot in bots}
            async with asyncio.TaskGroup() as group:
                for bot in bots * AT_ONCE:
                    group.create_task(tally.work_through(bot, queues[bot]))
        if not tally.answers:
            raise tally.errors[0]
        tally.answers.sort(key=lambda answer: bots.index(answer[0]))

    lines: dict[str, frozenset[int]] = {}
    for file in files:  # A series of patches can touch one file twice.
        lines[file.path] = lines.get(file.path, frozenset()) | file.numbers
    found = [_placed(each, bot.name, lines) for bot, answer, _ in tally.answers for each in answer.findings]
    return Review(
        findings=merged(each for each in found if each.file in lines),
        complete=not tally.gaps,
        gaps=list(dict.fromkeys(tally.gaps)),
        discarded=[each for each in found if each.file not in lines],
        binary_files=[file.path for file in files if file.binary],
        usage=Usage() if tally.errors else sum((usage for *_, usage in tally.answers), Usage.ZERO),
    )


class _Tally:
    def __init__(self, gaps: list[Gap]) -> None:
        self.gaps = gaps
        self.answers: list[tuple[Bot, _Findings, Usage]] = []
        self.errors: list[TackroomError] = []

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


def _placed(found: _Finding, engine: str, lines: Mapping[str, frozenset[int]]) -> Finding:
    spellings = (found.file, *(found.file.removeprefix(prefix) for prefix in ("./", "a/", "b/")))
    file = next((each for each in spellings if each in lines), None)
    if file is None and found.file.startswith("/"):  # An agent in the repository may give the whole path.
        file = max((path for path in lines if found.file.endswith(f"/{path}")), key=len, default=None)
    line = found.line if file and found.line in lines[file] else None
    return Finding(file or found.file, line, found.severity, found.reason.strip(), [engine])
