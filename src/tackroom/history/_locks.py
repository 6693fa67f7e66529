"""Tells whether the process that took a conversation's turn is still there.

It holds a lock on an empty file beside the store, which the system drops when it dies. The lock is SQLite's, since that
works on every system, and between the threads of one process too.
"""

import contextlib
import os
import secrets
import sqlite3
from pathlib import Path


class TurnLock:
    """Make one only inside a write to the store, so that `sweep` never meets a file that is yet to be locked."""

    def __init__(self, store: Path) -> None:
        self.token = secrets.token_hex(8)
        self._file = _file(store, self.token)
        self._holder = sqlite3.connect(self._file, isolation_level=None, check_same_thread=False)
        try:
            self._holder.executescript("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE")
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        self._holder.close()
        with contextlib.suppress(OSError):
            self._file.unlink()


def is_held(store: Path, token: str) -> bool:
    try:
        with contextlib.closing(
            sqlite3.connect(f"{_file(store, token).as_uri()}?mode=ro", timeout=0, uri=True)
        ) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def sweep(store: Path) -> None:
    """Remove the files that killed processes left."""
    start = _file(store, "").name
    for name in os.listdir(store.parent):
        if name.startswith(start) and not is_held(store, token := name.removeprefix(start)):
            _file(store, token).unlink(missing_ok=True)


def _file(store: Path, token: str) -> Path:
    return store.with_name(f"{store.name}-turn-{token}")
