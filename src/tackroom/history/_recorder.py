"""Writes one conversation to the store as it happens, and takes its turns back."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .._errors import InvalidInput, TackroomError
from .._events import Done, PermissionRequest, Question, TextDelta, ToolCall, ToolResult
from .._options import StrPath
from .._permissions import Decision
from .._process.secrets import Secrets
from .._transcript import Answered, Briefing, Entry, Failed, Item, Prompted, Undone, briefing
from ._masking import Masker
from ._schema import stamp
from ._store import Absence, Busy, Conversation, NotSaved, Source, Store, folder_key

if TYPE_CHECKING:
    from .._workspace.changes import Changes

#: Seconds for which entries are gathered into one write, where nobody is waiting to read them.
GATHER = 0.25
LONGEST_TITLE = 80
#: The most bytes that are kept to undo one turn, compressed.
LARGEST_CHANGES = 2**29


class Recorder:
    """One writer's hold on a conversation, which is `stored` already or is added with its first turn.

    Where the file cannot be written, the conversation moves to a store in memory, and moves back once it can. A
    server's recorder raises `NotSaved` then, and any other goes on and has the reason in `problem`.

    `facts` are fields of the `Conversation` that the caller decides on, and a session therefore leaves alone.
    """

    def __init__(self, home: Store, source: Source, stored: Conversation | None = None, **facts: Any) -> None:
        self.home = self.store = home
        self.source = source
        self._facts: dict[str, Any] = facts | ({"cwd": folder_key(facts["cwd"])} if "cwd" in facts else {})
        now = datetime.now(UTC)
        new: dict[str, Any] = {
            "id": secrets.token_hex(8),
            "agent": "",
            "cwd": "",
            "permissions": "deny",
            "expires": source == "run",
        }
        self.conversation = stored or Conversation(**new | self._facts, source=source, created_at=now, updated_at=now)
        self.id = self.conversation.id
        self.problem: TackroomError | None = None
        #: The requests and questions that have no answer yet, under ids of ours: an agent may reuse its own.
        self.waiting: dict[str, PermissionRequest | Question] = {}
        #: Called after each write. With it, entries are written as they come.
        self.on_written: Callable[[], object] | None = None
        #: A folder that will be gone, such as a race's copy, and the one to name in its place.
        self.moved: dict[str, str] = {}
        self.is_served = source in ("server", "editor")
        self._claimed = False
        #: How many entries the file had when we last could write to it.
        self._at_home = 0
        self._masker = Masker(Secrets())
        self._session_id: Callable[[], str | None] = lambda: None
        self._unwritten: list[Item] = []
        self._since = now
        self._timer: asyncio.Handle | None = None

    def claim(self) -> None:
        """Keep other writers out until the turn ends, or until `release`. Raises `Busy` if one is in."""
        if self._claimed:
            return
        self._go_home()
        try:
            if self.is_served and self.problem:
                raise self.problem
            self.store.claim(self.conversation)
        except Busy:
            raise
        except TackroomError as error:
            if self.is_served:
                raise
            self._leave_home(error)
            self.store.claim(self.conversation)
        self._claimed = True
        self.conversation = self.store.get(self.id) or self.conversation

    def release(self) -> None:
        if self._claimed:
            self._finish(lambda: None)

    def begin(
        self, prompt: Prompted, known: Secrets, session_id: Callable[[], str | None], cwd: StrPath, **facts: str
    ) -> None:
        """Start a turn. `session_id` gives the agent's, once there is a new one that is worth resuming."""
        self.conversation = replace(self.conversation, cwd=self.conversation.cwd or folder_key(cwd))
        self.claim()
        self._masker, was = Masker(known, self.moved), self.conversation
        if self.source != "race":  # Its agent's session belongs to a copy that will be gone.
            self._session_id = session_id
        title = was.title or " ".join(known.mask(prompt.text[:10_000]).split())[:LONGEST_TITLE]
        values: dict[str, Any] = {name: self._facts.get(name, value) for name, value in facts.items()}
        values |= {"title": title, "turns": was.turns + 1, "source": self.source}
        values["expires"] = was.expires and self.source == "run"
        rows = self._masker.rows([prompt], datetime.now(UTC))

        def write() -> None:
            self.store.update(self.id, values | {"updated_at": stamp()})
            self.store.append(self.id, rows)

        self._write(write)
        self.conversation = replace(was, **values)

    def add(self, item: Item) -> None:
        if type(item) is not TextDelta:
            if isinstance(item, PermissionRequest | Question):
                self.waiting[id := secrets.token_hex(8)] = item
                item = replace(item, id=id)
            elif isinstance(item, ToolResult):  # The agent has withdrawn any request for that call.
                for id, asked in list(self.waiting.items()):
                    if isinstance(asked, PermissionRequest) and asked.tool_call_id == item.id and asked.pending:
                        del self.waiting[id]
        self._unwritten.append(item)
        if self._timer is None:
            loop, self._since = asyncio.get_running_loop(), datetime.now(UTC)
            self._timer = loop.call_soon(self._flush) if self.on_written else loop.call_later(GATHER, self._flush)

    def expect(self, asked: PermissionRequest | Question, answer: asyncio.Future[Any]) -> None:
        """Record the answer to what was just added, when it comes."""

        def answered(_: object = None) -> None:
            id = next((id for id, each in self.waiting.items() if each is asked), None)
            if id is None or answer.cancelled() or answer.exception():
                return
            del self.waiting[id]
            given: Decision | Sequence[str] | None = answer.result()
            if not isinstance(given, Decision):
                self.add(Answered(id, given is not None, ", ".join(given or ())))
            elif not given.cancelled:
                self.add(Answered(id, given.allowed, given.reason))

        answered() if answer.done() else answer.add_done_callback(answered)

    def end(self, last: Done | Failed, changes: "Changes | None", *, agent: str, told: bool) -> None:
        """`told` says that the agent has heard of every undo. A server's turn that is not in the file is no success."""
        self.waiting.clear()
        self._flush()
        self._go_home()
        kept = _encoded(changes) if changes and self.source != "race" else None
        # Its first row lets go of the text that the masker held back.
        *held, ending = self._masker.rows([last], datetime.now(UTC))

        def write() -> None:
            rows = [*held, ending]
            if self.problem and self.is_served:
                cause = f"{last.message} " if isinstance(last, Failed) else ""
                rows[-1:] = self._masker.rows([Failed("not_saved", f"{cause}{self.problem}", "NotSaved")], ending.at)
            self.store.append(self.id, rows)
            if kept:
                self.store.keep_changes(self.id, *kept)
            values = {"agent": self._facts.get("agent", agent), "updated_at": stamp()}
            self.store.update(self.id, values | ({"told": self.store.last_number(self.id)} if told else {}))

        self._finish(write)
        self._session_id = lambda: None

    def keep(self, changes: "Changes", *, applied: bool) -> None:
        """The work of a race's entry, which a redo can apply. Once the race has `applied` it, it is like any run."""

        def write() -> None:
            self.store.update(self.id, {"expires": applied, "updated_at": stamp()})
            if changes:
                self.store.keep_changes(self.id, *_encoded(changes), None if applied else "never applied")

        self.claim()
        self._finish(write)

    async def move(self, *, redo: bool, turn: int | None = None) -> "tuple[Undone, Changes] | None":
        """Take back that turn or the last to change files, or put one back. Gives its entry and what it had done."""
        from .._workspace.applying import apply
        from .._workspace.changes import Changes

        if not self.conversation.turns:
            return None
        self.claim()
        try:
            if turn is None:
                _, turn = await next_to_move(self.store, redo=redo, id=self.id) or (None, 0)
            elif self.store.undoable(self.id, turn - 1).get(turn) != redo:
                return None
            if not turn:
                return None
            changes = Changes.decode(self.store.changes(self.id, turn))
            if not changes.top.is_dir():
                raise InvalidInput(f"That turn worked in {changes.top}, which is no longer there.")
            # If we are killed right after this, the next try finds nothing to write, and only marks the turn.
            written = await apply(changes, backwards=not redo)
            undone = Undone(turn, [written.name(file.path) for file in written.files], redo)
            rows = self._masker.rows([undone], datetime.now(UTC))
            absence: Absence = "found gone" if changes.files and not written.files else "undone"

            def write() -> None:
                self.store.mark(self.id, turn, None if redo else absence)
                self.store.append(self.id, rows)

            self._finish(write)
            return undone, changes
        finally:
            self.release()

    def briefing(self) -> Briefing:
        """The latest turns. One that nothing came of is left out: the user has seen it fail."""
        entries: list[Entry] = []
        self._flush()
        for turn in reversed(range(self.conversation.turns)):
            earlier = self.store.entries(self.conversation, slice(turn, turn + 1))
            if any(isinstance(entry.item, TextDelta | ToolCall) for entry in earlier):
                entries[:0] = earlier
            else:
                entries[:0] = [entry for entry in earlier if isinstance(entry.item, Undone)]
            if turn % 16 == 0 and briefing(entries).is_cut:
                break
        return briefing(entries)

    def save(self) -> None:
        """Another try to write what is only in memory. If that fails, others may go on from what the file has."""
        if not self._claimed:
            self._go_home()
            self.home.abandon(self.id)
        self._rest()

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        items, self._unwritten, self._timer = self._unwritten, [], None
        rows, session_id = self._masker.rows(items, self._since), self._session_id()

        def write() -> None:
            self.store.append(self.id, rows)
            if session_id:  # Saved early, so that a crash leaves it resumable.
                self.store.update(self.id, {"session_id": session_id})

        if rows or session_id:
            self._write(write)
        if session_id:
            self.conversation = replace(self.conversation, session_id=session_id)

    def _finish(self, write: Callable[[], None]) -> None:
        self._write(write, releasing=True)
        self._claimed = False
        if self.source in ("run", "race"):
            with contextlib.suppress(NotSaved):
                self.store.expire()
        self._rest()

    def _rest(self) -> None:
        if not self.is_served:
            self.home.rest()

    def _write(self, write: Callable[[], None], *, releasing: bool = False) -> None:
        def attempt() -> None:
            with self.store.releasing(self.id) if releasing else self.store.writing():
                write()

        try:
            attempt()
        except NotSaved as error:
            self._leave_home(error)
            attempt()
        if self.on_written:
            self.on_written()

    def _leave_home(self, problem: TackroomError) -> None:
        """A claim on the file stays, so that nobody adds to it what we would overwrite."""
        self.problem, self.store = problem, Store(None)
        with contextlib.suppress(TackroomError):
            self.home.copy(self.id, self.store)
        self.store.add(self.conversation)
        self.store.update(self.id, {"owner": "here" if self._claimed else None})
        self._at_home = self.store.last_number(self.id)

    def _go_home(self) -> None:
        if self.store is self.home:
            return
        with contextlib.suppress(TackroomError):
            if not self.home.holds(self.id):
                self.home.claim(self.conversation)
            if self.home.last_number(self.id) != self._at_home:  # Someone else has gone on with it there.
                self.home.abandon(self.id)
                return
            with contextlib.nullcontext() if self._claimed else self.home.releasing(self.id), self.home.writing():
                self.store.copy(self.id, self.home)
                self.home.update(self.id, {"owner": self.home.token(self.id)})
            self.store, self.problem = self.home, None


async def next_to_move(store: Store, *, redo: bool, id: str | None = None, root: bytes = b"") -> tuple[str, int] | None:
    """An undo on another branch finds nothing to take back. Once that turn's changes are back, it comes first."""
    from .._workspace.applying import are_in_place
    from .._workspace.changes import Changes

    for found in [] if redo else store.found_gone(id=id, root=root):
        if await are_in_place(Changes.decode(store.changes(*found))):
            return found
    return store.next_to_move(redo=redo, id=id, root=root)


def _encoded(changes: "Changes") -> tuple[bytes, bytes]:
    if len(data := changes.encode()) > LARGEST_CHANGES:
        data = replace(changes, files=[], unsaved=[*changes.unsaved, *(file.path for file in changes.files)]).encode()
    return changes.root, data
