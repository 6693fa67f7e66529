"""The tools of `tackroom mcp`. A call chooses among what the command's flags offer, and gets nothing beyond them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict, replace

from .._agents import discovery, registry
from .._agents.prepare import search_env
from .._errors import InvalidInput, SessionNotFound, TackroomError
from .._events import Check, Event, Handoff, Notice, PermissionRequest, Result, Retry, ToolCall
from .._extras import extra_for, install_command
from .._options import AgentConfig, Options, Until, check_options
from .._permissions import Decision, unwrap
from .._policy.policy import Policy
from .._server.mcp_stdio import Json, LongTool, Report
from .._session.api import session as open_session
from .._session.api import stream
from .._session.entrant import RaceEntry
from .._session.race import race
from .._workspace.tracked import tracks_by_default
from ..history._recorder import Recorder
from ..history._store import Conversation, Store, folder_key
from ..terminal import _lines
from ..terminal._stops import CUT_SHORT
from ._failures import notes, warn
from ._selection import AgentSelection

MOST_ENTRIES = 8
_TOO_DEEP = "Agents may not call agents any deeper here. Do this yourself. The limit is `tackroom mcp --max-depth`."
_NO_RACE = "A race edits files and runs commands, so it needs `tackroom mcp --permissions edit --sandbox`."


class Delegation:
    """Each call starts its own agents and ends them. A conversation goes on from the `store`."""

    def __init__(self, selection: AgentSelection, until: Until | None, store: Store) -> None:
        self._selection, self._until, self._store = selection, until, store
        open_session(selection.agent(), **selection.options)  # A mistake in the flags stops us here.
        named = [name for name in selection.names if registry.parse(name)[0] != registry.AUTO]
        is_limited = selection.names_agents and named == selection.names
        others = [] if is_limited else filter(self._is_usable, selection.ids())
        self._offered = list(dict.fromkeys([*named, *others]))
        if selection.asks([*selection.names, *self._offered]):
            raise click.UsageError("Nobody can be asked over MCP. Pass --permissions or --allow to decide ahead.")
        self._options = {name: self._options_of(selection.agent([name])[0]) for name in self._offered}
        self._racers = [name for name, options in self._options.items() if _may_race(options)]
        #: The agents that each conversation was last given to.
        self._chosen: dict[str, list[str]] = {}

    def withheld(self, *, is_too_deep: bool) -> dict[str, str]:
        if is_too_deep:
            return {tool.name: _TOO_DEEP for tool in self.tools()}
        return {} if self._racers else {"race": _NO_RACE}

    def tools(self) -> list[LongTool]:
        only_reads = self._only_reads(self._offered)
        may = "It can read the project, but not change it." if only_reads else "It works in this project's files."
        agent = {"type": "string", "description": f"By default {', or else '.join(self._selection.names)}."}
        agent_choice = {"agent": agent | {"enum": self._offered}} if self._offered else {}
        ask = LongTool(
            "ask",
            f"Ask another coding agent for a second opinion, or give it a task. {may} It has not seen your "
            "conversation, so say all that it needs to know. The result has its `answer`, and a `session`.",
            {
                "prompt": {"type": "string", "description": "The question or the task."},
                **agent_choice,
                "session": {
                    "type": "string",
                    "description": "An earlier result's, to go on with that conversation.",
                },
            },
            ["prompt"],
            partial(_with_notes, self._ask),
            read_only=only_reads,
        )
        ref = "A branch or commit, for all since this branch left it, or a range A..B. By default what is uncommitted."
        review = LongTool(
            "review",
            "Have another coding agent review a change in this git repository. The result lists its `findings`.",
            {"ref": {"type": "string", "description": ref}, **agent_choice},
            [],
            partial(_with_notes, self._review),
            read_only=True,
        )
        entries = {"type": "array", "items": {"type": "string", "enum": self._racers}, "maxItems": MOST_ENTRIES}
        check = {"type": "string", "description": "The shell command that the work must pass, such as `pytest -q`."}
        fixed = f" The checks are: {'; '.join(self._until.commands)}" if self._until else ""
        contest = LongTool(
            "race",
            "Give several coding agents one task, each in a private copy of the project. The work of the first to "
            f"pass the checks is applied to the project's files.{fixed}",
            {
                "prompt": {"type": "string", "description": "The task, with all that they need to know."},
                "agents": entries | {"description": "The entries. One agent may be named several times."},
                **({} if self._until else {"until": check}),
                "apply": {"type": "boolean", "description": "If false, change nothing and return the winner's `diff`."},
            },
            ["prompt", "agents", *([] if self._until else ["until"])],
            partial(_with_notes, self._race),
        )
        return [ask, review, contest]

    async def _ask(self, report: Report, prompt: str, agent: str | None = None, session: str | None = None) -> Json:
        selection, stored = self._selection, self._stored(session) if session else None
        names = [agent] if agent else self._names_for(stored)
        tracks = not self._only_reads(names) and await asyncio.to_thread(tracks_by_default, selection.cwd, warn)
        recorder = Recorder(self._store, "run", stored)
        options: Json = {"track_changes": tracks, "history": recorder, **selection.options}
        result: Result[Any] | None
        try:
            async with stream(selection.agent(names), prompt, until=self._until, **options) as turn:
                async for event in turn:
                    _pass_on_warning(event)
                    if news := _news(event, selection.cwd):
                        await report(news)
            result, error = turn.result, _shortfall(turn.result)
        except TackroomError as failure:
            result, error = failure.partial, str(failure)
        if result is None:
            return {"error": error}
        self._chosen[recorder.id] = names
        refused = [f"{each.kind} `{_lines.subject(each, selection.cwd)[:200]}`" for each in result.denied]
        facts = {
            "error": error,
            "session": recorder.id,
            "agent": result.agent,
            "changed_files": result.changed_files,
            "refused": list(dict.fromkeys(refused)),
        }
        return {"answer": result.text} | _given(facts)

    async def _review(self, report: Report, ref: str = "HEAD", agent: str | None = None) -> Json:
        try:
            llm = await asyncio.to_thread(import_module, "tackroom.llm")  # Other calls would feel its seconds.
        except ImportError as error:
            if not (extra := extra_for(error)):
                raise
            return {"error": f"A review needs the {extra!r} extra. Install it with: {install_command(extra)}"}
        from ._bot_options import _engine as engine_for
        from .review import change_of

        # A bot may call each server that it is given, which this command's policy need not allow.
        selection = self._selection.without("mcp_servers")
        change = await change_of(selection.cwd, ref)
        if not change["diff"].strip():
            return {"error": "There are no changes to review. For what a branch has committed, give its base as `ref`."}
        await report("Reviewing")
        names = [agent] if agent else selection.names
        # In a sandbox a bot runs any command.
        options = selection.options | ({} if all(map(_may_run_commands, self._of(names))) else {"sandbox": False})
        outcome = await llm.review(**change, engine=engine_for(selection, names), on_notice=warn, **options)
        return {"findings": outcome.findings, "complete": outcome.complete} | _given(asdict(outcome) | {"usage": None})

    async def _race(
        self, report: Report, prompt: str, agents: list[str], until: str | None = None, apply: bool = True
    ) -> Json:
        if until:
            self._check_allowed(until, agents)

        async def on_progress(position: int, event: Event | RaceEntry[Any]) -> None:
            _pass_on_warning(event)
            if news := event.outcome if isinstance(event, RaceEntry) else _news(event, self._selection.cwd):
                await report(f"{agents[position]}: {news}")

        options: Json = {"history": self._selection.keeps_history(), **self._selection.options}
        entrants, checks = self._selection.agent(agents), self._until or until or ""
        try:
            won = await race(entrants, prompt, until=checks, apply=apply, on_progress=on_progress, **options)
        except TackroomError as error:
            diff = error.partial.diff if error.partial and any(e.outcome == "passed" for e in error.entries) else None
            return _given({"error": str(error), "entries": [*map(_entry, error.entries)], "diff": diff})
        winner = won.winner
        return {
            "answer": winner.text,
            "winner": winner.agent,
            "applied": apply,
            "changed_files": winner.changed_files,
            "entries": [*map(_entry, won.entries)],
            **({} if apply else {"diff": winner.diff}),
        }

    def _check_allowed(self, command: str, names: Sequence[str]) -> None:
        """The caller's check is a command like any that the entries might run."""
        request = PermissionRequest("", "", "shell", command, command)
        for name in names:
            verdict = Policy(self._options[name], ()).judge(request)
            if not (isinstance(verdict, Decision) and verdict.allowed):
                raise InvalidInput(f"The flags of `tackroom mcp` do not let {name} run that check. Choose another.")

    def _stored(self, id: str) -> Conversation:
        """Only by its whole id, so that a caller cannot come upon the user's other conversations."""
        stored = self._store.get(id.strip())
        if stored is None or stored.cwd != folder_key(self._selection.cwd):
            raise SessionNotFound(f"There is no session {id[:100]!r} in this folder. Leave it out to start a new one.")
        return stored

    def _names_for(self, stored: Conversation | None) -> list[str]:
        usual = self._selection.names
        if stored is None:
            return usual
        owner = (stored.session_id or stored.agent).partition(":")[0]
        chosen = self._chosen.get(stored.id, usual)
        for names in (chosen, *([name] for name in self._offered)):
            if owner in (registry.parse(name)[0] for name in names):
                return names
        return chosen

    def _is_usable(self, id: str) -> bool:
        """It is installed, and can honour the flags."""
        try:
            [link] = open_session(self._selection.agent([id]), **self._selection.options).chain
            spec, options = registry.lookup(registry.unpack(link)[0]), self._options_of(link)
            discovery.find(spec, search_env(options), options.binary)
        except TackroomError:
            return False
        return True

    def _options_of(self, config: AgentConfig) -> Options:
        return check_options({**self._selection.options, **registry.unpack(config)[1]})

    def _of(self, names: Sequence[str]) -> list[Options]:
        """For `auto`, those of every agent that it might be."""
        return [self._options[name] for name in (names if set(names) <= set(self._offered) else self._offered)]

    def _only_reads(self, names: Sequence[str]) -> bool:
        policies = [unwrap(each.permissions) for each in self._of(names)]
        return not self._until and all(
            preset in ("deny", "read-only") and not any(layer.allow for layer in layers) for layers, preset in policies
        )


def _may_run_commands(options: Options) -> bool:
    preset = unwrap(options.permissions)[1]
    return preset == "allow" or (preset in ("read-only", "edit") and options.sandbox is not None)


def _may_race(options: Options) -> bool:
    """Unless told otherwise a race adds a sandbox, where "edit" would also run commands."""
    preset = unwrap(options.permissions)[1]
    return preset == "allow" or (preset == "edit" and options.sandbox is not None)


async def _with_notes(tool: Callable[..., Awaitable[Json]], report: Report, **arguments: Any) -> Json:
    notes.set(kept := list[str]())
    try:
        answer = await tool(report, **arguments)
    except TackroomError as error:
        answer = {"error": str(error)}
    return answer | _given({"notes": list(dict.fromkeys(kept))})


def _given(facts: Json) -> Json:
    return {name: value for name, value in facts.items() if value}


def _shortfall(result: Result[Any]) -> str | None:
    if result.stop_reason != "done":
        return CUT_SHORT.get(result.stop_reason, "The agent cancelled its turn.")
    return None if result.text.strip() or result.changed_files or result.checks else "The agent gave no answer."


def _entry(entry: RaceEntry[Any]) -> Json:
    return _given({"agent": entry.agent, "outcome": entry.outcome, "reason": entry.error and str(entry.error)})


def _pass_on_warning(event: object) -> None:
    if isinstance(event, Notice) and event.level == "warning":
        warn(event.text)


def _news(event: Event, cwd: Path) -> str | None:
    match event:
        case ToolCall():
            return _lines.tool(replace(event, parent_id=None), cwd, ("", "")).plain
        case Check():
            return _lines.check(event)[0].plain
        case Retry():
            return f"Trying again: {event.reason}"
        case Handoff():
            return f"{event.to_agent} takes over: {event.cause}"
    return None
