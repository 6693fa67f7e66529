"""A board, and everything that can be read from it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import sqlalchemy as sa
from msgspec import Struct

from . import _limits as limits
from . import _schema as schema
from . import _tasks as rows
from ._database import Database
from ._error import BoardError
from ._liveness import is_waiting
from ._location import default_location
from ._member import Member
from ._records import (
    COLUMNS,
    Attachment,
    Attempt,
    Check,
    Column,
    Comment,
    Event,
    Lane,
    Priority,
    Profile,
    Request,
    Review,
    Run,
    Spend,
    Task,
    TranscriptEntry,
    Worker,
)

_Record = TypeVar("_Record", bound=Struct)


class Board:
    """Opens the board in a SQLite file or at a `postgresql://` URL, making it if need be.

    With no location it is the one that the commands use. Calls block, and any thread may make them.
    """

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self._database = Database(default_location() if location is None else os.fspath(location))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.engine.dispose()

    def member(self, name: str, *, person: bool = False) -> Member:
        """Someone to write as. A name needs no registering.

        Only a `person` can `finish` a task, or give the approval that a team with `human_review` waits for.
        """
        return Member(self._database, name, person=person)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Make this thread's writes one transaction, which an exception undoes. Other writers wait: keep it short."""
        with self._database.write():
            yield

    def task(self, task_id: int) -> Task:
        with self._database.read() as reader:
            return rows.get(reader, task_id)

    def tasks(
        self,
        *,
        column: Column | None = None,
        owner: str | None = None,
        label: str | None = None,
        priority: Priority | None = None,
        search: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Task]:
        """Tasks by id, or those of one column in that column's order.

        Each word of `search` must be in the title, the description or a label, in any case, or be the task's number.
        """
        tasks = schema.tasks
        query = tasks.select().order_by(tasks.c.id if column is None else tasks.c.position)
        query = query.where(*rows.matching(owner, label, priority, search))
        if column is not None:
            query = query.where(tasks.c.lane == limits.choice("column", column, COLUMNS))
        if limit is not None:
            query = query.limit(limits.count("limit", limit))
        with self._database.read() as reader:
            return rows.load(reader, query.offset(limits.count("offset", offset)))

    def kanban(
        self,
        limit: int = 50,
        *,
        owner: str | None = None,
        label: str | None = None,
        priority: Priority | None = None,
        search: str | None = None,
    ) -> list[Lane]:
        """Every column with its first `limit` tasks. Without a filter, the cost does not grow with the board."""
        tasks, where = schema.tasks, rows.matching(owner, label, priority, search)
        first = tasks.select().where(*where).order_by(tasks.c.position).limit(limits.count("limit", limit))
        counted = sa.select(tasks.c.lane, sa.func.count()).where(*where).group_by(tasks.c.lane)
        with self._database.read() as reader:
            sizes = {name: size for name, size in reader.execute(counted if where else schema.lanes.select())}  # noqa: C416
            return [
                Lane(column, sizes.get(column, 0), rows.load(reader, first.where(tasks.c.lane == column)))
                for column in COLUMNS
            ]

    def events(self, after: int = 0, *, task_id: int | None = None, limit: int | None = None) -> list[Event]:
        """What happened after the event with that id. Passing the last id that you saw never skips one."""
        events = schema.events
        where = [events.c.id > limits.count("after", after), *_about(events, task_id)]
        with self._database.read() as reader:
            return reader.records(Event, events, *where, limit=None if limit is None else limits.count("limit", limit))

    def cursor(self) -> int:
        """The latest event's id: a cheap way to see whether anything changed."""
        with self._database.read() as reader:
            return int(reader.scalar(sa.select(schema.board.c.last_event)))

    def comments(self, task_id: int) -> list[Comment]:
        return self._of_task(Comment, schema.comments, task_id)

    def reviews(self, task_id: int) -> list[Review]:
        return self._of_task(Review, schema.reviews, task_id)

    def attachments(self, task_id: int) -> list[Attachment]:
        return self._of_task(Attachment, schema.attachments, task_id)

    def read_attachment(self, attachment_id: int) -> bytes:
        this = schema.attachments.c.id == limits.identifier("attachment", attachment_id)
        with self._database.read() as reader:
            content: bytes | None = reader.scalar(sa.select(schema.attachments.c.content).where(this))
        if content is None:
            raise BoardError("not_found", f"There is no attachment {attachment_id}")
        return content

    def diff(self, task_id: int, commit: str | None = None) -> str | None:
        """The diff that was submitted with that commit, or else with the task's current one."""
        diffs = schema.diffs
        with self._database.read() as reader:
            current = rows.get(reader, task_id).commit
            wanted = diffs.c.commit == (current if commit is None else limits.text("commit", commit))
            diff: str | None = reader.scalar(
                sa.select(diffs.c.diff).where(diffs.c.task_id == task_id, wanted).order_by(diffs.c.id.desc()).limit(1)
            )
            return diff

    def attempts(self, task_id: int | None = None) -> list[Attempt]:
        """A task's attempts, or with no task, every attempt that is going on."""
        if task_id is None:
            return self._records(Attempt, schema.attempts, schema.attempts.c.ended_at.is_(None))
        return self._of_task(Attempt, schema.attempts, task_id)

    def checks(self, task_id: int) -> list[Check]:
        return self._of_task(Check, schema.checks, task_id)

    def transcript(self, task_id: int | None, *, after: int = 0) -> list[TranscriptEntry]:
        """What was said and done on a task, after the entry with that id. With None, the planner's conversations."""
        transcript = schema.transcript
        later = transcript.c.id > limits.count("after", after)
        if task_id is None:
            return self._records(TranscriptEntry, transcript, transcript.c.task_id.is_(None), later)
        return self._of_task(TranscriptEntry, transcript, task_id, later)

    def requests(self, *, task_id: int | None = None, include_closed: bool = False) -> list[Request]:
        """The permission requests and questions that wait for a person."""
        with self._database.read() as reader:
            waiting = sa.true() if include_closed else is_waiting(reader)
            return reader.records(Request, schema.requests, waiting, *_about(schema.requests, task_id))

    def spend(self, *, run_id: int | None = None, task_id: int | None = None) -> list[Spend]:
        """What each member has used: in all, in one run or on one task."""
        spend = schema.spend

        def total(figure: sa.Column[Any]) -> Any:
            return sa.cast(sa.case((sa.func.count(figure) == sa.func.count(), sa.func.sum(figure))), figure.type)

        query = sa.select(spend.c.member, sa.func.count(), total(spend.c.tokens), total(spend.c.cost_usd))
        query = query.where(*_about(spend, task_id)).group_by(spend.c.member).order_by(spend.c.member)
        if run_id is not None:
            query = query.where(spend.c.run_id == limits.identifier("run", run_id))
        with self._database.read() as reader:
            return [Spend(*row) for row in reader.execute(query)]

    def members(self) -> list[Profile]:
        """Everyone who has written to the board or is on a team."""
        return self._records(Profile, schema.members)

    def workers(self) -> list[Worker]:
        """The workers that have joined, and have neither left nor been found dead."""
        return self._records(Worker, schema.workers, schema.workers.c.state == "live")

    def runs(self) -> list[Run]:
        return self._records(Run, schema.runs)

    def _records(self, kind: type[_Record], table: sa.Table, *where: Any) -> list[_Record]:
        with self._database.read() as reader:
            return reader.records(kind, table, *where)

    def _of_task(self, kind: type[_Record], table: sa.Table, task_id: int, *where: Any) -> list[_Record]:
        with self._database.read() as reader:
            if not reader.scalar(sa.select(sa.exists().where(schema.tasks.c.id == limits.identifier("task", task_id)))):
                raise BoardError("not_found", f"There is no task #{task_id}")
            return reader.records(kind, table, table.c.task_id == task_id, *where)


def _about(table: sa.Table, task_id: int | None) -> list[sa.ColumnElement[bool]]:
    return [] if task_id is None else [table.c.task_id == limits.identifier("task", task_id)]
