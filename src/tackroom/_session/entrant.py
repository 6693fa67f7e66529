"""One entry of a race, from its private copy to the changes that the workspace gets.

Only files that have passed the checks are ever applied. An entry's own checks show that, unless something besides its
changes may have had a part: the workspace has changed since, or the entry has touched files that git ignores. Then the
changes are put into a new copy of the workspace, and checked there.
"""

import asyncio
import contextlib
import inspect
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, Literal, cast

from msgspec import Struct
from msgspec.structs import replace

from .._agents import registry
from .._agents.prepare import environment
from .._errors import BudgetExceeded, ChecksFailed, InvalidInput, TackroomError, Unsupported
from .._events import Check, Event, Notice, OutputT_co, Result, Usage
from .._options import AgentChoice, AgentConfig, Prompt, Until, check_options
from .._policy.paths import expression
from .._workspace import folders
from .._workspace.applying import Collision, apply, listed
from .._workspace.changes import Changes, FileChange
from .._workspace.disk import Disk
from .._workspace.git import Git, GitError
from .._workspace.in_a_copy import in_a_copy
from .._workspace.outcome import outcome
from .._workspace.patches import patch
from .._workspace.replica import Replica, replica
from .._workspace.snapshots import Snapshot, Snapshots
from .._workspace.survey import Survey
from ..history._recorder import Recorder
from ..history._store import Store
from .chain import Link, configs, fit
from .core import SessionCore, history_of
from .session import Session, check_someone_answers, only_turn
from .tracking import Tracker
from .turn import Turn, spending
from .until import Checker, runner

#: How often the combined files are checked, while the workspace goes on changing.
TRIALS = 3


class RaceEntry(Struct, Generic[OutputT_co], frozen=True):
    """How one agent fared. `result` is `None` if it never began, and otherwise has its work in `diff`.

    It `failed` if its work did not pass, and `error` then says why, as it does for the outcome `error`.
    `conversation` is its id in the history.
    """

    agent: str
    outcome: Literal["passed", "failed", "error", "stopped"]
    result: Result[OutputT_co] | None = None
    error: TackroomError | None = None
    conversation: str | None = None


class Task(Struct, frozen=True):
    """What all entries have in common."""

    prompt: Prompt
    output: Any
    until: Until
    options: Mapping[str, Any]
    on_progress: Callable[[int, Any], object] | None


class Workspace:
    """The user's work tree, as the race found it."""

    root: Path
    #: The way from `root` to `cwd`.
    under: str
    start: Snapshot
    survey: Survey

    def __init__(self, cwd: Path) -> None:
        self.cwd = cwd
        self._snapshots: Snapshots | None = None

    async def open(self) -> None:
        try:
            root, _, prefix = (await Git(self.cwd)("rev-parse", "--show-toplevel", "--show-prefix")).partition("\n")
        except GitError as cause:
            raise InvalidInput(f"A race needs a git work tree at {self.cwd}. {cause}") from None
        self.root, self.under = Path(root), prefix.removesuffix("/")
        self._snapshots = Snapshots(self.root)
        self.start, self.survey = await self.now()

    async def now(self) -> tuple[Snapshot, Survey]:
        """In this order, so that an edit between the two counts as a later one."""
        assert self._snapshots
        return await self._snapshots.take(), await Survey.of(self.root)

    async def changed_since(self, snapshot: Snapshot) -> list[str]:
        assert self._snapshots
        return (await self._snapshots.work_since(snapshot)).names()

    async def aclose(self) -> None:
        if self._snapshots:
            self._snapshots.close()


class _Trial(Struct):
    """What came of checking changes in a new copy."""

    #: Why they did not pass.
    verdict: str | None
    #: The workspace that was copied, and all that was done to the copy, by the checks too.
    base: Snapshot
    changes: Changes
    #: Those of the paths that were asked about which the checks made themselves.
    made: set[bytes]


class Entrant:
    """Making one checks its options and its prompt, and starts nothing."""

    def __init__(self, position: int, agent: AgentChoice, task: Task, workspace: Workspace) -> None:
        self._position, self._task, self._workspace = position, task, workspace
        self._history = history_of(agent, task.options)
        check_options({"history": self._history})
        self._recorder: Recorder | None = None
        self._configs = [_with_defaults(config, workspace.cwd) for config in configs(agent, task.options)]
        try:
            core = SessionCore(self._configs, {})
        except Unsupported as error:
            if "sandbox" in error.options:
                error.args = (f"{error} A race has a sandbox unless you pass sandbox=False, or --no-sandbox.",)
            raise
        if not task.on_progress:
            check_someone_answers(core)
        only_turn(Session(core), task.prompt, task.output, task.until)
        self.links = [link for each in core.chain for link in each.links]
        self.entry: RaceEntry[Any] = RaceEntry(core.link.id, "stopped")
        self.has_ended = False
        self._turn: Turn[Any] | None = None
        #: Once it has passed: its changes, and the workspace with which they did.
        self._passed: tuple[Changes, Snapshot] | None = None
        #: The empty folders that it has made, which git would not see.
        self._folders: list[bytes] = []

    def spending(self) -> list[Usage]:
        return spending(self._turn) if self._turn else []

    async def compete(self, on_passed: Callable[["Entrant"], None], spent_by_others: Callable[[], list[Usage]]) -> None:
        """Cancelling this stops the entry, which keeps what it has done."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                await self._work(await stack.enter_async_context(replica(self._workspace.survey)), spent_by_others)
                self.entry = replace(self.entry, outcome="passed")
            except asyncio.CancelledError:
                pass
            except TackroomError as error:
                how: Any = "failed" if isinstance(error, ChecksFailed) else "error"
                self.entry = replace(self.entry, outcome=how, error=error)
            self.has_ended = True
            if self.entry.outcome == "passed":
                on_passed(self)
            await self._report(self.entry)

    async def apply(self) -> None:
        assert self._passed
        (changes, base), workspace, name = self._passed, self._workspace, self.entry.agent
        try:
            for trials_left in range(TRIALS, -1, -1):
                if not (edited := await workspace.changed_since(base)):
                    break
                if not trials_left:
                    raise TackroomError(f"The workspace keeps changing, last in {listed(edited)}.")
                await self._report(Notice(f"{listed(edited)} changed meanwhile, so the combined files are checked."))
                trial = await self._try(changes)
                if trial.verdict:
                    raise ChecksFailed(f"Combined with the later edits to {listed(edited)}, {trial.verdict}")
                changes, base = trial.changes, trial.base
            await self._describe(changes)
            written = await apply(self._for_the_workspace(changes))
            folders.make(workspace.root, self._folders)
            if self._recorder:
                self._recorder.keep(written, applied=True)
        except Collision as error:
            colliding = f"its changes collide with later edits to {listed(error.paths)}"
            error.args = (f"{name} passed, but {colliding}. Nothing was applied.",)
            error.agent, error.partial = name, self.entry.result
            raise
        except TackroomError as error:
            error.args = (f"{name} passed, but nothing was applied. {error}",)
            error.agent, error.partial = name, self.entry.result
            raise

    async def _work(self, copy: Replica, spent_by_others: Callable[[], list[Usage]]) -> None:
        if copy.left_out:
            await self._report(Notice(f"The copy lacks {listed(copy.left_out)}: ignored, and too large.", "warning"))
        await self._take_out_what_it_denies(copy)
        folders.make(copy.top, folders.empty(self._workspace.root, self._workspace.start.untracked_folders()))
        with contextlib.closing(Snapshots(copy.top, is_a_copy=True)) as snapshots:
            before, ignored = await snapshots.take(), await copy.ignored_files()
            try:
                await self._take_turn(copy, spent_by_others)
            except (TackroomError, asyncio.CancelledError):
                if self.entry.conversation and self.entry.result and self.entry.result.changed_files:
                    with contextlib.suppress(TackroomError):
                        self._offer((await outcome(copy, snapshots, before, ignored)).changes)
                raise
            done = await outcome(copy, snapshots, before, ignored)
        if done.held_back:
            moved = f"It moved {listed(done.held_back)} onto an ignored file of yours. That is not applied."
            await self._report(Notice(moved, "warning"))
        self._passed, self._folders = (done.changes, self._workspace.start), done.folders
        try:
            if done.left_out:
                with contextlib.suppress(Collision):  # That is for the winner's `apply` to say.
                    await self._confirm(done.changes, done.left_out, done.new)
        finally:
            self._offer(self._passed[0])
        await self._describe(self._passed[0])

    def _offer(self, changes: Changes) -> None:
        if self._recorder and self.entry.conversation:
            self._recorder.keep(self._for_the_workspace(changes), applied=False)

    def _for_the_workspace(self, changes: Changes) -> Changes:
        return replace(changes.moved_to(self._workspace.root), under=os.fsencode(self._workspace.under))

    async def _take_out_what_it_denies(self, copy: Replica) -> None:
        """An agent's own rule that names a secret by its full path would not cover the copy of it."""

        def denied(cwd: Path) -> re.Pattern[str]:
            patterns: list[str] = []
            for link in self.links:
                if hidden := link.spec.hidden_paths:
                    options = replace(link.options, cwd=cwd)
                    named = hidden(options, environment(link.spec, options))
                    patterns += (expression(cwd.resolve(), each) for each in named)
            return re.compile("|".join(patterns), re.IGNORECASE | re.DOTALL)

        root = self._workspace.root
        there = await asyncio.to_thread(denied, self._workspace.cwd)
        if there.pattern:
            here = await asyncio.to_thread(denied, copy.top / self._workspace.under)
            for path in {*await copy.ignored_files(), *self._workspace.survey.outside_git()}:
                file = copy.top / path
                if there.fullmatch(f"{root}/{path}") and not here.fullmatch(str(file)) and file.is_file():
                    file.unlink()

    async def _take_turn(self, copy: Replica, spent_by_others: Callable[[], list[Usage]]) -> None:
        task, relocation = self._task, copy.environment.relocation
        if self._history:
            self._recorder = Recorder(Store.of(cast(Any, self._history)), "race", cwd=self._workspace.cwd)
            self._recorder.moved[str(copy.top)] = str(self._workspace.root)
        core = SessionCore(self._configs_in(copy), {"history": self._recorder})
        core.spent_elsewhere = spent_by_others
        parts = task.prompt if isinstance(task.prompt, list | tuple) else [task.prompt]
        prompt: list[Any] = [relocation.text(part) if isinstance(part, str) else part for part in parts]
        turn = self._turn = only_turn(Session(core), prompt, task.output, self._until_in(copy))
        try:
            async with turn:
                async for event in turn:
                    await self._report(event)
        except BudgetExceeded as error:
            error.args = (str(error).replace("The session", "The race").partition(" Resume")[0],)
            raise
        finally:
            try:
                result: Result[Any] | None = turn.result
            except TackroomError as error:
                result = error.partial
            if result:
                move = str(copy.top), str(self._workspace.root)
                text, diff = result.text.replace(*move), result.diff and result.diff.replace(*move)
                recorder = self._recorder  # The agent's own session belongs to the copy, and cannot be resumed.
                stored = recorder.id if recorder and recorder.conversation.turns and not recorder.problem else None
                result = replace(result, text=text, diff=diff, session_id=stored)
                self.entry = replace(self.entry, agent=result.agent, result=result, conversation=stored)
        if turn.result.stop_reason == "cancelled":  # The agent's own doing, so no check has run.
            raise TackroomError("The agent cancelled its turn.", agent=self.entry.agent, partial=turn.result)

    async def _confirm(self, changes: Changes, touched: list[str], new: list[FileChange]) -> None:
        """A new file that git ignores is applied too, if the checks cannot do without it."""
        await self._report(Notice(f"Checking again without {listed(touched)}, which the changes leave out."))
        trial = await self._try(changes, new)
        if trial.verdict and (needed := [file for file in new if file.path not in trial.made]):
            trial = await self._try(replace(changes, files=[*changes.files, *needed]))
        if trial.verdict:
            problem = f"The work passes only with changes that cannot be applied, to {listed(touched)}."
            raise ChecksFailed(
                f"{problem} Without them, {trial.verdict}", agent=self.entry.agent, partial=self.entry.result
            )
        self._passed = trial.changes, trial.base

    async def _try(self, changes: Changes, asked: list[FileChange] | None = None) -> _Trial:
        base, survey = await self._workspace.now()
        events: list[Event] = []
        async with replica(survey) as copy:
            folders.make(copy.top, folders.empty(self._workspace.root, base.untracked_folders()))
            with contextlib.closing(Snapshots(copy.top, is_a_copy=True)) as snapshots:
                before = await snapshots.take()
                written = await apply(changes.moved_to(copy.top))
                folders.make(copy.top, self._folders)
                until = replace(self._until_in(copy), rounds=1, protect=[])
                checker, link = Checker(until, Tracker(Snapshots), events.append), self._link_in(copy)
                async with runner(link) as run:
                    failed = await checker.round(1, run, link, snapshots)
                passed = await snapshots.changes_since(before)
            disk, seen = Disk(passed.root), {file.path for file in passed.files}
            unseen = [replace(file, after=disk.read(file.path)) for file in written.files if file.path not in seen]
            passed.files.extend(file for file in unseen if file.before != file.after)
            made = {file.path for file in asked or () if disk.stat(file.path)}
        if result := self.entry.result:
            self.entry = replace(self.entry, result=replace(result, checks=[*result.checks, *checker.checks]))
        for event in events:
            if isinstance(event, Check):
                await self._report(event)
        return _Trial(checker.verdict(failed) if failed else None, base, passed, made)

    async def _describe(self, changes: Changes) -> None:
        """Have the result tell of these very changes."""
        result, changes = self.entry.result, replace(self._for_the_workspace(changes), unsaved=[])
        assert result
        self.entry = replace(
            self.entry, result=replace(result, changed_files=changes.names(), diff=await patch(changes))
        )

    def _configs_in(self, copy: Replica) -> list[AgentConfig]:
        (cwd := copy.top / self._workspace.under).mkdir(parents=True, exist_ok=True)

        def moved(config: AgentConfig) -> AgentConfig:
            name, options = registry.unpack(config)
            options |= in_a_copy(options, copy.environment, copy.borrowed, self._workspace.cwd) | {"cwd": cwd}
            if options.get("candidates"):
                options["candidates"] = [*map(moved, options["candidates"])]
            return AgentConfig(name, **options)

        return [*map(moved, self._configs)]

    def _link_in(self, copy: Replica) -> Link:
        return next(link for each in self._configs_in(copy) for link in fit(each).links if link.id == self.entry.agent)

    def _until_in(self, copy: Replica) -> Until:
        until = self._task.until
        return replace(until, commands=[copy.environment.relocation.command(each) for each in until.commands])

    async def _report(self, news: Event | RaceEntry[Any]) -> None:
        if self._task.on_progress and inspect.isawaitable(pending := self._task.on_progress(self._position, news)):
            await pending


def _with_defaults(config: AgentConfig, cwd: Path) -> AgentConfig:
    name, given = registry.unpack(config)
    for option in ("resume", "fork"):
        if given.get(option) is not None:
            raise InvalidInput(f"A race begins new conversations, each in a folder of its own. Leave out `{option}`.")
    if given.get("cwd") is not None and Path(given["cwd"]).expanduser().resolve() != cwd.resolve():
        raise InvalidInput("A race's entries all start from one folder. Give `cwd` to the race itself.")
    defaults = {key: value for key, value in (("permissions", "edit"), ("sandbox", True)) if given.get(key) is None}
    options: dict[str, Any] = given | defaults | {"cwd": cwd, "track_changes": True}
    options.pop("history", None)
    if candidates := options.get("candidates"):
        shared: dict[str, Any] = options | {"candidates": None}
        options["candidates"] = [
            _with_defaults(AgentConfig(id, **shared | own), cwd) for id, own in map(registry.unpack, candidates)
        ]
    return AgentConfig(name, **options)
