"""`until`: running a turn's checks when its agent stops, and putting a failure into words for it."""

import contextlib
import glob
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from .._agents import registry
from .._agents.confining import confined_checks
from .._agents.prepare import environment
from .._errors import InvalidInput
from .._events import Check, Event, Notice
from .._options import Until
from .._policy.paths import base_of, expression, resolve
from .._process.programs import which
from .._workspace import checks as running
from .._workspace.applying import listed
from .._workspace.changes import Changes
from .._workspace.git import GitError
from .._workspace.patches import patch
from .._workspace.snapshots import Snapshots
from .chain import Link
from .tracking import Tracker

#: How many characters of a failed check's output go to the agent: of its start, of the lines between that speak of
#: a failure, and of its end.
HEAD, MIDDLE, TAIL = 1_500, 2_000, 4_500
#: The `command` of the check that `protect` stands for.
PROTECT = "protect"

_SPELLING = "Check the spelling: `*` stays in one folder, and `**/` reaches them all."
_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\0")
_OF_A_FAILURE = re.compile(r"error|fail|panic|assert|not ok|^E ", re.IGNORECASE)
#: Where a project installs programs that are on PATH only once its environment is activated.
_INSTALLED = (".venv/bin", "venv/bin", "node_modules/.bin")

Runner = Callable[[Until, Callable[[Check], None]], Awaitable[Check | None]]


def require_programs(until: Until, link: Link) -> None:
    """No work of the agent's could make such a check pass, so its rounds would be paid for in vain."""
    path = environment(registry.to_start(link.spec), link.options).get("PATH", "")
    for command in until.commands:
        if not (first := re.match(r"\s*([\w.-]+)(\s|$)", command)) or which(first[1], path):
            continue
        if folder := next((each for each in _INSTALLED if which(first[1], link.options.cwd / each)), None):
            raise InvalidInput(
                f"The check needs `{first[1]}`, which is not on PATH. Activate the project's environment, "
                f"or write `{folder}/{command.strip()}`."
            )


@contextlib.asynccontextmanager
async def runner(link: Link) -> AsyncIterator[Runner]:
    """Runs commands in the agent's folder, with no more rights than it has. Entering fails if that cannot be had."""
    options = link.options
    env = environment(registry.to_start(link.spec), options)
    async with confined_checks(options, env) as box:

        async def run(until: Until, on_check: Callable[[Check], None]) -> Check | None:
            done: list[Check] = []

            async def report(check: running.Check) -> None:
                done.append(Check(check.command, check.exit_code, check.output, check.duration))
                on_check(done[-1])

            failed = await running.run_checks(
                until.commands, options.cwd, timeout=until.timeout, env=env, on_check=report, sandbox=box
            )
            return done[-1] if failed else None

        yield run


class Checker:
    """One turn's checks, through all of its rounds and agents."""

    def __init__(self, until: Until, tracker: Tracker, report: Callable[[Event], None]) -> None:
        self.until = until
        self.checks: list[Check] = []
        #: What the agent is to be told, after a round that failed.
        self.feedback: list[str] = []
        self.duration = 0.0
        self._tracker, self._report = tracker, report
        self._made_by_checks: set[bytes] = set()

    async def round(self, number: int, run: Runner, link: Link, snapshots: Snapshots) -> Check | None:
        """The check that failed, if one did."""
        began = time.monotonic()
        self._report(Notice(f"Running the checks, round {number} of {self.until.rounds}."))
        try:
            failed = await self._protected(link)
            if not (failed or self.checks):
                self._warn_of_absent(link)
            if not failed:
                failed, rewritten = await self._run(run, link, snapshots)
                # Only the files as they end up count. One that every run rewrites is the checks' output.
                if rewritten and not failed:
                    self._report(Notice(f"The checks changed {listed(rewritten)}, so they run again."))
                    failed = await self._protected(link) or (await self._run(run, link, snapshots))[0]
        finally:
            self.duration += time.monotonic() - began
        self.feedback = [self._in_words(failed)] if failed else []
        return failed

    def verdict(self, failed: Check) -> str:
        if failed.command == PROTECT and self.until.protect:
            return failed.output.rpartition("\n")[2]
        if failed.exit_code is None:
            return f"`{failed.command}` did not end within {self.until.timeout:g} s."
        return f"`{failed.command}` failed with exit code {failed.exit_code}."

    def _warn_of_absent(self, link: Link) -> None:
        """It may be meant, to keep a file from being made, but `test/**` for `tests/**` protects nothing."""

        def is_there(pattern: str) -> bool:
            if "**" in pattern or not {"*", "?"} & set(pattern):
                return resolve(link.options.cwd, base_of(pattern)).exists()
            return bool(glob.glob(pattern.replace("[", "[[]"), root_dir=link.options.cwd, include_hidden=True))

        if absent := [each for each in self.until.protect if not is_there(each)]:
            self._report(Notice(f"`protect` matches no file with {listed(absent)}. {_SPELLING}", "warning"))

    def _note(self, check: Check) -> None:
        self.checks.append(check)
        self._report(check)

    async def _run(self, run: Runner, link: Link, snapshots: Snapshots) -> tuple[Check | None, list[str]]:
        """With the files that they rewrote, which is known only in a git work tree."""
        before, rewritten = None, []
        with contextlib.suppress(GitError, InvalidInput):
            before = await snapshots.take()
        failed = await run(self.until, self._note)
        if before:
            with contextlib.suppress(GitError):
                changes = await snapshots.work_since(before)
                self._made_by_checks |= {file.path for file in changes.files if file.before is None}
                rewritten = [changes.name(file.path) for file in changes.files if file.path not in self._made_by_checks]
        return failed, rewritten

    async def _protected(self, link: Link) -> Check | None:
        if not self.until.protect:
            return None
        began, cwd = time.monotonic(), link.options.cwd
        covered = re.compile("|".join(expression(cwd, each) for each in self.until.protect), re.DOTALL)
        try:
            changes = await self._tracker.work(cwd)
        except GitError as error:
            output = f"{error}\nThe protected files cannot be compared."
        else:

            def is_covered(path: bytes) -> bool:
                return bool(covered.fullmatch((cwd.resolve() / changes.name(path)).as_posix()))

            files = [file for file in changes.files if is_covered(file.path) and file.path not in self._made_by_checks]
            touched = Changes(
                root=changes.root, under=changes.under, files=files, unsaved=[*filter(is_covered, changes.unsaved)]
            )
            if not touched:
                return None
            diff = (await patch(touched))[: running.KEPT_OUTPUT]
            output = f"{diff.rstrip()}\nProtected files were changed: {listed(touched.names())}.".lstrip()
        self._note(check := Check(PROTECT, 1, output, time.monotonic() - began))
        return check

    def _in_words(self, failed: Check) -> str:
        output = excerpt(failed.output).replace("</output>", "&lt;/output>")
        if failed.command == PROTECT and self.until.protect:
            task = (
                f"Put them back exactly as they were, and do the task without touching {', '.join(self.until.protect)}."
            )
            return f"The work is not done.\n<output>\n{output}\n</output>\n{task}"
        return (
            f"The work is not done: the check {self.verdict(failed)}\n<output>\n{output}\n</output>\n"
            "Fix the cause, and do not weaken the check. It is run again for you when you stop."
        )


def excerpt(output: str) -> str:
    """A compiler's first error is at the start, and a test runner's summary at the end."""
    text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in _COLOURS.sub("", output).split("\n")).strip()
    if len(text) <= HEAD + MIDDLE + TAIL:
        return text
    between = text[HEAD:-TAIL]
    telling = "\n".join(line[:300] for line in between.split("\n") if _OF_A_FAILURE.search(line))[: MIDDLE - 100]
    gap = f"[{len(between):,} characters are left out{', but for these lines:' if telling else '.'}]"
    return "\n".join([text[:HEAD], gap, *([telling, "[...]"] if telling else []), text[-TAIL:]])
