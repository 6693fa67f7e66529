"""What a screen reads of a board. The cost of each answer grows with what it shows, and not with the board."""

from collections.abc import Collection

import sqlalchemy as sa
from msgspec import Struct

from . import _tasks as rows
from ._board import Board
from ._error import BoardError
from ._limits import identifier
from ._liveness import is_waiting
from ._records import WAITING_FOR_A_PERSON, Message, Request, Run, Task, TranscriptEntry
from ._schema import attempts, labels, messages, requests, runs, tasks, transcript


class Needs(Struct, frozen=True):
    """What waits for one person: the first few of each kind, and the `counts` of all, by those fields' names."""

    requests: list[Request]
    reviews: list[Task]
    stuck: list[Task]
    unread: list[Message]
    counts: dict[str, int]


def needs(board: Board, name: str, limit: int) -> Needs:
    kinds = {
        "reviews": _is_to_review(name),
        "stuck": tasks.c.problem.is_not(None),
        "unread": sa.and_(messages.c.recipient == name, messages.c.read_at.is_(None)),
    }
    with board._database.read() as reader:
        kinds["requests"] = is_waiting(reader)
        counting = sa.select(*(sa.select(sa.func.count()).where(kind).scalar_subquery() for kind in kinds.values()))
        counts = dict(zip(kinds, reader.execute(counting).one(), strict=True))

        def first(kind: str, order: sa.Column[int]) -> list[Task]:
            query = tasks.select().where(kinds[kind]).order_by(order).limit(limit)
            return rows.load(reader, query) if counts[kind] else []

        return Needs(
            reader.records(Request, requests, kinds["requests"], limit=limit) if counts["requests"] else [],
            first("reviews", tasks.c.position),
            first("stuck", tasks.c.id),
            reader.latest(Message, messages, kinds["unread"], limit=limit) if counts["unread"] else [],
            counts,
        )


def read_messages(board: Board, name: str, limit: int) -> list[Message]:
    """Newest first."""
    with board._database.read() as reader:
        theirs = messages.c.recipient == name, messages.c.read_at.is_not(None)
        return reader.latest(Message, messages, *theirs, limit=limit)


def tasks_by_id(board: Board, ids: Collection[int]) -> dict[int, Task]:
    with board._database.read() as reader:
        found = rows.load(reader, tasks.select().where(tasks.c.id.in_(ids))) if ids else []
        return {task.id: task for task in found}


def owners_and_labels(board: Board) -> tuple[list[str], list[str]]:
    """Those that are in use. Each step of the search is one look-up in an index."""

    def distinct(column: sa.Column[str]) -> sa.Select[str]:
        found = sa.select(sa.func.min(column).label("value")).where(column > "").cte(recursive=True)
        following = sa.select(sa.func.min(column)).where(column > found.c.value).scalar_subquery()
        found = found.union_all(sa.select(following).where(found.c.value.is_not(None)))
        return sa.select(found.c.value).where(found.c.value.is_not(None)).limit(1000)

    with board._database.read() as reader:
        owners, used = (list(reader.execute(distinct(each)).scalars()) for each in (tasks.c.owner, labels.c.label))
        return owners, used


def latest_runs(board: Board, limit: int) -> list[Run]:
    """Newest first."""
    with board._database.read() as reader:
        return reader.latest(Run, runs, limit=limit)


def run(board: Board, id: int) -> Run:
    with board._database.read() as reader:
        if found := reader.records(Run, runs, runs.c.id == identifier("run", id)):
            return found[0]
    raise BoardError("not_found", f"There is no run {id}")


def transcript_end(board: Board, of: int | Run, first: int | None, limit: int) -> tuple[list[TranscriptEntry], int]:
    """A task's or a run's planning's entries from the id `first`, or else the last `limit`.

    With them comes the `first` that gives `limit` more, or 0 if there are no more.
    """
    where = [transcript.c.task_id == of] if isinstance(of, int) else _of_planning(of)
    ids = sa.select(transcript.c.id).where(*where).order_by(transcript.c.id.desc()).limit(limit)
    with board._database.read() as reader:
        if first is None:
            first = min(reader.execute(ids).scalars(), default=0)
        earlier = min(reader.execute(ids.where(transcript.c.id < first)).scalars(), default=0)
        return reader.records(TranscriptEntry, transcript, *where, transcript.c.id >= first), earlier


def _of_planning(run: Run) -> list[sa.ColumnElement[bool]]:
    until = [transcript.c.at <= run.ended_at] if run.ended_at else []
    return [transcript.c.task_id.is_(None), transcript.c.at >= run.started_at, *until]


def _is_to_review(name: str) -> sa.ColumnElement[bool]:
    """A team's task is left to the team's own reviewer first."""
    by_a_team = sa.exists().where(
        attempts.c.task_id == tasks.c.id, attempts.c.number == tasks.c.attempt, attempts.c.worker.is_not(None)
    )
    by_hand = sa.and_(~by_a_team, tasks.c.approved_by.is_(None), tasks.c.owner != name)
    held_back = sa.and_(tasks.c.needs_person, by_a_team.where(attempts.c.stage == WAITING_FOR_A_PERSON))
    return sa.and_(tasks.c.lane == "review", sa.or_(by_hand, held_back))
