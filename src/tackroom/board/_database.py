"""Connections, transactions and migrations: the only module that tells SQLite from PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from msgspec import Struct

from . import _schema as schema
from ._error import BoardError

_Record = TypeVar("_Record", bound=Struct)

_BUSY_SECONDS = 60
# A writer that freezes or loses its network would hold the board's lock for ever. PostgreSQL ends its session instead.
_IDLE_WRITER_SECONDS = 15
_MIGRATION_LOCK = 0x7461636B
_alembic_lock = threading.Lock()  # Alembic keeps the running migration in module globals


class Reader:
    """A transaction that only reads."""

    def __init__(self, connection: sa.Connection) -> None:
        self.execute = connection.execute
        self.scalar = connection.scalar

    def records(self, kind: type[_Record], table: sa.Table, *where: Any, limit: int | None = None) -> list[_Record]:
        """Rows in the order of their key, as the record type whose fields are named like the columns."""
        query = sa.select(*(table.c[field] for field in kind.__struct_fields__))
        return [kind(*row) for row in self.execute(query.where(*where).order_by(*table.primary_key).limit(limit))]

    def latest(self, kind: type[_Record], table: sa.Table, *where: Any, limit: int) -> list[_Record]:
        """The last of those records, newest first."""
        query = sa.select(*(table.c[field] for field in kind.__struct_fields__))
        return [kind(*row) for row in self.execute(query.where(*where).order_by(table.c.id.desc()).limit(limit))]


class Writer(Reader):
    """A transaction that holds the board's lock. `now` is the database's clock, which all machines share."""

    def __init__(self, connection: sa.Connection, now: datetime, last_event: int) -> None:
        super().__init__(connection)
        self.now = now
        self.last_event = last_event
        self.events: list[dict[str, Any]] = []

    def insert(self, table: sa.Table, **values: Any) -> int:
        new_id: int = self.scalar(table.insert().returning(table.c.id), values)
        return new_id

    def emit(self, kind: str, member: str | None, task_id: int | None = None, /, **data: Any) -> None:
        self.last_event += 1
        event = {"id": self.last_event, "kind": kind, "member": member, "task_id": task_id, "data": data}
        self.events.append(event | {"at": self.now})


class Database:
    """The connections to one board, which is created or migrated as it opens."""

    def __init__(self, location: str) -> None:
        self.url = _url(location)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.name = str(self.url.database) if self.is_sqlite else self.url.set(drivername="postgresql", query={})
        self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgresql_engine(self.url)
        self._thread = threading.local()
        try:
            self._migrate()
            with self.read() as reader:
                self.uid: str = reader.scalar(sa.select(schema.board.c.uid))
        except BaseException:
            self.engine.dispose()
            raise

    @contextmanager
    def read(self) -> Iterator[Reader]:
        """One consistent snapshot, which holds up no writer."""
        if writer := getattr(self._thread, "writer", None):
            yield writer
            return
        with self._connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield Reader(connection)
            connection.commit()  # psycopg forgets its prepared statements on a rollback

    @contextmanager
    def write(self) -> Iterator[Writer]:
        """A transaction under the board's lock. Inside another on the same thread, it is part of that one."""
        if outer := getattr(self._thread, "writer", None):
            yield outer
            return
        with self._connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                now, last_event = datetime.now(UTC), connection.scalar(sa.select(schema.board.c.last_event))
            else:
                lock = sa.select(sa.func.clock_timestamp(type_=schema.Utc), schema.board.c.last_event)
                now, last_event = connection.execute(lock.with_for_update()).one()
            writer = self._thread.writer = Writer(connection, now, last_event)
            try:
                yield writer
            finally:
                self._thread.writer = None
            if writer.events:
                connection.execute(schema.events.insert(), writer.events)
                connection.execute(schema.board.update(), {"last_event": writer.last_event})
            connection.commit()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            raise BoardError("unavailable", f"Cannot use the board at {self.name}: {cause}") from error

    def _migrate(self) -> None:
        with self._connect() as connection:
            if self._is_current(connection):
                return
        from alembic import command
        from alembic.config import Config

        with _alembic_lock, self._connect() as connection:
            if self.is_sqlite:
                _use_write_ahead_log(connection)
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if not self._is_current(connection):  # another process may have got there first
                config = Config(attributes={"connection": connection})
                folder = str(Path(__file__).with_name("_migrations"))
                config.set_main_option("script_location", folder.replace("%", "%%"))
                command.upgrade(config, "head")
            connection.commit()

    def _is_current(self, connection: sa.Connection) -> bool:
        if not sa.inspect(connection).has_table(schema.VERSION_TABLE):
            return False
        stored = connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(schema.VERSION_TABLE)))
        if stored not in schema.REVISIONS:
            raise BoardError(
                "version", f"The board at {self.name} was written by a newer Tackroom (schema {stored}): upgrade it"
            )
        return bool(stored == schema.REVISIONS[-1])


def _url(location: str) -> sa.URL:
    scheme, separator, _ = location.partition("://")
    if not separator:
        return sa.URL.create("sqlite", database=str(Path(location).expanduser().resolve()))
    if scheme not in ("postgresql", "postgres", "postgresql+psycopg"):
        raise BoardError("invalid", f"A board is a file's path or a postgresql:// URL, not {scheme}://")
    try:
        return sa.make_url(location).set(drivername="postgresql+psycopg")
    except (sa.exc.ArgumentError, ValueError):
        raise BoardError("invalid", "The board's URL is not of the form postgresql://user@host:port/name") from None


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    try:
        Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BoardError("unavailable", f"Cannot make a folder for the board: {error}") from error
    # With no isolation level the driver opens no transaction of its own, and ours can begin IMMEDIATE.
    engine = sa.create_engine(url, connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None}, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.create_function("lower", 1, str.lower, deterministic=True)  # SQLite's own knows only ASCII

    return engine


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(url, connect_args={"connect_timeout": 10}, pool_pre_ping=True, max_overflow=20)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET idle_in_transaction_session_timeout = '{_IDLE_WRITER_SECONDS}s'")
        connection.commit()

    return engine


def _use_write_ahead_log(connection: sa.Connection) -> None:
    # SQLite can refuse this pragma at once, whatever the busy timeout, while another process makes the same file.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except sa.exc.OperationalError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
