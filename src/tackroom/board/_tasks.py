"""Tasks as rows: loading, ordering and moving them, and keeping the counts that make a large board quick."""

import re
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from . import _limits as limits
from . import _schema as schema
from ._database import Reader, Writer
from ._error import BoardError
from ._records import PRIORITIES, Column, Priority, Task
from ._rules import ACTIVE
from ._schema import attempts, dependencies, tasks

_GAP = 1 << 16  # between neighbours' positions, so that a drag rarely renumbers anything
_BATCH = 5_000  # ids in one query, well below either database's limit on parameters


def load(reader: Reader, query: sa.Select[Any]) -> list[Task]:
    rows = reader.execute(query).all()
    labels: dict[int, list[str]] = defaultdict(list)
    after: dict[int, dict[int, str]] = defaultdict(dict)
    for start in range(0, len(rows), _BATCH):
        ids = [row.id for row in rows[start : start + _BATCH]]
        for task_id, label in reader.execute(schema.labels.select().where(schema.labels.c.task_id.in_(ids))):
            labels[task_id].append(label)
        lane = sa.select(tasks.c.lane).where(tasks.c.id == dependencies.c.after_id).scalar_subquery()
        for task_id, other, column in reader.execute(
            sa.select(dependencies, lane).where(dependencies.c.task_id.in_(ids))
        ):
            after[task_id][other] = column
    return [
        Task(
            id=row.id,
            title=row.title,
            description=row.description,
            priority=PRIORITIES[row.priority],
            column=row.lane,
            owner=row.owner or None,
            labels=tuple(sorted(labels[row.id])),
            after=tuple(sorted(after[row.id])),
            blocked_by=tuple(sorted(other for other, column in after[row.id].items() if column != "done")),
            commit=row.commit,
            approved_by=row.approved_by,
            attempt=row.attempt,
            problem=row.problem,
            created_by=row.created_by,
            created_at=row.created_at,
            updated_at=row.updated_at,
            needs_person=row.needs_person,
        )
        for row in rows
    ]


def get(reader: Reader, task_id: int) -> Task:
    found = load(reader, tasks.select().where(tasks.c.id == limits.identifier("task", task_id)))
    if not found:
        raise BoardError("not_found", f"There is no task #{task_id}")
    return found[0]


def matching(
    owner: str | None, label: str | None, priority: Priority | None, search: str | None
) -> list[sa.ColumnElement[bool]]:
    """Each word of `search` must be in the title, the description or a label, or be the task's number."""

    def labelled(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        return tasks.c.id.in_(sa.select(schema.labels.c.task_id).where(condition))

    where = []
    if owner is not None:
        where.append(tasks.c.owner == limits.name(owner))
    if label is not None:
        where.append(labelled(schema.labels.c.label == limits.label(label)))
    if priority is not None:
        where.append(tasks.c.priority == PRIORITIES.index(limits.choice("priority", priority, PRIORITIES)))
    for word in limits.text("search", search or "", limits.MAX_TITLE).split():
        places = [text.icontains(word, autoescape=True) for text in (tasks.c.title, tasks.c.description)]
        places.append(labelled(schema.labels.c.label.icontains(word, autoescape=True)))
        if number := re.fullmatch(r"#?([0-9]{1,9})", word):
            places.append(tasks.c.id == int(number[1]))
        where.append(sa.or_(*places))
    return where


def most_urgent(reader: Reader, member: str) -> int | None:
    """The ready task that `member` should take next. One query for each owner, since each is one index look-up."""
    ready = sa.select(tasks.c.priority, tasks.c.position, tasks.c.id).where(
        tasks.c.lane == "todo", tasks.c.blockers == 0
    )
    first = ready.order_by(tasks.c.priority, tasks.c.position).limit(1)
    found = [tuple(row) for owner in (member, "") for row in reader.execute(first.where(tasks.c.owner == owner))]
    return min(found)[2] if found else None


def insert(writer: Writer, member: str, column: Column, labels: Iterable[str], **values: Any) -> int:
    row = {"key": uuid.uuid4().hex, "created_by": member, "created_at": writer.now, "updated_at": writer.now} | values
    task_id = writer.insert(tasks, lane=column, position=_end_of(writer, column), blockers=0, attempt=0, **row)
    _resize(writer, column, +1)
    add_labels(writer, task_id, labels)
    writer.emit("task_added", member, task_id, title=values["title"], column=column)
    return task_id


def update(writer: Writer, task_id: int, **values: Any) -> None:
    writer.execute(tasks.update().where(tasks.c.id == task_id), values | {"updated_at": writer.now})


def add_labels(writer: Writer, task_id: int, labels: Iterable[str]) -> None:
    if rows := [{"task_id": task_id, "label": label} for label in labels]:
        writer.execute(schema.labels.insert(), rows)


def set_dependencies(writer: Writer, task_id: int, after: Iterable[int]) -> None:
    wanted = {limits.identifier("task", other) for other in after}
    if len(wanted) > limits.MAX_DEPENDENCIES:
        raise BoardError("limit", f"A task can depend on {limits.MAX_DEPENDENCIES} others, not {len(wanted)}")
    lanes = {
        row.id: row.lane for row in writer.execute(sa.select(tasks.c.id, tasks.c.lane).where(tasks.c.id.in_(wanted)))
    }
    if missing := wanted - lanes.keys():
        raise BoardError("not_found", f"There is no task #{min(missing)} to depend on")
    waiting = sa.select(sa.cast(task_id, sa.Integer).label("id")).cte(recursive=True)
    waiting = waiting.union(sa.select(dependencies.c.task_id).join(waiting, dependencies.c.after_id == waiting.c.id))
    if loop := writer.scalar(sa.select(waiting.c.id).where(waiting.c.id.in_(wanted)).limit(1)):
        other = "itself" if loop == task_id else f"#{loop}, which comes after it"
        raise BoardError("cycle", f"Task #{task_id} cannot come after {other}: that would be a cycle")
    writer.execute(dependencies.delete().where(dependencies.c.task_id == task_id))
    if wanted:
        writer.execute(dependencies.insert(), [{"task_id": task_id, "after_id": other} for other in wanted])
    update(writer, task_id, blockers=sum(lane != "done" for lane in lanes.values()))


def move(writer: Writer, task: Task, to: Column, member: str, before: int | None = None) -> None:
    """Carry out a move that the rules have allowed."""
    values: dict[str, Any] = {"lane": to, "position": place(writer, to, before), "problem": None, "needs_person": False}
    if to != "done":
        values["approved_by"] = None
    if to in ACTIVE and task.column not in ACTIVE:
        values |= {"owner": member, "commit": None}
        open_attempt(writer, task, member)
    if to not in ACTIVE and task.column in ACTIVE:
        end_attempt(writer, task, to if to in ("done", "cancelled") else "released")
    if to in ("backlog", "todo") and task.column not in ("backlog", "todo"):
        values["owner"] = ""
    update(writer, task.id, **values)
    _resize(writer, task.column, -1)
    _resize(writer, to, +1)
    if "done" in (task.column, to):
        waiting = sa.select(dependencies.c.task_id).where(dependencies.c.after_id == task.id)
        change = -1 if to == "done" else +1
        writer.execute(tasks.update().where(tasks.c.id.in_(waiting)).values(blockers=tasks.c.blockers + change))
    writer.emit("task_moved", member, task.id, **{"from": task.column, "to": to})


def open_attempt(writer: Writer, task: Task, member: str) -> None:
    row = {"task_id": task.id, "number": task.attempt + 1, "member": member, "started_at": writer.now}
    writer.execute(attempts.insert(), row)
    update(writer, task.id, attempt=task.attempt + 1)


def end_attempt(writer: Writer, task: Task, outcome: str) -> None:
    ended = {"ended_at": writer.now, "outcome": outcome, "holds": None}
    writer.execute(attempts.update().where(is_attempt(task.id, task.attempt)), ended)
    withdraw_requests(writer, schema.requests.c.task_id == task.id)


def is_attempt(task_id: int, number: int) -> sa.ColumnElement[bool]:
    return sa.and_(attempts.c.task_id == task_id, attempts.c.number == number)


def withdraw_requests(writer: Writer, which: sa.ColumnElement[bool]) -> None:
    requests = schema.requests
    change = requests.update().where(which, requests.c.status == "waiting").values(status="withdrawn")
    for request in writer.execute(change.returning(requests.c.id, requests.c.task_id)).all():
        writer.emit("request_closed", None, request.task_id, request=request.id, status="withdrawn")


def place(writer: Writer, column: Column, before: int | None) -> int:
    """A free position in `column`: just above the task `before`, or where new arrivals go."""
    if before is None:
        # Work queues up at the bottom, and finished work shows the latest first.
        return _start_of(writer, column) if column in ("done", "cancelled") else _end_of(writer, column)
    if get(writer, before).column != column:
        raise BoardError("invalid", f"Task #{before} is not in {column}, so nothing can go before it there")
    below: int = writer.scalar(sa.select(tasks.c.position).where(tasks.c.id == before))
    in_lane = tasks.c.lane == column
    above: int | None = writer.scalar(sa.select(sa.func.max(tasks.c.position)).where(in_lane, tasks.c.position < below))
    if above is None:
        return below - _GAP
    if below - above < 2:
        shift = tasks.update().where(in_lane, tasks.c.position >= below)
        writer.execute(shift.values(position=tasks.c.position + _GAP))
        below += _GAP
    return (above + below) // 2


def _end_of(writer: Writer, column: Column) -> int:
    return (writer.scalar(sa.select(sa.func.max(tasks.c.position)).where(tasks.c.lane == column)) or 0) + _GAP


def _start_of(writer: Writer, column: Column) -> int:
    return (writer.scalar(sa.select(sa.func.min(tasks.c.position)).where(tasks.c.lane == column)) or 0) - _GAP


def _resize(writer: Writer, column: Column, change: int) -> None:
    lanes = schema.lanes
    writer.execute(lanes.update().where(lanes.c.name == column).values(size=lanes.c.size + change))
