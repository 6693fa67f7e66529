"""The responses that `previous_response_id` can name, in a SQLite file beside the history's."""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from .._process.secrets import Secrets
from ..history._schema import PATIENCE, transaction
from ..history._store import NotSaved, folder_key

FORMAT = 1
#: A response goes this many seconds after it or one that follows it was made, or sooner if the file has these bytes.
LONGEST_KEPT, MOST_KEPT = 30 * 86400, 2**30
MOST_RETRIES = 1024
#: `session_id` is the agent's, as long as that session ends with this response.
_TABLES = f"""
CREATE TABLE IF NOT EXISTS responses (
    id TEXT PRIMARY KEY, cwd TEXT NOT NULL, previous TEXT, session_id TEXT, used_at REAL NOT NULL,
    input TEXT NOT NULL, response TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS by_use ON responses (used_at);
CREATE INDEX IF NOT EXISTS by_session ON responses (session_id);
PRAGMA user_version = {FORMAT}
"""
_THREAD = """
WITH RECURSIVE thread (id, back) AS (
    SELECT id, 0 FROM responses WHERE id = :id AND cwd = :cwd
    UNION ALL SELECT previous, back + 1 FROM responses JOIN thread USING (id) WHERE previous IS NOT NULL
)
"""
_WORDS = {"text", "content", "output", "refusal", "arguments", "instructions"}


class Stored(Struct):
    """The items that a request added, and the response to them, both in OpenAI's form."""

    input: list[Any]
    response: dict[str, Any]


class ResponseStore:
    """It sees only the responses that were made in `cwd`. With no `history` file, it is in memory."""

    def __init__(self, history: Path | None, cwd: Path) -> None:
        self._path = history and history.with_name(f"{history.stem}.responses.db")
        self._cwd = folder_key(cwd)
        self._connection: sqlite3.Connection | None = None
        self._for_retry: dict[tuple[str, bytes], str] = {}

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def get(self, id: str) -> Stored | None:
        with self._open() as db:
            row = db.execute("SELECT input, response FROM responses WHERE id = ? AND cwd = ?", (id, self._cwd))
            return next((Stored(*map(json.loads, each)) for each in row.fetchall()), None)

    def thread(self, id: str) -> list[Stored]:
        """That response after all that led to it. It is empty if any of them is gone."""
        with self._open() as db:
            query = f"{_THREAD} SELECT input, response FROM thread LEFT JOIN responses USING (id) ORDER BY back DESC"
            rows = db.execute(query, {"id": id, "cwd": self._cwd}).fetchall()
        return [Stored(*map(json.loads, row)) for row in rows] if rows and rows[0][0] else []

    def take_session(self, id: str, input_digest: bytes) -> str | None:
        """Only one request can have it, since the session then goes on past that response."""
        if session_id := self._for_retry.pop((id, input_digest), None):
            return session_id
        with self._open() as db, transaction(db):
            rows = db.execute("SELECT session_id FROM responses WHERE id = ?", (id,)).fetchall()
            db.execute("UPDATE responses SET session_id = NULL WHERE id = ?", (id,))
        return rows[0][0] if rows else None

    def keep_for_retry(self, id: str, input_digest: bytes, session_id: str) -> None:
        """The session may hold the input of the request that failed, so no other input can follow there."""
        self._for_retry[id, input_digest] = session_id
        if len(self._for_retry) > MOST_RETRIES:
            del self._for_retry[next(iter(self._for_retry))]

    def add(self, stored: Stored, session_id: str | None, secrets: Secrets) -> None:
        response, now = stored.response, time.time()
        texts = [json.dumps(_masked(each, secrets)) for each in (stored.input, response)]
        row = response["id"], self._cwd, response["previous_response_id"], session_id, now, *texts
        with self._open() as db, transaction(db):
            db.execute("UPDATE responses SET session_id = NULL WHERE session_id = ?", (session_id,))
            db.execute("INSERT INTO responses VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            used = {"id": response["id"], "cwd": self._cwd, "now": now}
            db.execute(f"{_THREAD} UPDATE responses SET used_at = :now WHERE id IN (SELECT id FROM thread)", used)
            db.execute("DELETE FROM responses WHERE used_at < ?", (now - LONGEST_KEPT,))
            size = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
            oldest = "DELETE FROM responses WHERE used_at < ? AND used_at = (SELECT min(used_at) FROM responses)"
            while db.execute(f"{size} pragma_page_size").fetchall()[0][0] > MOST_KEPT:
                if not db.execute(oldest, (now,)).rowcount:
                    break

    def delete(self, id: str) -> bool:
        with self._open() as db:
            found = db.execute("DELETE FROM responses WHERE id = ? AND cwd = ?", (id, self._cwd)).rowcount
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # The log would otherwise still have its words.
        return bool(found)

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except (sqlite3.Error, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            raise NotSaved(f"Cannot keep responses in {self._path}: {reason}.") from None

    def _connect(self) -> sqlite3.Connection:
        if self._path:
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        with contextlib.ExitStack() as unless_ready:
            db = sqlite3.connect(self._path or ":memory:", timeout=PATIENCE, isolation_level=None)
            unless_ready.callback(db.close)
            if (format := db.execute("PRAGMA user_version").fetchall()[0][0]) > FORMAT:
                raise NotSaved(f"{self._path} was written by a newer Tackroom (format {format}). Upgrade this one.")
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
            if not format:
                db.executescript(_TABLES)
            unless_ready.pop_all()
        return db


def _masked(value: Any, secrets: Secrets, key: str = "") -> Any:
    if isinstance(value, dict) and key == "metadata":
        return {secrets.mask(name): _masked(each, secrets, "text") for name, each in value.items()}
    if isinstance(value, dict):  # A request's schemas hold no words, and may be nested deeply.
        return {
            name: each if name in ("tools", "format") else _masked(each, secrets, name) for name, each in value.items()
        }
    if isinstance(value, list):
        return [_masked(each, secrets) for each in value]
    return secrets.mask(value) if key in _WORDS and isinstance(value, str) else value
