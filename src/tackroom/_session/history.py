"""A session with `history`: it goes on from what is stored, and stores each turn."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._agents import registry
from .._errors import InvalidInput, SessionNotFound, TackroomError, Unsupported
from .._events import Done, Notice, Result
from .._options import AcpAgent, AgentChoice, AgentConfig, Image, check_options
from .._permissions import unwrap
from .._transcript import Failed, Prompted
from ..history._recorder import Recorder
from ..history._store import INTERRUPTED, Store
from .chain import configs, fit
from .feed import Feed
from .undo import nothing_to_move

if TYPE_CHECKING:
    from .._workspace.changes import Changes
    from .core import SessionCore

BRIEFED = Notice("The agent has no session of its own to resume, so it is told the conversation so far.", "warning")


class SessionHistory:
    """`configs` is the caller's chain, set to resume the agent's own session where it can."""

    def __init__(self, history: Any, agent: AgentChoice, given: Mapping[str, Any]) -> None:
        links = [registry.unpack(each) for each in (agent if isinstance(agent, list | tuple) else [agent])]
        options, own = dict(given), links[0][1] if links else {}
        options |= {key: own.pop(key) for key in ("resume", "fork") if own.get(key) is not None}
        checked = check_options({"history": history} | {key: options.get(key) for key in ("resume", "fork")})
        store = history.home if isinstance(history, Recorder) else Store.of(history)
        named = checked.resume or checked.fork
        found = store.to_resume(named) if named and not isinstance(history, Recorder) else None
        if found and named != found.session_id:  # It is an id of ours, which no agent knows.
            if checked.fork and not found.session_id:
                raise InvalidInput(f"The agent has no session of {found.id} to branch from. Resume it instead.")
            options |= {"resume": None, "fork": checked.fork and found.session_id}
            if options.get("cwd") is None and os.path.isdir(found.cwd):
                options["cwd"] = found.cwd
        stored = found if checked.resume else None
        self.recorder = history if isinstance(history, Recorder) else Recorder(store, "library", stored)

        conversation, chain = self.recorder.conversation, [AgentConfig(name, **own) for name, own in links]
        #: How many of the stored turns the agent knows of, or is about to be told.
        self._known = conversation.turns
        self.needs_briefing = self._announces = False
        if not options.get("resume") and conversation.turns:
            ids = [name.id if isinstance(name, AcpAgent) else name for name, _ in links]
            if conversation.session_id and {conversation.session_id.partition(":")[0], registry.AUTO} & set(ids):
                with contextlib.suppress(InvalidInput, Unsupported):
                    self.configs = configs(chain, options | {"resume": conversation.session_id})
                    fit(self.configs[0])
                    return
            self.needs_briefing = self._announces = True
        self.configs = configs(chain, options)

    async def keep(
        self,
        core: "SessionCore",
        feed: Feed,
        parts: list[str | Image],
        take: Callable[[], Awaitable[Result[Any]]],
        changes: "Callable[[], Changes | None]",
    ) -> Result[Any]:
        """Take a turn, and store it."""
        recorder, had_problem = self.recorder, self.recorder.problem
        self._begin(core, parts)
        feed.tap(recorder.add, recorder.expect)
        last: Done | Failed = INTERRUPTED
        try:
            core.undo_stack.untold = [each.note() for each in recorder.store.untold(recorder.id) if each.files]
            known, self._known = self._known, recorder.conversation.turns
            if self._known > known + 1:  # It has gone on elsewhere, of which a running agent knows nothing.
                await self._start_over(core, recorder.conversation.session_id)
            result = await take()
            last = Done(result)
            return result
        except TackroomError as error:
            last = Failed.of(error)
            raise
        except Exception:
            last = Failed("internal", "Tackroom failed.")
            raise
        finally:
            feed.untap()
            recorder.end(last, changes(), agent=core.link.id, told=not core.undo_stack.untold)
            if recorder.problem and not had_problem:
                feed.put(Notice(f"This conversation is not being saved. {recorder.problem}", "warning"))

    def briefing(self, feed: Feed, changed_files: list[str] | None) -> str:
        text = self.recorder.briefing().text(changed_files)
        if text and self._announces:
            feed.put(BRIEFED)
        self._announces = False
        return text

    async def recovers(self, core: "SessionCore", error: TackroomError) -> bool:
        """Where the agent has lost its session, start a new one that will be briefed."""
        had_one = self.recorder.conversation.session_id is not None
        if not (isinstance(error, SessionNotFound) and had_one) or core.needs_briefing or core.closed:
            return False
        await self._start_over(core, None)
        return True

    async def move(self, *, redo: bool, tracking: bool) -> list[str]:
        moved = await self.recorder.move(redo=redo)
        if moved is None:
            all_undone = self.recorder.store.next_to_move(redo=True, id=self.recorder.id) is not None
            raise nothing_to_move(redo=redo, tracking=tracking, all_undone=all_undone)
        return moved[0].files

    def release(self) -> None:
        if not self.recorder.is_served:  # A server's outlives its sessions.
            self.recorder.save()

    def _begin(self, core: "SessionCore", parts: list[str | Image]) -> None:
        core.learn_secrets()

        def session_id() -> str | None:
            if not (connection := core.connection) or not (exchange := connection.exchange):
                return None
            if connection.session_id == self.recorder.conversation.session_id:
                return None
            has_landed = not (exchange.running or core.needs_briefing or isinstance(exchange.error, SessionNotFound))
            return connection.session_id if has_landed or exchange.did_something else None

        options, texts = core.link.options, [part for part in parts if isinstance(part, str)]
        prompt = Prompted("\n".join(texts) if parts else "/compact", len(parts) - len(texts))
        policy = unwrap(options.permissions)[1]
        preset = "ask" if callable(policy) else policy
        self.recorder.begin(prompt, core.secrets, session_id, options.cwd, agent=core.link.id, permissions=preset)

    async def _start_over(self, core: "SessionCore", session_id: str | None) -> None:
        connection = core.connection or await core.connect([])
        owner, _, own = (session_id or "").partition(":")
        resume = own if owner == connection.link.id and connection.link.capabilities.resume else None
        await connection.start_over(resume=resume)
        core.needs_briefing = self._announces = not resume
