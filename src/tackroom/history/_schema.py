"""The store's file: opening it, its tables, and taking over the files of format 1."""

import contextlib
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from .._errors import InvalidInput
from .._events import Done, TextDelta, ToolCall
from .._transcript import Entry, Failed, Item, Prompted, joined, read_item

log = logging.getLogger("tackroom")

FORMAT = 2
#: Seconds that a write waits for another process's.
PATIENCE = 10.0
_APPLICATION = int.from_bytes(b"TkRm")
#: `owner` is the token of whoever is taking a turn, and `told` the last entry that the agent knows of.
_TABLES = f"""
CREATE TABLE conversations (
    id TEXT PRIMARY KEY, agent TEXT NOT NULL, cwd TEXT NOT NULL, permissions TEXT NOT NULL, effort TEXT,
    instructions TEXT, title TEXT NOT NULL, session_id TEXT, source TEXT NOT NULL, expires INTEGER NOT NULL,
    created_at TEXT NOT NULL, updated_at TEXT NOT NULL, turns INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL DEFAULT 0, told INTEGER NOT NULL DEFAULT 0, owner TEXT, sandbox BLOB
);
CREATE INDEX latest ON conversations (updated_at, cwd);
CREATE INDEX latest_in_a_folder ON conversations (cwd, updated_at);
CREATE INDEX by_session ON conversations (session_id);
CREATE INDEX expiring ON conversations (expires, updated_at, size);
CREATE INDEX running ON conversations (owner) WHERE owner IS NOT NULL;
CREATE TABLE entries (
    conversation TEXT NOT NULL, number INTEGER NOT NULL, turn INTEGER NOT NULL, at TEXT NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (conversation, number)
);
CREATE INDEX by_turn ON entries (conversation, turn, number);
CREATE TABLE words (conversation TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX words_of_a_conversation ON words (conversation);
CREATE TABLE changes (
    conversation TEXT NOT NULL, turn INTEGER NOT NULL, root BLOB NOT NULL, made_at TEXT NOT NULL, undone_at TEXT,
    absence TEXT, data BLOB NOT NULL, PRIMARY KEY (conversation, turn)
);
CREATE INDEX changes_in_a_work_tree ON changes (root, undone_at, made_at);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT}
"""
#: Each table, and its column that names the conversation.
TABLES = {"conversations": "id", "entries": "conversation", "words": "conversation", "changes": "conversation"}

#: Closing a file drops every lock that this process has on it, so no thread may connect while another creates it.
_creating = threading.Lock()


def users_file() -> Path:
    import platformdirs

    return platformdirs.user_data_path("tackroom", appauthor=False) / "history.db"


def stamp(moment: datetime | None = None) -> str:
    """Times in this form sort as text."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="microseconds")


def words_of(item: Item) -> str:
    """What a search looks through."""
    match item:
        case Prompted(text):
            return text
        case ToolCall(title=title):
            return title
        case Done(result) | Failed(partial=result) if result:
            return "\n".join([result.text, *(result.changed_files or ())])
    return ""


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def connect(path: Path | None, *, with_earlier_files: bool) -> sqlite3.Connection:
    """`None` is a store in memory."""
    with _creating:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        db = sqlite3.connect(path or ":memory:", timeout=PATIENCE, isolation_level=None, check_same_thread=False)
    try:
        db.create_function("casefold", 1, str.casefold, deterministic=True)
        db.execute("PRAGMA secure_delete = ON")
        if _format(db, path) < FORMAT:
            _set_up(db, path)
        if path and with_earlier_files:
            for earlier in (path.with_name("acp.db"), *path.with_name("conversations").glob("*.db")):
                _take_over(db, earlier)
        db.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        db.close()
        raise
    return db


def _format(db: sqlite3.Connection, path: Path | None) -> int:
    owner, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and owner != _APPLICATION:
        raise InvalidInput(f"{path} is some other database. Choose another file for the conversations.")
    if version > FORMAT:
        raise InvalidInput(f"{path} was written by a newer Tackroom (format {version}). Upgrade to open it.")
    return int(version) if tables else 0


def _set_up(db: sqlite3.Connection, path: Path | None) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:  # SQLite does not wait for this lock by itself.
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    with transaction(db):
        if (found := _format(db, path)) == FORMAT:  # Another process was first.
            return
        if found:
            db.execute("ALTER TABLE conversations RENAME TO earlier")
        for statement in _TABLES.split(";"):
            db.execute(statement)
        if found:
            _copy_format_1(db, "earlier", db, "server")
            db.execute("DROP TABLE earlier")
            db.execute("DROP TABLE events")


def _take_over(db: sqlite3.Connection, file: Path) -> None:
    """The file goes once all of it is safely in the store. One that an older Tackroom has open waits for next time."""
    if not file.exists():
        return
    try:
        address = f"{file.as_uri()}?mode=rw"
        with contextlib.closing(sqlite3.connect(address, timeout=0, isolation_level=None, uri=True)) as earlier:
            earlier.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
            if _format(earlier, file) != 1:
                return
            with transaction(db):
                _copy_format_1(earlier, "conversations", db, "editor" if file.name == "acp.db" else "server")
        file.unlink(missing_ok=True)
    except (sqlite3.Error, OSError, InvalidInput) as error:
        log.info("the conversations in %s stay there for now: %s", file, error)


class _Format1(msgspec.Struct):
    agent: str
    cwd: str
    permissions: str
    updated_at: datetime
    effort: str | None = None
    instructions: str | None = None
    title: str = ""
    session_id: str | None = None
    running: bool = False


def _copy_format_1(source: sqlite3.Connection, table: str, db: sqlite3.Connection, origin: str) -> None:
    """Its events keep their numbers and their bytes. They had no times, so each gets the conversation's."""
    for id, data in source.execute(f"SELECT id, data FROM {table}").fetchall():
        if db.execute("SELECT 1 FROM conversations WHERE id = ?", (id,)).fetchone():
            continue
        try:
            old = msgspec.json.decode(data, type=_Format1)
            rows = source.execute("SELECT id, data FROM events WHERE conversation = ? ORDER BY id", (id,)).fetchall()
            entries = [Entry(number, old.updated_at, read_item(msgspec.json.decode(data))) for number, data in rows]
        except msgspec.DecodeError as error:
            raise sqlite3.DatabaseError(f"the conversation {id} is damaged: {error}") from None
        at, turn = stamp(old.updated_at), 0
        for entry, (number, data) in zip(entries, rows, strict=True):
            turn = max(1, turn + (isinstance(entry.item, Prompted) and not entry.item.steer))
            db.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", (id, number, turn, at, data))
        items = (entry.item for entry in joined(entries))
        words = "\n".join(item.text if isinstance(item, TextDelta) else words_of(item) for item in items)
        db.execute("INSERT INTO words VALUES (?, ?)", (id, words.casefold()))
        facts = id, old.agent, os.path.realpath(old.cwd), old.permissions, old.effort, old.instructions, old.title
        db.execute(
            "INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?, 0, 0, ?, NULL)",
            (*facts, old.session_id, origin, at, at, turn, "gone" if old.running else None),
        )
