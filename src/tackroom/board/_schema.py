"""The tables as they are today. A change here needs a migration, and a test compares the two."""

import json
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from ._records import LineComment

VERSION_TABLE = "tackroom_version"
REVISIONS = ("0001", "0002")  # oldest first; listed here so that opening a current board need not import Alembic


class Utc(sa.TypeDecorator[datetime]):
    """SQLite forgets a datetime's zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Json(sa.TypeDecorator[Any]):
    """JSON as ASCII text, which holds any string: PostgreSQL's own JSON types cannot hold NUL."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str:
        return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return json.loads(value)


class Many(Json):
    """A tuple of values of one kind."""

    cache_ok = True

    def __init__(self, kind: type) -> None:
        super().__init__()
        self.kind = kind

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return tuple(msgspec.convert(each, self.kind) for each in json.loads(value))


metadata = sa.MetaData()


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(f"tackroom_{name}", metadata, *parts)


def _required(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _optional(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _many(name: str, kind: type) -> sa.Column[Any]:
    return sa.Column(name, Many(kind), nullable=False, server_default="[]")


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _task(name: str = "task_id", **options: Any) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, sa.ForeignKey("tackroom_tasks.id"), **options)


# One row. Every write locks it first, which makes the rules race-free and numbers events in the order of commits.
board = _table("board", sa.Column("uid", sa.Text, primary_key=True), _required("last_event", sa.Integer))

# Counting a column would cost as much as the column is long.
lanes = _table("lanes", sa.Column("name", sa.Text, primary_key=True), _required("size", sa.Integer))

_IS_STUCK = sa.text("problem IS NOT NULL")
tasks = _table(
    "tasks",
    _id(),
    _required("key"),  # the task's identity across boards and imports
    _required("title"),
    _required("description"),
    _required("priority", sa.Integer),
    _required("lane"),
    _required("position", sa.BigInteger),
    _required("owner"),  # "" for nobody: PostgreSQL reads an index in order after `=`, but not after IS NULL
    _required("blockers", sa.Integer),  # dependencies that are not done
    _optional("commit"),
    _optional("approved_by"),
    _required("attempt", sa.Integer),
    _optional("problem"),
    _required("created_by"),
    _required("created_at", Utc),
    _required("updated_at", Utc),
    _flag("needs_person"),
    sa.Index("tackroom_tasks_stuck", "id", sqlite_where=_IS_STUCK, postgresql_where=_IS_STUCK),
    sa.Index("tackroom_tasks_owner", "owner"),
    sa.Index("tackroom_tasks_key", "key", unique=True),
    sa.Index("tackroom_tasks_order", "lane", "position"),
    sa.Index("tackroom_tasks_ready", "lane", "blockers", "owner", "priority", "position"),
)
labels = _table("labels", _task(primary_key=True), sa.Column("label", sa.Text, primary_key=True, index=True))
dependencies = _table("dependencies", _task(primary_key=True), _task("after_id", primary_key=True, index=True))
comments = _table(
    "comments", _id(), _task(nullable=False, index=True), _required("member"), _required("text"), _required("at", Utc)
)
attachments = _table(
    "attachments",
    _id(),
    _task(nullable=False, index=True),
    _required("member"),
    _required("name"),
    _required("size", sa.Integer),
    _required("at", Utc),
    _required("content", sa.LargeBinary),
)
reviews = _table(
    "reviews",
    _id(),
    _task(nullable=False, index=True),
    _required("member"),
    _required("verdict"),
    _optional("commit"),
    _required("text"),
    _required("at", Utc),
    _flag("by_person"),
    _many("comments", LineComment),
)
diffs = _table("diffs", _id(), _task(nullable=False, index=True), _optional("commit"), _required("diff"))
messages = _table(
    "messages",
    _id(),
    _required("sender"),
    _required("recipient"),
    _task(),
    _required("text"),
    _required("at", Utc),
    _optional("read_at", Utc),
    sa.Index("tackroom_messages_inbox", "recipient", "read_at"),
)
events = _table(
    "events",
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    _required("kind"),
    _optional("member"),
    _task(index=True),
    _required("data", Json),
    _required("at", Utc),
)
members = _table(
    "members",
    sa.Column("name", sa.Text, primary_key=True),
    _optional("role"),
    _optional("agent"),
    _optional("resting_until", Utc),
)
attempts = _table(
    "attempts",
    _task(primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    _required("member"),
    _optional("worker"),
    _optional("job"),
    _optional("stage"),
    _optional("holds"),
    _optional("branch"),
    _optional("worktree"),
    _optional("session_id"),
    _required("started_at", Utc),
    _optional("ended_at", Utc),
    _optional("outcome"),
    sa.Index("tackroom_attempts_open", "ended_at"),
)
checks = _table(
    "checks",
    _id(),
    _task(nullable=False, index=True),
    _required("attempt", sa.Integer),
    _required("commit"),
    _required("merged", sa.Boolean),
    _required("command"),
    _optional("exit_code", sa.Integer),
    _required("output"),
    _required("duration", sa.Float),
    _required("at", Utc),
)
transcript = _table(
    "transcript",
    _id(),
    _task(index=True),
    _optional("attempt", sa.Integer),
    _required("member"),
    _required("data", Json),
    _required("at", Utc),
)
requests = _table(
    "requests",
    _id(),
    _task(index=True),
    _optional("worker"),
    _required("member"),
    _required("kind"),
    _required("title"),
    _required("detail", Json),
    sa.Column("status", sa.Text, nullable=False, index=True),
    _optional("answer"),
    _optional("answered_by"),
    _required("at", Utc),
    _many("choices", str),
)
spend = _table(
    "spend",
    _id(),
    sa.Column("run_id", sa.Integer, index=True),
    _task(index=True),
    _required("member"),
    _optional("tokens", sa.BigInteger),
    _optional("cost_usd", sa.Float),
    _required("at", Utc),
)
workers = _table(
    "workers",
    sa.Column("id", sa.Text, primary_key=True),
    _required("host"),
    _required("pid", sa.Integer),
    _required("state"),
    _required("lease_until", Utc),
)
runs = _table(
    "runs",
    _id(),
    _optional("goal"),
    _required("branch"),
    _optional("checkout"),
    _required("worker"),
    _required("status"),
    _optional("summary"),
    _required("started_at", Utc),
    _optional("ended_at", Utc),
    _many("members", str),
)
