"""Conversations on disk, as numbered events. Every reader has only a cursor, so a slow one costs no memory."""

import contextlib
import os
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from .._errors import InvalidInput, TackroomError
from .._transcript import Entry, read_item

FORMAT = 1
_APPLICATION = int.from_bytes(b"TkRm")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS conversations (id TEXT PRIMARY KEY, updated_at TEXT NOT NULL, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS events (
    conversation TEXT NOT NULL, id INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (conversation, id)
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
#: One read returns about this many bytes, or one event if that is larger.
PAGE = 256 * 1024


class SandboxChoice(Struct, frozen=True):
    """As `Sandbox`. Paths start in the session's folder."""

    read: list[str] = []
    write: list[str] = []
    network: list[str] = []


class Conversation(Struct, kw_only=True):
    """A stored conversation. `session_id` is the agent's, and `running` says whether a turn is under way."""

    id: str
    agent: str
    cwd: str
    permissions: str
    effort: str | None = None
    instructions: str | None = None
    #: If it is narrower than the server's.
    sandbox: SandboxChoice | None = None
    title: str = ""
    session_id: str | None = None
    running: bool = False
    updated_at: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))


class NotSaved(TackroomError):
    """The file cannot be written, as when the disk is full."""


class Store:
    """Calls block, but only briefly: a commit in WAL mode does not wait for the disk.

    What `save` and `append` cannot write is kept in memory, and read from there, until a `flush` succeeds.
    """

    def __init__(self, path: Path, *, exclusive: bool = False) -> None:
        self._path = path
        self._records: dict[str, Conversation] = {}
        self._events: dict[str, list[bytes]] = {}
        self._failing = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
            self._db = sqlite3.connect(path, timeout=0.5 if exclusive else 30, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise InvalidInput(f"Cannot keep conversations in {path}: {error}.") from None
        try:
            self._prepare(path, exclusive)
        except BaseException as error:
            self._db.close()
            if not isinstance(error, sqlite3.Error):
                raise
            cause = "another server is using it" if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else error
            raise InvalidInput(f"Cannot keep conversations in {path}: {cause}. Choose another file.") from None

    def _prepare(self, path: Path, exclusive: bool) -> None:
        if exclusive:
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        owner, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and owner != _APPLICATION:
            raise InvalidInput(f"{path} is some other database. Choose another file for the conversations.")
        if version > FORMAT:
            raise InvalidInput(f"{path} was written by a newer Tackroom (format {version}). Upgrade to open it.")
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + _SCHEMA)

    def close(self) -> None:
        with contextlib.suppress(NotSaved):
            self.flush()
        self._db.close()

    def flush(self) -> None:
        """Raises `NotSaved` unless everything so far is in the file."""
        self._failing = True
        with self._writing():
            for id, record in self._records.items():
                row = (id, record.updated_at.isoformat(), msgspec.json.encode(record))
                self._db.execute("INSERT OR REPLACE INTO conversations VALUES (?, ?, ?)", row)
            for id, events in self._events.items():
                rows = ((id, number, data) for number, data in enumerate(events, self._last_written(id) + 1))
                self._db.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
        self._records, self._events, self._failing = {}, {}, False

    def save(self, conversation: Conversation) -> None:
        conversation.updated_at = datetime.now(UTC)
        self._records[conversation.id] = conversation
        self._try_to_flush()

    def get(self, id: str) -> Conversation | None:
        if id in self._records:
            return self._records[id]
        row = self._db.execute("SELECT data FROM conversations WHERE id = ?", (id,)).fetchone()
        return msgspec.json.decode(row[0], type=Conversation) if row else None

    def latest(self, limit: int = -1, offset: int = 0) -> list[Conversation]:
        rows = self._db.execute(
            "SELECT id, data FROM conversations ORDER BY updated_at DESC LIMIT ? OFFSET ?", (limit, offset)
        )
        return [self._records.get(id) or msgspec.json.decode(data, type=Conversation) for id, data in rows]

    def delete(self, id: str) -> None:
        self._records.pop(id, None)
        self._events.pop(id, None)
        with self._writing():
            self._db.execute("DELETE FROM events WHERE conversation = ?", (id,))
            self._db.execute("DELETE FROM conversations WHERE id = ?", (id,))

    def last_event(self, id: str) -> int:
        return self._last_written(id) + len(self._events.get(id, ()))

    def append(self, id: str, events: Sequence[bytes]) -> None:
        """Add events, in their JSON form. They are numbered from 1 with no gap."""
        self._events.setdefault(id, []).extend(events)
        self._try_to_flush()

    def finish(self, id: str, event: bytes) -> None:
        """Add an event that may be seen only if it is in the file, with all before it. Otherwise raise `NotSaved`."""
        self._events.setdefault(id, []).append(event)
        try:
            self.flush()
        except NotSaved:
            self._events[id].pop()
            raise

    def page(self, id: str, after: int) -> list[tuple[int, bytes]]:
        """The next events, with their numbers."""
        rows, size = [], 0
        with contextlib.closing(self._rows(id, after)) as following:
            for row in following:
                rows.append(row)
                if (size := size + len(row[1])) > PAGE:
                    break
        return rows

    def events(self, id: str) -> list[bytes]:
        return [data for _, data in self._rows(id, 0)]

    def entries(self, id: str) -> list[Entry]:
        now = datetime.now(UTC)
        return [Entry(number, now, read_item(msgspec.json.decode(data))) for number, data in self._rows(id, 0)]

    def _rows(self, id: str, after: int) -> Generator[tuple[int, bytes], None, None]:
        query = "SELECT id, data FROM events WHERE conversation = ? AND id > ? ORDER BY id"
        with contextlib.closing(self._db.execute(query, (id, after))) as cursor:
            yield from cursor
        if unwritten := self._events.get(id):
            written = self._last_written(id)
            start = max(after, written)
            yield from enumerate(unwritten[start - written :], start + 1)

    def _last_written(self, id: str) -> int:
        return self._db.execute("SELECT max(id) FROM events WHERE conversation = ?", (id,)).fetchone()[0] or 0

    def _try_to_flush(self) -> None:
        if not self._failing:  # Otherwise each event of a turn would try to write all those before it.
            with contextlib.suppress(NotSaved):
                self.flush()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.OperationalError as error:
            raise NotSaved(f"Cannot save the conversation in {self._path}: {error}. Free some space.") from None
