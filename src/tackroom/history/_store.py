"""Conversations in one SQLite file, as numbered entries. A reader has only a cursor, so a slow one costs no memory."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from .._errors import InvalidInput, SessionNotFound, TackroomError
from .._events import to_json
from .._options import StrPath, checks
from .._transcript import Entry, Failed, Undone, read_item
from . import _locks, _schema
from ._schema import TABLES, stamp

#: A conversation that `expires` goes this long after its last turn, or once the later ones take this many bytes.
LONGEST_KEPT, MOST_KEPT = timedelta(days=90), 2**30
#: One `page` has about this many bytes, or one entry if that is larger.
PAGE = 256 * 1024
INTERRUPTED = Failed("interrupted", "Tackroom was stopped during this turn. Send a message to go on.")

Source: TypeAlias = Literal["library", "run", "chat", "race", "server", "editor"]
#: Why a turn's changes are not in place. An undo finds them gone on another branch, and a race applies one entry's.
Absence: TypeAlias = Literal["undone", "found gone", "never applied"]


class SandboxChoice(Struct, frozen=True):
    """The `Sandbox` that a server was asked for. Paths start in the conversation's folder."""

    read: list[str] = []
    write: list[str] = []
    network: list[str] = []


class Conversation(Struct, frozen=True, kw_only=True):
    """A stored conversation. `session_id` is the agent's, and `running` says whether a turn is under way.

    `source` is what took its last turn. One that `expires` is deleted in time.
    """

    id: str
    agent: str
    cwd: str
    permissions: str
    effort: str | None = None
    instructions: str | None = None
    sandbox: SandboxChoice | None = None
    title: str = ""
    session_id: str | None = None
    running: bool = False
    source: Source
    expires: bool = False
    turns: int = 0
    created_at: datetime
    updated_at: datetime


class Row(Struct):
    """An entry as it is written: its item in JSON, and the words by which it can be found."""

    at: datetime
    data: bytes
    words: str = ""


class NotSaved(TackroomError):
    """The store cannot be used, as when the disk is full."""


class Busy(InvalidInput):
    """Someone else is taking a turn in that conversation."""


_FIELDS = Conversation.__struct_fields__
_SELECT = f"SELECT {', '.join(_FIELDS).replace('running', 'owner IS NOT NULL')} FROM conversations"


def folder_key(cwd: StrPath) -> str:
    """The form in which folders are stored and compared."""
    return os.path.realpath(cwd).encode(errors="backslashreplace").decode()


class Store:
    """One file, which many processes use at once, or with no `path` a store in memory.

    Calls block, but only briefly: a commit in WAL mode does not wait for the disk. It opens on first use, and again
    after `close`.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = Path(os.path.realpath(path)) if path else None
        self._is_the_users = False
        self._connection: sqlite3.Connection | None = None
        self._locks: dict[str, _locks.TurnLock] = {}

    @classmethod
    def of(cls, history: bool | StrPath) -> "Store":
        """The store that a value of the option `history` names."""
        if not isinstance(history, bool):
            return cls(checks.path(history))
        store = cls(_schema.users_file() if history else None)
        store._is_the_users = history
        return store

    @classmethod
    def existing(cls, file: StrPath | None) -> "Store":
        store = cls.of(True if file is None else file)
        if file is not None and not os.path.isfile(store.path or ""):
            raise InvalidInput(f"There is no file {store.path}.")
        return store

    def open(self) -> sqlite3.Connection:
        if self._connection is None:
            with self._failing("keep conversations in"):
                self._connection = _schema.connect(self.path, with_earlier_files=self._is_the_users)
        return self._connection

    def check(self) -> None:
        """For a server, which does not start without its store."""
        try:
            self.open()
        except NotSaved as error:
            raise InvalidInput(str(error)) from None

    def close(self) -> None:
        while self._locks:
            self._locks.popitem()[1].release()
        self.rest()

    def rest(self) -> None:
        """Close the file, unless a turn is under way."""
        if self._connection and self.path and not self._locks:
            self._connection.close()
            self._connection = None

    def get(self, id: str) -> Conversation | None:
        self._recover(id)
        return next(iter(self._conversations("WHERE id = ?", _text(id))), None)

    def find(self, id: str) -> Conversation | None:
        """By its id, the start of that, or its agent's session id."""
        self._recover()
        id = _text(id).strip()
        found = self._conversations("WHERE id = ?1 OR session_id = ?1 ORDER BY updated_at DESC LIMIT 1", id)
        if id and not found:
            found = self._conversations("WHERE id >= ?1 AND id < ?1 || '~' LIMIT 4", id.lower())
        if len(found) > 1:
            some = ", ".join(each.id for each in found[:3]) + (" and more" if len(found) > 3 else "")
            raise InvalidInput(f"Several conversations start with {id!r}: {some}. Give more of the id.")
        return found[0] if found else None

    def to_resume(self, id: str) -> Conversation | None:
        """As `find`, but an agent's own id can be resumed even if the store cannot be read."""
        try:
            return self.find(id)
        except TackroomError:
            if ":" in id:
                return None
            raise
        finally:
            self.rest()

    def require(self, id: str) -> Conversation:
        if conversation := self.find(id):
            return conversation
        raise SessionNotFound(f"There is no stored conversation {id!r}. `tackroom sessions` lists them.")

    def latest(
        self,
        limit: int,
        offset: int = 0,
        *,
        cwd: StrPath | None = None,
        roots: Sequence[Path] = (),
        search: str = "",
        to_continue: bool = False,
    ) -> list[Conversation]:
        """`to_continue` leaves out those with no turn, and a race's entries whose work was not applied."""
        self._recover()
        tests, values = ["1"], []
        if cwd is not None:
            tests.append("cwd = ?")
            values.append(folder_key(cwd))
        if roots:
            tests.append(f"({' OR '.join(['instr(cwd || ?, ?) = 1'] * len(roots))})")
            values += [each for root in roots for each in (os.sep, os.path.join(folder_key(root), ""))]
        if len(words := _text(search).casefold().split()) > 100:
            raise InvalidInput("A search has at most 100 words.")
        for word in words:
            said = "SELECT 1 FROM words WHERE conversation = id AND instr(text, ?)"
            tests.append(f"(instr(casefold(title), ?) OR EXISTS ({said}))")
            values += [word, word]
        if to_continue:
            tests.append("turns AND (source != 'race' OR +expires)")
        query = f"WHERE {' AND '.join(tests)} ORDER BY updated_at DESC LIMIT ? OFFSET ?"
        return self._conversations(query, *values, limit, offset)

    def entries(self, conversation: Conversation, turns: slice = slice(None)) -> list[Entry]:
        start, stop, _ = turns.indices(conversation.turns)
        return self._entries("turn > ? AND turn <= ? ORDER BY turn, number", conversation.id, start, stop)

    def untold(self, id: str) -> list[Undone]:
        """The undos and redos that the agent has not heard of."""
        since = "number > (SELECT told FROM conversations WHERE id = ?1) ORDER BY number"
        entries = self._entries(f"""instr(data, CAST('{{"type":"undo"' AS BLOB)) = 1 AND {since}""", id)
        return [entry.item for entry in entries if isinstance(entry.item, Undone)]

    def page(self, id: str, after: int) -> list[tuple[int, bytes]]:
        """The next entries in their JSON form, with their numbers."""
        rows, size = [], 0
        query = "SELECT number, data FROM entries WHERE conversation = ? AND number > ? ORDER BY number"
        with self._failing("read"), contextlib.closing(self.open().execute(query, (id, after))) as cursor:
            for row in cursor:
                rows.append(row)
                if (size := size + len(row[1])) > PAGE:
                    break
        return rows

    def last_number(self, id: str) -> int:
        return self._read("SELECT max(number) FROM entries WHERE conversation = ?", id)[0][0] or 0

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All that is written inside happens, or none of it."""
        db = self.open()
        transaction = contextlib.nullcontext() if db.in_transaction else _schema.transaction(db)
        with self._failing("save the conversation in"), transaction:
            yield db

    def add(self, conversation: Conversation) -> None:
        """Unless it is there already."""
        values = {name: getattr(conversation, name) for name in _FIELDS if name not in ("running", "turns")}
        values |= {"created_at": stamp(conversation.created_at), "updated_at": stamp()}
        values["sandbox"] = conversation.sandbox and to_json(conversation.sandbox)
        with self.writing() as db:
            marks = ", ".join("?" * len(values))
            db.execute(
                f"INSERT OR IGNORE INTO conversations ({', '.join(values)}) VALUES ({marks})", [*values.values()]
            )

    def update(self, id: str, values: Mapping[str, Any]) -> None:
        with self.writing() as db:
            changes = ", ".join(f"{name} = ?" for name in values)
            db.execute(f"UPDATE conversations SET {changes} WHERE id = ?", [*values.values(), id])

    def append(self, id: str, rows: Sequence[Row]) -> None:
        """They are numbered from 1 with no gap, and belong to the latest turn."""
        with self.writing() as db:
            for (turn,) in db.execute("SELECT turns FROM conversations WHERE id = ?", (id,)).fetchall():
                numbered = enumerate(rows, self.last_number(id) + 1)
                values = [(id, number, turn, stamp(row.at), row.data) for number, row in numbered]
                db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", values)
                if words := "\n".join(row.words for row in rows if row.words):
                    db.execute("INSERT INTO words VALUES (?, ?)", (id, words.casefold()))
                self._grow(id, sum(len(row.data) + len(row.words) for row in rows))

    def claim(self, conversation: Conversation) -> None:
        """Add it if it is new, and keep every other writer out until `release`, or until this process ends."""
        id, lock = conversation.id, None
        try:
            with self.writing():
                self.add(conversation)
                if (stored := self.get(id)) and stored.running:
                    raise Busy("A turn is running in that conversation. Wait for it, or stop it.")
                lock = _locks.TurnLock(self.path) if self.path else None
                self.update(id, {"owner": lock.token if lock else "here"})
        except BaseException:
            if lock:
                lock.release()
            raise
        self._locks |= {id: lock} if lock else {}

    @contextlib.contextmanager
    def releasing(self, id: str) -> Iterator[None]:
        """A write with which a claim ends."""
        with self.writing():
            yield
            self.update(id, {"owner": None})
        self.abandon(id)

    def abandon(self, id: str) -> None:
        """End a claim with no write, as if we had been killed."""
        if lock := self._locks.pop(id, None):
            lock.release()

    def holds(self, id: str) -> bool:
        return id in self._locks

    def token(self, id: str) -> str:
        return self._locks[id].token

    def keep_changes(self, id: str, root: bytes, data: bytes, absence: Absence | None = None) -> None:
        """What the latest turn did to a work tree. Turns that were undone before it can no longer be put back."""
        with self.writing() as db:
            db.execute("DELETE FROM changes WHERE conversation = ? AND undone_at IS NOT NULL", (id,))
            db.execute(
                "INSERT OR REPLACE INTO changes SELECT id, turns, ?, ?, ?, ?, ? FROM conversations WHERE id = ?",
                (root, stamp(), absence and stamp(), absence, data, id),
            )
            self._grow(id, len(data))

    def next_to_move(self, *, redo: bool, id: str | None = None, root: bytes = b"") -> tuple[str, int] | None:
        """The conversation and the turn that an undo or a redo takes, in that conversation or else that work tree."""
        which = "undone_at IS NOT NULL ORDER BY undone_at" if redo else "undone_at IS NULL ORDER BY made_at"
        where = "conversation = ?" if id else "root = ? AND absence IS NOT 'never applied'"
        query = f"SELECT conversation, turn FROM changes WHERE {where} AND {which} DESC LIMIT 1"
        return next(iter(self._read(query, id or root)), None)

    def found_gone(self, *, id: str | None = None, root: bytes = b"") -> list[tuple[str, int]]:
        """The turns of which an undo found nothing, if they are later than the next to undo. The latest is first."""
        among = f"FROM changes WHERE {'conversation' if id else 'root'} = ?1"
        later = f"made_at > (SELECT coalesce(max(made_at), '') {among} AND undone_at IS NULL)"
        query = f"SELECT conversation, turn {among} AND absence = 'found gone' AND {later} ORDER BY made_at DESC"
        return self._read(query, id or root)

    def undoable(self, id: str, after_turn: int) -> dict[int, bool]:
        """The later turns whose changes are kept, and whether each is undone."""
        query = "SELECT turn, undone_at IS NOT NULL FROM changes WHERE conversation = ? AND turn > ?"
        return {turn: bool(undone) for turn, undone in self._read(query, id, after_turn)}

    def foreign_writes(self) -> int:
        """A number that changes whenever another process has written."""
        return int(self._read("PRAGMA data_version")[0][0])

    def killed_since(self, id: str, turn: int, root: Path) -> str | None:
        """A conversation in that work tree that lost its process, and so its changes, in a later turn than this."""
        self._recover()
        query = """
            SELECT id FROM changes, conversations JOIN entries AS ending ON ending.conversation = id
            WHERE changes.conversation = ?1 AND changes.turn = ?2 AND updated_at > made_at AND source != 'race'
            AND instr(cwd || ?3, ?4) = 1 AND ending.data = ?5
            AND (SELECT min(at) FROM entries WHERE conversation = id AND turn = ending.turn) > made_at LIMIT 1
        """
        found = self._read(query, id, turn, os.sep, os.path.join(folder_key(root), ""), to_json(INTERRUPTED))
        return str(found[0][0]) if found else None

    def changes(self, id: str, turn: int) -> bytes:
        return bytes(self._read("SELECT data FROM changes WHERE conversation = ? AND turn = ?", id, turn)[0][0])

    def mark(self, id: str, turn: int, absence: Absence | None) -> None:
        """Work that is applied for the first time is the work tree's latest."""
        with self.writing() as db:
            this = "conversation = ? AND turn = ?"
            db.execute(
                f"UPDATE changes SET made_at = ? WHERE {this} AND absence = 'never applied'", (stamp(), id, turn)
            )
            if absence == "undone":  # This may have brought back what a later turn's undo found gone.
                later = "root = ? AND made_at > ? AND absence = 'found gone'"
                where = db.execute(f"SELECT root, made_at FROM changes WHERE {this}", (id, turn)).fetchall()
                db.executemany(f"UPDATE changes SET absence = 'undone' WHERE {later}", where)
            values = absence and stamp(), absence, id, turn
            db.execute(f"UPDATE changes SET undone_at = ?, absence = ? WHERE {this}", values)

    def copy(self, id: str, other: "Store") -> None:
        """Put the conversation in that store, in place of what it has of it."""
        with other.writing() as db:
            for table, column in TABLES.items():
                db.execute(f"DELETE FROM {table} WHERE {column} = ?", (id,))
                for row in self._read(f"SELECT * FROM {table} WHERE {column} = ?", id):
                    db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def delete(self, id: str) -> None:
        with self.writing():
            if (conversation := self.get(id)) and conversation.running and not self.holds(id):
                raise Busy("A turn is running in that conversation. Stop it first.")
            self._erase([id])
        self.abandon(id)
        with contextlib.suppress(sqlite3.Error):  # The log would otherwise have its words until they are overwritten.
            self.open().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def expire(self) -> None:
        """The latest stays, whatever its size."""
        expiring = "FROM conversations WHERE expires = 1"
        with self.writing():
            cutoff = stamp(datetime.now(UTC) - LONGEST_KEPT)
            self._erase(
                [id for (id,) in self._read(f"SELECT id {expiring} AND updated_at < ? AND +owner IS NULL", cutoff)]
            )
            if (excess := self._read(f"SELECT total(size) {expiring}")[0][0] - MOST_KEPT) > 0:
                for id, size in self._read(f"SELECT id, size {expiring} AND +owner IS NULL ORDER BY updated_at")[:-1]:
                    self._erase([id])
                    if (excess := excess - size) <= 0:
                        break

    def _erase(self, ids: Sequence[str]) -> None:
        for table, column in TABLES.items():
            self.open().executemany(f"DELETE FROM {table} WHERE {column} = ?", [(id,) for id in ids])

    def _grow(self, id: str, size: int) -> None:
        self.open().execute("UPDATE conversations SET size = size + ? WHERE id = ?", (size, id))

    def _recover(self, only: str | None = None) -> None:
        """End the turns whose process has died."""
        if self.path and self._orphans(only):
            with contextlib.suppress(NotSaved), self.writing():
                for id in self._orphans(only):
                    last = self._entries("1 ORDER BY number DESC LIMIT 1", id)
                    if last and type(last[0].item).__struct_config__.tag not in ("done", "error", "undo"):
                        self.append(id, [Row(datetime.now(UTC), to_json(INTERRUPTED))])
                    self.update(id, {"owner": None})
                _locks.sweep(self.path)

    def _orphans(self, only: str | None) -> list[str]:
        owned = self._read("SELECT id, owner FROM conversations INDEXED BY running WHERE owner IS NOT NULL")
        others = ((id, token) for id, token in owned if only in (None, id) and not self.holds(id))
        return [id for id, token in others if self.path and not _locks.is_held(self.path, token)]

    def _conversations(self, query: str, *values: object) -> list[Conversation]:
        rows = [dict(zip(_FIELDS, row, strict=True)) for row in self._read(f"{_SELECT} {query}", *values)]
        for row in rows:
            row["sandbox"] = row["sandbox"] and msgspec.json.decode(row["sandbox"])
        return msgspec.convert(rows, list[Conversation], strict=False)

    def _entries(self, query: str, id: str, *values: object) -> list[Entry]:
        rows = self._read(
            f"SELECT number, at, data, turn FROM entries WHERE conversation = ?1 AND {query}", id, *values
        )
        return [
            Entry(number, datetime.fromisoformat(at), read_item(msgspec.json.decode(data)), turn)
            for number, at, data, turn in rows
        ]

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._failing("read"):
            return self.open().execute(query, values).fetchall()

    @contextlib.contextmanager
    def _failing(self, to: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise NotSaved(f"Cannot {to} {self.path}: {getattr(error, 'strerror', None) or error}.") from None


def _text(given: str) -> str:
    if not isinstance(given, str):
        raise InvalidInput(f"An id or a search is text, not {type(given).__name__}.")
    return given.encode(errors="replace").decode()
